"""What one more randomised assignment costs in a small trial and in a large one."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.bench_runs import Bench
from benchmarks.harness import Row, cpu_time
from concord_contracts.progress import quietly
from concord_contracts.simulation import patients
from concord_registry.trials import assign

SIZES, RUN, REPEATS = (1_000, 100_000), 1_000, 7
PROTOCOL = {
    "trial": "R",
    "signatures": {"marker": "bench:1"},
    "groups": [{"name": "all", "randomise": {"new": 1, "standard": 1}}],
    "randomisation": {"method": "blocks", "sizes": [2, 4, 6], "by": ["marker"]},
}


def fill(bench: Bench, start: int, stop: int) -> None:
    """Add subjects without the checks that hold runs, which would only slow the set-up."""
    checks = dict.fromkeys(
        ["assay_faults", "repeated_specimens", "misspelt_subjects"], lambda *_: []
    )
    with patch.multiple(assign, **checks):
        for first in range(start, stop, RUN):
            bench.owner.trial_assign("R", patients(RUN, 100 + first, f"S{first}").expression)


def one_more(bench: Bench, seed: int) -> tuple[float, float]:
    """Give the CPU seconds of one subject's draw and its record, and of the whole assignment."""
    place, placing = assign._place, []

    def timed_place(*arguments: Any) -> None:
        start = cpu_time()
        place(*arguments)
        placing.append(cpu_time() - start)

    frame = patients(1, seed, f"X{seed}").expression
    with patch.object(assign, "_place", timed_place):
        start = cpu_time()
        bench.owner.trial_assign("R", frame)
        return placing[0], cpu_time() - start


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, quietly():
        reference = patients()
        bench = Bench(Path(scratch), reference.expression, reference.clinical["response"])
        bench.second.trial_open(PROTOCOL)
        for before, size in zip((0, *SIZES), SIZES, strict=False):
            fill(bench, before, size)
            times = [one_more(bench, size + 1 + repeat) for repeat in range(REPEATS)]
            placing, whole = map(min, zip(*times, strict=True))
            yield Row(f"draw and record one subject beside {size:,}", placing)
            yield Row(f"the whole assignment, with the checks for holds, beside {size:,}", whole)
