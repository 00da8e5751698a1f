"""The race against peers. Run `python -m bench.compare --help`."""
