"""The regression suite (`pytest bench`), the floors, and the race against peers (`python -m bench.compare`)."""
