"""Rows as SGD takes them: checked in `batches`, and handed to its kernels by `stepping`."""
