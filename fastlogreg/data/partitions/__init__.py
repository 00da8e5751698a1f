"""Rows that are never all in memory: `chunks` and `dask` each feed a `partitioned` dataset, after a `census`."""
