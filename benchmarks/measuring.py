"""Clocks, memory and the command line that every benchmark shares."""

import argparse
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits


def seconds(work, repeats=5, within=20):
    """The least time of several runs, with fewer runs for slow work."""
    times = []
    while len(times) < repeats and sum(times) < within:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes():
    """This process's peak resident memory (Linux)."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def in_new_process(function, *arguments):
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_on_one_thread, function, *arguments).result()


def _on_one_thread(function, *arguments):
    with threadpool_limits(1):
        return function(*arguments)


def show(title, rows):
    table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
    indexed = not isinstance(table.index, pd.RangeIndex)
    print(f"\n{title}\n{table.to_string(index=indexed, float_format='{:.4g}'.format)}", flush=True)


def main(description, parts, more_arguments=lambda parser: None):
    """Run the chosen parts, each a function of the arguments, on one thread."""
    names = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {' '.join(names)}")
    parser.add_argument("--data", type=Path, help="a folder laid out as docs/contributing.md says")
    parser.add_argument(
        "--output", type=Path, default=Path("benchmarks/output"), help="for figures"
    )
    more_arguments(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"unknown part: {' '.join(sorted(unknown))}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for name in arguments.parts or names:
            try:
                names[name](arguments)
            except NoData as reason:
                print(f"\nSkipped {name}: {reason}")


class NoData(Exception):
    pass


def data_file(folder, name):
    if folder is None or not (folder / name).exists():
        raise NoData(f"it needs {name} in the --data folder.")
    return folder / name
