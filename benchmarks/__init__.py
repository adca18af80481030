"""Measurements beside peers. Run each module as `python -m benchmarks.NAME --help`."""
