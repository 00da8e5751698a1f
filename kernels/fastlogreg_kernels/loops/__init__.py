"""Every hot loop, written once.

Numba compiles these modules as they stand, and `kernels/translate.py` turns them into Cython.
So they keep to what both compilers read alike:

- Arguments carry the types of `types.py`. A local is annotated where it is first set, unless
  it is an `Index`.
- Nothing allocates or raises. The caller passes every buffer; an empty one means "none".
- Sums run over explicit `Lanes`, so that no compiler needs leave to reorder arithmetic.
"""
