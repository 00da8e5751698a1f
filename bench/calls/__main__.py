"""Time each call on each variant of four jobs. A cell gives its cost next to the plain case and its lead."""

import argparse
import warnings
from collections import defaultdict

from ..clock import timed
from .calls import CALLS
from .jobs import DATA, plain, variants

parser = argparse.ArgumentParser("python -m bench.calls", description=__doc__)
parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
parser.add_argument("--alone", action="store_true", help="time no peer")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
warnings.simplefilter("ignore")

gains, costs = [], []
for call in arguments.calls:
    for data in arguments.data:
        cells, caches, base = [], defaultdict(dict), plain(data, arguments.seed)
        for name, job, hold in variants(base):
            if prepared := CALLS[call](job, hold, caches[job is base or name], not arguments.alone):
                ours, peer, theirs = prepared
                seconds = timed(ours, 3, 0.1)[0]
                usual = seconds if name == "plain" else usual  # noqa: F821
                cells.append(f"plain {seconds * 1e3:.3g} ms" if name == "plain" else f"{name} {seconds / usual:.1f}")
                costs.append((seconds / usual, f"{call}, {data}, {name}"))
                if peer and not arguments.alone:
                    gain = timed(theirs, 1, 0.4)[0] / seconds
                    cells[-1] += f" ({gain:.1f}x {peer})"
                    gains.append((gain, f"{call}, {data}, {name}, against {peer}"))
        if cells:
            print(f"{call}, {data}: {', '.join(cells)}", flush=True)

print(
    f"\nOf {len(gains)} gains on a peer, the least:", *(f"{g:.1f}x {case}" for g, case in sorted(gains)[:12]), sep="\n"
)
print(f"\nOf {len(costs)} costs, those over 2:", *(f"{c:.1f} {case}" for c, case in sorted(costs) if c > 2), sep="\n")
