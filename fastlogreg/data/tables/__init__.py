"""Data frames: read a `table`, learn its `schema`, and give it an `encoding` as dense, sparse or `split` storage."""
