"""The four pictures. Each draws on `ax`, or on a new figure, and returns it. matplotlib is imported on use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .data import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Names = Sequence[Any] | Array

NAMED_LINES = 9  # as many as have colours that are easy to tell apart, and from grey
GREY_LINES = 2000  # more would only fill the same area
COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")
LONGEST_NAME = 40
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name such as "$5 to $10" is not a formula
C_LABEL = "C (larger is a weaker penalty)"


def path(
    Cs: Array,
    coefs: Array,
    term_names: Names | None,
    ax: "Axes | None" = None,
    classes: Names | None = None,
    deviations: Array | None = None,
) -> "Axes":
    """Each coefficient against C, with the largest named. `coefs` has shape (Cs, scores, terms).

    Given the terms' standard deviations, sizes are for one of those, so that they compare whatever the units.
    """
    ax = _axes(ax, 8, 4.5)
    n_scores, n_terms = coefs.shape[1:]
    lines = (coefs if deviations is None else coefs * deviations).reshape(len(coefs), -1)
    size = np.maximum(lines.max(axis=0), -lines.min(axis=0))
    n_used = int(np.count_nonzero(size))
    order = np.argsort(-size, kind="stable")[: min(max(n_used, NAMED_LINES), GREY_LINES)]
    named, others = order[:NAMED_LINES], order[NAMED_LINES:]
    marker = "o" if len(Cs) == 1 else None

    def name(line: int) -> str:
        score, term = divmod(line, n_terms)
        text = short(f"x{term}" if term_names is None else term_names[term])
        return text if n_scores == 1 else f"{text} ({f'class {score}' if classes is None else short(classes[score])})"

    ax.axhline(0, color="black", linewidth=0.6)
    handles = [ax.plot(Cs, lines[:, j], color=c, marker=marker)[0] for j, c in zip(named, COLOURS, strict=False)]
    labels = [name(j) for j in named]
    if len(others):
        handles.append(ax.plot(Cs, lines[:, others], color="0.75", linewidth=0.5, marker=marker, zorder=1)[0])
        hidden = f" of {n_used - len(named):,}" * (n_used > len(order))
        labels.append(f"{len(others):,}{hidden} smaller")
    label = "Coefficient" + " for one standard deviation" * (deviations is not None)
    ax.set(xscale="log", xlabel=C_LABEL, ylabel=label, title="Regularisation path")
    _legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def cross_validation(
    Cs: Array,
    l1_ratios: Sequence[float] | Array,
    scores: Array,
    chosen_C: float,
    chosen_l1_ratio: float,
    score_name: str,
    ax: "Axes | None" = None,
) -> "Axes":
    """The mean score against C, with a band of one standard error. `scores` has shape (folds, l1_ratios, Cs)."""
    ax = _axes(ax, 7, 4.5)
    order, n_folds = np.argsort(Cs), len(scores)
    Cs, scores = np.asarray(Cs)[order], scores[..., order]
    means, errors = scores.mean(axis=0), scores.std(axis=0) / max(n_folds - 1, 1) ** 0.5
    handles, labels = [], []
    for ratio, mean, error in zip(l1_ratios, means, errors, strict=True):
        chosen = ratio == chosen_l1_ratio
        (line,) = ax.plot(Cs, mean, marker="." if chosen else None, linewidth=2 if chosen else 1)
        ax.fill_between(Cs, mean - error, mean + error, color=line.get_color(), alpha=0.25 if chosen else 0.08, lw=0)
        handles.append(line)
        labels.append(f"l1_ratio = {ratio:g}")
    handles.append(ax.axvline(chosen_C, color="black", linestyle="--", linewidth=1))
    labels.append(f"chosen: C = {chosen_C:.3g}" + f", l1_ratio = {chosen_l1_ratio:g}" * (len(means) > 1))
    ax.set(xscale="log", xlabel=C_LABEL, title=f"Mean of {n_folds} folds ± 1 standard error")
    ax.set_ylabel(f"{score_name} (higher is better)", **AS_TEXT)
    _legend(ax, handles, labels, loc="best")
    return ax


def odds_ratios(
    names: Names, coef: Array, conf_int: Array, level: float, max_terms: int, ax: "Axes | None" = None
) -> "Axes":
    """exp(coef) with its interval. Of more than `max_terms`, those whose intervals lie furthest from 1.

    The names are drawn whole, so make their parts `short`.
    """
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    shown, title = np.arange(len(coef)), "Odds ratios"
    if len(coef) > max_terms:
        clearance = np.maximum(conf_int[:, 0], -conf_int[:, 1])
        shown = np.argsort(-clearance, kind="stable")[:max_terms]
        shown = shown[np.argsort(-coef[shown], kind="stable")]
        title += f": the {max_terms} of {len(coef):,} most clearly away from 1"
    labels = [str(names[j]) for j in shown.tolist()]
    ax = _axes(ax, 6 + 0.075 * max(map(len, labels)), 1.6 + 0.24 * len(shown))
    rows = np.arange(len(shown))
    middle, low, high = np.exp(np.clip([coef[shown], *conf_int[shown].T], -100, 100))
    colours = np.where((low > 1) | (high < 1), "C0", "0.55").tolist()
    ax.axvline(1, color="black", linewidth=0.8)
    ax.hlines(rows, low, high, colors=colours)
    ax.scatter(middle, rows, c=colours, s=22, zorder=3)
    ax.set_yticks(rows, labels, **AS_TEXT)
    ax.set(xscale="log", ylim=(len(rows) - 0.4, -0.6), title=title)
    reach = 100 * np.exp(np.abs(np.log(middle[np.log(high / low) < 10])).max(initial=0))
    if low.min(initial=1) < 1 / reach or high.max(initial=1) > reach:  # or the widest would flatten the rest
        ax.set_xlim(max(ax.get_xlim()[0], 1 / reach), min(ax.get_xlim()[1], reach))
    ax.set_xlabel(f"Odds ratio, with its {100 * level:g}% interval")
    decades = np.ptp(np.log10(ax.get_xlim()))
    ticks = LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    ax.xaxis.set_major_locator(MaxNLocator(10, steps=[1, 2, 5, 10]) if decades < 1 else ticks)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return ax


def convergence(history: dict[str, Array], tol: float, ax: "Axes | None" = None) -> "Axes":
    """The gap that the solver estimated at each iteration, beside the one that hindsight shows."""
    from matplotlib.ticker import MaxNLocator

    ax = _axes(ax, 7, 4.5)
    objective = history["objective"]
    iterations = np.arange(1, len(objective) + 1)
    curves = {
        "estimated gap": history["gap"],
        "objective above its lowest value": (objective - objective.min()) / (np.abs(objective) + 1e-300),
    }
    for label, gaps in curves.items():
        if (drawn := np.isfinite(gaps) & (gaps > 0)).any():
            ax.plot(iterations[drawn], gaps[drawn], marker="o" if len(gaps) <= 50 else None, label=label)
    if tol > 0:
        ax.axhline(tol, color="black", linestyle="--", linewidth=1, label=f"tol = {tol:g}")
    ax.set(yscale="log", xlabel="Iteration", ylabel="Relative gap to the optimum", title="Convergence")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(ax, *ax.get_legend_handles_labels(), loc="best")
    return ax


def _axes(ax: "Axes | None", width: float, height: float) -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('Plots need matplotlib: pip install "fastlogreg[plots]".') from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _legend(ax: "Axes", handles: Sequence[Any], labels: list[str], **place: Any) -> None:
    for text in ax.legend(handles, labels, framealpha=0.95, edgecolor="none", **place).get_texts():
        text.set(**AS_TEXT)


def short(name: object) -> str:
    """One line, cut in the middle: a level's name is at the end."""
    text, half = " ".join(str(name).split()), LONGEST_NAME // 2
    return text if len(text) <= LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"
