"""`python -m benchmarks.scale [SIZE...]` prints CPU seconds and peak memory as a Markdown table."""

import multiprocessing
import os
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

from benchmarks.harness import isolate
from benchmarks.scale import interfaces

# Cell lines, patients and genes.
SIZES = {"small": (40, 60, 2_000), "usual": (60, 300, 20_000), "large": (600, 3_000, 20_000)}
INTERFACES = ("command_line", "python", "http", "pyfunc")


def prepare(size: str) -> None:
    from benchmarks.scale.inputs import write

    write(Path(), *SIZES[size])


def measure(interface: str) -> dict[str, tuple[float, int]]:
    costs = {}
    for job, seconds, peak in getattr(interfaces, interface)():
        if job:
            costs[job] = seconds, peak
            print(interface, job, cell([costs[job]]), sep="\t", file=sys.stderr)
    return costs


def cell(costs: list[tuple[float, int]]) -> str:
    """Give the seconds at each size, and the highest peak."""
    times = " / ".join(f"{seconds:.{2 if seconds < 1 else 1}f}" for seconds, _ in costs)
    return f"{times} s, {max(peak for _, peak in costs) / 1e9:.1f} GB" if costs else ""


def apart(work, *arguments):
    """Run in a process of its own: a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def main(sizes: list[str]) -> None:
    if unknown := set(sizes) - set(SIZES):
        sys.exit(f"No size {', '.join(sorted(unknown))}. Choose from: {', '.join(SIZES)}.")
    isolate()
    os.environ["CONCORD_JOBS"] = "1"
    rows = defaultdict(lambda: {interface: [] for interface in INTERFACES})
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            apart(prepare, size)
            for interface in INTERFACES:
                for job, cost in apart(measure, interface).items():
                    rows[job][interface].append(cost)
    print("| job | command line | Python | HTTP | MLflow |", "|---" * 5 + "|", sep="\n")
    for job, costs in rows.items():
        print("|", " | ".join([job, *map(cell, costs.values())]), "|")


main(sys.argv[1:] or list(SIZES))
