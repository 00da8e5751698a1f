"""One module for each command of `python -m bench`. Files that share a prefix serve one command."""
