"""A case for each compiled loop, by replaying a call that another case made to it.

So a new loop needs no benchmark of its own, and is timed on arguments that it really gets.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from fastlogreg_kernels.backends import compiled

from . import references
from .timing import Case

LOOPS = sorted(name for name, loop in vars(compiled).items() if callable(loop) and not isinstance(loop, type))
CACHE_BYTES = 1_500_000


class Recording(NamedTuple):
    misfit: int
    before: list
    after: list
    result: object

    @property
    def workload(self):
        """Times compare only if this is the same."""
        return " ".join(f"{a.dtype}{list(a.shape)}" for a in _arrays(self.before))


def record(cases):
    """Run the cases. Returns each loop's largest call that stays in cache, or failing that its smallest."""
    recordings = {}

    def spy(name, loop, *args):
        size = sum(a.nbytes for a in _arrays(args))
        misfit = size if size > CACHE_BYTES else -size
        if name in recordings and recordings[name].misfit <= misfit:
            return loop(*args)
        before, result = _copies(args), loop(*args)
        recordings[name] = Recording(misfit, before, _copies(args), result)
        return result

    with pytest.MonkeyPatch.context() as patch:
        for name in LOOPS:
            patch.setattr(compiled, name, partial(spy, name, getattr(compiled, name)))
        for case in cases:
            case.call()
    return recordings


def replay(name, recording):
    args = [_placed(a, 320 * i) if isinstance(a, np.ndarray) else a for i, a in enumerate(recording.before)]
    states = list(zip(*map(_arrays, (args, recording.before, recording.after)), strict=True))
    outputs = [(now, before) for now, before, after in states if before.tobytes() != after.tobytes()]

    def reset():
        for now, before in outputs:
            now[...] = before

    def check(result):
        assert result == pytest.approx(recording.result, nan_ok=True)
        for now, _, after in states:
            np.testing.assert_array_equal(now, after)

    scattered = any(a.dtype == np.int32 for a in _arrays(args))
    reference = references.gather if scattered else references.compute
    return Case(partial(getattr(compiled, name), *args), check, reference, max(a.size for a in _arrays(args)), reset)


def _placed(array, offset):
    """A copy that starts `offset` bytes into a page. Left to the allocator, its place moves a loop's time by 20%."""
    room = np.empty(array.nbytes + 8192, np.uint8)
    start = -room.ctypes.data % 4096 + offset % 4096
    copy = np.ndarray(array.shape, array.dtype, room, start, order="F" if np.isfortran(array) else "C")
    copy[...] = array
    return copy


def _arrays(args):
    return [a for a in args if isinstance(a, np.ndarray)]


def _copies(args):
    return [a.copy("K") if isinstance(a, np.ndarray) else a for a in args]
