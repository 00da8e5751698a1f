"""From saved results to the table and the chart that the docs show."""

import re
from statistics import geometric_mean
from typing import NamedTuple

from ..problems import UNTUNED
from .race_rules import OURS

BEGIN, END = "<!-- race: written by python -m bench race -->", "<!-- end of race -->"
CHART = "race.png"
BLUE, GREY = "#1f6fb4", "#555555"


class Row(NamedTuple):
    name: str
    data: str
    peer: str  # the fastest
    theirs: float | None
    ours: float | None

    @property
    def speedup(self):
        return self.theirs / self.ours if self.theirs and self.ours else None


def rows_of(results):
    for name, entry in results["problems"].items():
        times = {entrant: best["seconds"] for entrant, best in entry["entrants"].items() if best}
        ours, peer = times.pop(OURS, None), min(times, key=times.get, default="none reached the optimum")
        traits = [
            " x ".join(map(_count, entry["shape"])),
            entry["storage"] != "float64" and entry["storage"],
            entry["classes"] > 2 and f"{entry['classes']} classes",
            {0: "L2", 1: "L1"}.get(entry["l1_ratio"], "elastic net"),
        ]
        yield Row(name + "*" * (name in UNTUNED), ", ".join(filter(None, traits)), peer, times.get(peer), ours)


def table(results):
    rows = list(rows_of(results))
    lines = ["| problem | data | fastest peer | its time | fastlogreg | speed-up |", "|---|---|---|--:|--:|--:|"]
    for row in rows:
        speedup = f"{row.speedup:.1f}x" if row.speedup else "-"
        lines.append(f"| {row.name} | {row.data} | {row.peer} | {_time(row.theirs)} | {_time(row.ours)} | {speedup} |")
    return "\n".join([*lines, "", f"{_summary(rows)}. {results['setting']}."])


def draw(results, path):
    from matplotlib.figure import Figure

    every = list(rows_of(results))
    rows = sorted((row for row in every if row.speedup), key=lambda row: row.speedup)
    figure = Figure(figsize=(10, 1.6 + 0.4 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(places, [row.speedup for row in rows], 0.62, color=BLUE)
    for place, row in enumerate(rows):
        text = {"textcoords": "offset points", "va": "center"}
        end, edge = (max(row.speedup, 1), place), (0, place)
        axes.annotate(f"{row.speedup:.1f}x", end, (5, 0), weight="bold", **text)
        times = f"{_time(row.ours)} vs {_time(row.theirs)}, {row.peer}"
        axes.annotate(times, end, (46, 0), color=GREY, size=9, **text)
        axes.annotate(row.name, edge, (-7, 5), ha="right", weight="bold", **text)
        axes.annotate(row.data, edge, (-7, -6), ha="right", color=GREY, size=8, **text)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set(yticks=[], xlim=(0, 1.6 * max([1, *(row.speedup for row in rows)])), ylim=(-0.6, len(rows) - 0.4))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel(f"Speed-up (dotted: the peer's own speed)\n{results['setting']}", color=GREY, size=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Time to the optimum: fastlogreg at its defaults vs the fastest tuned peer\n{_summary(every)}")
    figure.savefig(path, dpi=130)


def publish(results, folder):
    """Draw the chart, and rewrite the marked section of benchmarks.md, or add it at the end."""
    draw(results, folder / CHART)
    page = folder / "benchmarks.md"
    text = page.read_text() if page.exists() else "# Benchmarks\n"
    section = f"{BEGIN}\n![Speed-up over the fastest peer on each problem]({CHART})\n\n{table(results)}\n{END}"
    text, found = re.subn(f"{re.escape(BEGIN)}.*?{re.escape(END)}", lambda _: section, text, flags=re.DOTALL)
    page.write_text(text if found else f"{text}\n{section}\n")


def _summary(rows):
    speedups = [row.speedup for row in rows if row.speedup]
    mean = f"Geometric mean {geometric_mean(speedups):.1f}x" if speedups else "No ratio"
    missed = ", ".join(row.name for row in rows if not row.ours)
    untuned = [row.speedup for row in rows if row.speedup and row.name.endswith("*")]
    apart = f", and {geometric_mean(untuned):.1f}x over the {len(untuned)} untuned (*)" if untuned else ""
    return f"{mean} over {len(speedups)} of {len(rows)} problems{apart}" + f"; fastlogreg missed {missed}" * bool(
        missed
    )


def _time(seconds):
    if seconds is None:
        return "missed"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _count(n):
    return f"{n / 1e6:.2g}M" if n >= 1e6 else f"{n / 1e3:.0f}k" if n >= 1e4 else str(n)
