"""Refuse at once a fit that memory cannot hold."""

import warnings
from pathlib import Path

import psutil

from ..model import loss_for
from .matrices.features import Outline

STORED_COPIES = 3  # of the coefficients of all columns
WORKING_COPIES = 12  # of those of the columns in use: the least that a solver keeps
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def check_size(features: Outline, n_classes: int) -> None:
    (n, d), n_scores = features.shape, loss_for(max(n_classes, 2)).n_scores
    values = n_scores * (STORED_COPIES * d + WORKING_COPIES * min(d, n * features.row_size))
    like_an_id = n_classes**2 > n
    size = 8 * (values + like_an_id * n * n_scores)  # so many classes also need every row's probabilities
    if size > 1e8 and size > (memory := memory_limit()):
        raise ValueError(
            f"A fit of {n_classes:,} classes to {n:,} rows and {d:,} columns would need {_in_units(size)} of memory,"
            f" and this process may use {_in_units(memory)}." + " Is y an ID, or a quantity?" * like_an_id
        )
    if n > 20 and n_classes > n / 2:
        warnings.warn(f"y has {n_classes:,} classes in {n:,} rows. Is it an ID, or a quantity?", stacklevel=5)


def memory_limit() -> int:
    """The machine's memory in bytes, or the least limit of this process's cgroup and of those above it."""
    limits = [psutil.virtual_memory().total]
    for line in _lines(OWN_CGROUPS):
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):  # versions 2 and 1
            for folder in (own := Path(group.lstrip("/"))), *own.parents:
                limits += map(int, filter(str.isdecimal, _lines(CGROUPS / controller / folder / name)))
    return min(limits)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:  # there are no cgroups, or a container hides this one
        return []


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e10 else f"{size / 1e6:,.0f} MB"
