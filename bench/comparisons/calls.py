"""Time each public call on four jobs, varying one thing at a time: the kind of input, or an option.

A cell gives the cost next to the plain case, and the speed-up over the peer.
"""

import os
from collections import defaultdict
from importlib import import_module
from itertools import product

from ..measure import timed
from ..peers import is_installed
from .calls_cases import CALLS
from .calls_variants import JOBS, plain, variants


def add_arguments(parser):
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--alone", action="store_true", help="time no peer")


def main(source, calls, jobs, alone):
    if "fit" in calls and not alone and is_installed("adelie"):
        cores = os.sched_getaffinity(0)
        import_module("adelie")
        os.sched_setaffinity(0, cores)  # it pins the process to one core as it loads
    gains, costs = [], []
    for call, data in product(calls, jobs):
        cells, seconds, caches, base = [], {}, defaultdict(dict), plain(data, source)
        for name, job, hold in variants(base):
            if prepared := CALLS[call](job, hold, caches[job is base or name], not alone):
                ours, peer, theirs = prepared
                seconds[name] = timed(ours, 3, 0.1)[0]
                cost = seconds[name] / seconds["plain"]
                cells.append(f"plain {seconds[name] * 1e3:.3g} ms" if name == "plain" else f"{name} {cost:.1f}")
                costs.append((cost, f"{call}, {data}, {name}"))
                if peer and not alone:
                    gain = timed(theirs, 1, 0.4)[0] / seconds[name]
                    cells[-1] += f" ({gain:.1f}x {peer})"
                    gains.append((gain, f"{call}, {data}, {name}, against {peer}"))
        if cells:
            print(f"{call}, {data}: {', '.join(cells)}")
    under_two, lost = (sum(gain < limit for gain, _ in gains) for limit in (2, 1))
    print(f"\nOf {len(gains)} gains on a peer, {under_two} are under 2x and {lost} under 1x. The least:")
    print(*(f"{gain:.1f}x {case}" for gain, case in sorted(gains)[:12]), sep="\n")
    print(f"\nOf {len(costs)} costs, those over 2:")
    print(*(f"{cost:.1f} {case}" for cost, case in sorted(costs) if cost > 2), sep="\n")


PARTS = [main]
