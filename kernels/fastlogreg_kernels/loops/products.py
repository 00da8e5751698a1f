"""Small matrix products on a tile of rows.

For a thin matrix, BLAS spends most of its time repacking. Here the tile is packed as it is read from X,
once, and then serves every product while it is in the first cache.
"""

from .compiler import helper
from .primitives import LANES, at, load, splat, store
from .types import Index, Lanes, Pointer, PointerOut, RealPointer

PANEL = 8  # lines of the result that are held in registers; tiles are padded to a multiple of this


@helper
def add_line(out: PointerOut, values: Lanes) -> None:
    store(out, 0, LANES, load(out, 0, LANES) + values)


@helper
def add_panel(
    a: Pointer,
    a_line: Index,
    a_step: Index,
    b: RealPointer,
    b_step: Index,
    depth: Index,
    out: PointerOut,
    out_line: Index,
) -> None:
    """out[r, c] += the sum over k < depth of a[r, k] * b[k, c], for r < PANEL and c < LANES."""
    s0: Lanes = splat(0.0)
    s1: Lanes = s0
    s2: Lanes = s0
    s3: Lanes = s0
    s4: Lanes = s0
    s5: Lanes = s0
    s6: Lanes = s0
    s7: Lanes = s0
    for k in range(depth):
        column: Pointer = at(a, k * a_step)
        part: Lanes = load(b, k * b_step, LANES)
        s0 += splat(column[0]) * part
        s1 += splat(column[a_line]) * part
        s2 += splat(column[2 * a_line]) * part
        s3 += splat(column[3 * a_line]) * part
        s4 += splat(column[4 * a_line]) * part
        s5 += splat(column[5 * a_line]) * part
        s6 += splat(column[6 * a_line]) * part
        s7 += splat(column[7 * a_line]) * part
    add_line(out, s0)
    add_line(at(out, out_line), s1)
    add_line(at(out, 2 * out_line), s2)
    add_line(at(out, 3 * out_line), s3)
    add_line(at(out, 4 * out_line), s4)
    add_line(at(out, 5 * out_line), s5)
    add_line(at(out, 6 * out_line), s6)
    add_line(at(out, 7 * out_line), s7)
