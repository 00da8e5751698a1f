"""Progress bars, in a terminal or a notebook. A silent fit gets None in place of a callback, and so pays nothing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from .solvers.stopping import Watcher


def watcher(verbose: int, description: str, scale: float = 1.0) -> AbstractContextManager[Watcher | None]:
    """Yields the `watch(value, gap)` of a solver. The objective is shown times `scale`."""
    return steps(verbose, None, description, scale)


def steps(
    verbose: int, total: int | None, description: str, scale: float = 1.0
) -> AbstractContextManager[Watcher | None]:
    """Yields `advance(value, gap)`, to be called `total` times, from any thread.

    `gap` is in the units of `value`, and is shown relative to it. A gap of NaN is left out.
    """
    return _bar(total, description, scale) if verbose else nullcontext()


@contextmanager
def _bar(total: int | None, description: str, scale: float) -> Iterator[Watcher]:
    from tqdm.auto import tqdm

    # Steps differ widely in length, which defeats tqdm's own guess of how many to skip.
    with tqdm(total=total, desc=description, miniters=1) as bar:

        def advance(value: float, gap: float) -> None:
            figures = f"objective={value * scale:.8g}" + f", gap={gap / (abs(value) + 1e-300):.1e}" * bool(gap >= 0)
            with bar.get_lock():
                bar.set_postfix_str(figures, refresh=False)
                bar.update()

        yield advance
