"""Time to the same optimum: fastlogreg at its defaults, beside each peer at its best tolerance.

A fit counts once its objective is within 1e-6, relatively, of the lowest that any fit has reached, a
very tight one by fastlogreg included. Writes race.json, race.png and a section of benchmarks.md.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from fastlogreg_kernels import backend
from fastlogreg_kernels.threads import thread_count

from ..problems import PROBLEMS, problem_named
from . import report
from .entrants import PEERS, is_installed, stand_ins
from .race import CACHE, race

DOCS = Path(__file__).parents[2] / "docs"


def parse(argv):
    parser = argparse.ArgumentParser("python -m bench.compare", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="PROBLEM", help=f"{', '.join(PROBLEMS)}, or dense:ROWSxCOLUMNS[xCLASSES]")
    add("--seed", type=int, default=0)
    add("--data", type=Path, metavar="DIR", help="the folder of the real data sets, which are left out without it")
    add("--peers", help=f"all, or some of {','.join(PEERS)} (default: each problem's leaders)")
    add("--patience", type=float, default=40.0, help="the seconds that one fit by a peer may take (default: 40)")
    add("--out", type=Path, metavar="DIR", help="default: docs, or .benchmarks/compare if problems are named")
    add("--update", action="store_true", help="keep the other problems' results in the race.json that is there")
    add("--redraw", type=Path, metavar="JSON", help="time nothing; write the table and chart from these results")
    args = parser.parse_args(argv)
    args.out = args.out or (CACHE if args.names else DOCS)
    args.peers = list(filter(is_installed, PEERS)) if args.peers == "all" else args.peers and args.peers.split(",")
    for peer in args.peers or ():
        if peer not in PEERS or not is_installed(peer):
            parser.error(f"The peer {peer!r} is unknown or not installed.")
    names = args.names or [name for name, problem in PROBLEMS.items() if args.data or not problem.file]
    try:
        args.problems = {name: problem_named(name) for name in names}
    except ValueError as error:
        parser.error(str(error))
    for name, problem in args.problems.items():
        if problem.file and not (args.data and (args.data / problem.file).is_file()):
            parser.error(f"{name} needs --data DIR, with {problem.file} in it.")
    return args


def run(args):
    saved = args.out / "race.json"
    setting = f"Seed {args.seed}, {thread_count(None)} threads, {backend().title()} backend"
    results = {"setting": setting, "problems": {}}
    if args.update and saved.exists():
        results = json.loads(saved.read_text())
        if results["setting"] != setting:
            raise SystemExit(f"Cannot update {saved}, which has another setting: {results['setting']}.")
    for name, problem in args.problems.items():
        peers = args.peers or list(filter(is_installed, problem.leaders)) or stand_ins(problem)
        data = problem.make(args.data / problem.file if problem.file else np.random.default_rng(args.seed))
        entry = results["problems"][name] = race(name, problem, *data, peers, args.patience)
        del data
        for entrant, best in entry["entrants"].items():
            outcome = "{seconds:9.4f} s  gap {gap:.0e}".format(**best) if best else "missed, or does not apply"
            print(f"{name:20} {entrant:24} {outcome}", flush=True)
        saved.write_text(json.dumps(results, indent=1) + "\n")
    return results


def main(argv=None):
    args = parse(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    results = json.loads(args.redraw.read_text()) if args.redraw else run(args)
    print(f"\n{report.table(results)}")
    report.publish(results, args.out)
    print(f"Wrote the table and the chart in {args.out}.")
    return int(not all(row.ours for row in report.rows_of(results)))


if __name__ == "__main__":
    raise SystemExit(main())
