from each_backend import backend  # noqa: F401
