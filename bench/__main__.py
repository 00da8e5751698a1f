"""Measure the figures of docs/benchmarks.md. `python -m bench COMMAND --help` describes a command."""

import argparse
import sys
import warnings
from importlib import import_module
from pathlib import Path

from .datasets import ROOT
from .problems import Source

# Each is a module of comparisons/. It lists its functions in PARTS, and may have add_arguments(parser).
COMMANDS = "race calls growth kernels paths tables inference large sgd small startup targets multilabel scaling".split()  # noqa: SIM905


def main(argv):
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    command = parser.parse_args(argv[:1]).command
    sys.path.append(str(ROOT / "tests"))  # for the reference implementations and the backend switch
    module = import_module(f"bench.comparisons.{command}")  # only this one: imports cost memory and start threads
    parts = {part.__name__: part for part in module.PARTS}

    parser = argparse.ArgumentParser(f"python -m bench {command}", description=module.__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="of the generated data (default: 0)")
    add("--scale", type=float, default=1.0, help="multiply the number of rows; 0.01 gives a quick trial")
    add("--data", type=Path, metavar="DIR", help="the folder of the real data sets, which are left out without it")
    if len(parts) > 1:
        add("parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)} (default: all)")
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
    options = vars(parser.parse_args(argv[1:]))
    source = Source(options.pop("seed"), options.pop("scale"), options.pop("data"))
    chosen = options.pop("parts", None) or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"There is no part {unknown.pop()!r}. Choose from {', '.join(parts)}.")

    warnings.simplefilter("ignore")  # peers warn at loose tolerances
    sys.stdout.reconfigure(line_buffering=True)
    for name in chosen:
        parts[name](source, **options)


if __name__ == "__main__":
    main(sys.argv[1:])
