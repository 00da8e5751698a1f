"""Time to the same optimum: fastlogreg at its defaults, beside each peer at its best tolerance.

A fit counts once its objective is within 1e-6, relatively, of the lowest that any fit has reached, a
very tight one by fastlogreg included. Writes race.json, race.png and a section of benchmarks.md.
"""

import json
from pathlib import Path

from fastlogreg_kernels import backend
from fastlogreg_kernels.threads import thread_count

from ..datasets import ROOT
from ..peers import PEERS, is_installed
from ..problems import RECIPES
from . import race_report
from .race_rules import CACHE, race


def add_arguments(parser):
    add = parser.add_argument
    add("names", nargs="*", metavar="PROBLEM", help=f"{', '.join(RECIPES)}, or dense:ROWSxCOLUMNS[xCLASSES]")
    add("--peers", help=f"all, or some of {','.join(PEERS)} (default: each problem's leaders)")
    add("--patience", type=float, default=40.0, help="the seconds that one fit by a peer may take (default: 40)")
    add("--out", type=Path, metavar="DIR", help="default: docs, or .benchmarks/race if problems are named or scaled")
    add("--update", action="store_true", help="keep the other problems' results in the race.json that is there")
    add("--redraw", type=Path, metavar="JSON", help="time nothing; write the table and chart from these results")


def main(source, names, peers, patience, out, update, redraw):
    out = out or (CACHE if names or source.scale != 1 else ROOT / "docs")
    out.mkdir(parents=True, exist_ok=True)
    if redraw:
        results = json.loads(redraw.read_text())
    else:
        names = names or [name for name, recipe in RECIPES.items() if source.folder or recipe.generated]
        results = _run(source, names, _chosen(peers), patience, out / "race.json", update)
    print(f"\n{race_report.table(results)}")
    race_report.publish(results, out)
    print(f"Wrote the table and the chart in {out}.")
    if not all(row.ours for row in race_report.rows_of(results)):
        raise SystemExit(1)


def _chosen(peers):
    chosen = list(filter(is_installed, PEERS)) if peers == "all" else peers and peers.split(",")
    for peer in chosen or ():
        if peer not in PEERS or not is_installed(peer):
            raise SystemExit(f"The peer {peer!r} is unknown or not installed.")
    return chosen


def _leaders(recipe):
    """scikit-learn stands in if none is installed."""
    solvers = ["saga"] if recipe.l1_ratio else ["lbfgs", "newton-cg", "newton-cholesky"]
    return list(filter(is_installed, recipe.leaders)) or [f"sklearn-{solver}" for solver in solvers]


def _run(source, names, peers, patience, saved, update):
    recipes = {name: source.recipe(name) for name in names}  # a bad name fails before any timing
    setting = f"Seed {source.seed}, {thread_count(None)} threads, {backend().title()} backend"
    setting += f", rows scaled by {source.scale:g}" * (source.scale != 1)
    results = json.loads(saved.read_text()) if update and saved.exists() else {"setting": setting, "problems": {}}
    if results["setting"] != setting:
        raise SystemExit(f"Cannot update {saved}, which has another setting: {results['setting']}.")
    for name, recipe in recipes.items():
        entry = race(name, source.problem(name), peers or _leaders(recipe), recipe.leaders, patience)
        for entrant, best in entry["entrants"].items():
            outcome = "{seconds:9.4f} s  gap {gap:.0e}".format(**best) if best else "missed, or does not apply"
            print(f"{name:20} {entrant:24} {outcome}")
        results["problems"][name] = entry
        saved.write_text(json.dumps(results, indent=1) + "\n")
    return results


PARTS = [main]
