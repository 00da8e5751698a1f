"""Rows in parts: `chunks`, `queries` and `dask`. After a `census` they lie in a `cache`, or stay `partitioned`."""
