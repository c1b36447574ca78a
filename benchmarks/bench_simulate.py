"""`trial simulate` against rpact, which micromamba installs on first use, and its sample sizes."""

import math
import subprocess
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import PEERS, Row, timed
from concord_contracts.simulation import cell_lines, patients
from concord_registry import Registry
from concord_registry.documents import read_yaml
from concord_registry.store.keys import create_key

HERE = Path(__file__).parent
PROTOCOL = HERE.parent / "examples" / "protocols" / "two-arm.yaml"
SCENARIO = PROTOCOL.with_suffix(".scenario.yaml")
quantile = NormalDist().inv_cdf


def rpact(subjects: int, events: float, ratio: int, *hazard_ratios: float) -> list[float]:
    """Give rpact's power and duration at the first hazard ratio, and its CPU seconds for all."""
    rscript = PEERS / "rpact" / "bin" / "Rscript"
    if not rscript.exists():
        create = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "r-rpact"]
        subprocess.run([*create, "-p", str(PEERS / "rpact")], check=True)
    arguments = map(str, (subjects, round(events), ratio, *hazard_ratios))
    printed = subprocess.check_output([rscript, HERE / "peer_rpact.R", *arguments], text=True)
    return [float(word) for word in printed.split()[-3:]]


def registry_with_signature(folder: Path) -> Registry:
    create_key(folder / "key")
    registry, lines = Registry(folder / "store", folder / "key"), cell_lines()
    outcome = {"activity": "simulatin", "sensitive": "high"}
    training = {"expression": lines.expression, "clinical": lines.clinical, "outcome": outcome}
    cohorts = {"training": training, "reference": {"expression": patients().expression}}
    about = {"name": "paclitaxel-breast", "method": "coxen-lda", "intended_use": "SIMULATED"}
    registry.train(about | {"cohorts": cohorts})
    return registry


def speed(registry: Registry, folder: Path) -> Iterator[Row]:
    runs = [rpact(1000, 300, 1, 0.7, 1) for _ in range(3)]
    power, months, theirs = min(runs, key=lambda found: found[2])
    seconds, result = timed(lambda: registry.trial_simulate(PROTOCOL, SCENARIO), repeats=4)
    np.testing.assert_allclose(result.power, power, atol=0.015)
    np.testing.assert_allclose(result.duration_months.mean, months, rtol=0.005)
    agreement = f"power {result.power:.3f} and {power:.3f}"
    job = "10,000 trials of 1,000 subjects with the effect, and 10,000 without"
    yield Row(job, seconds, "rpact", theirs, "3x", agreement)
    command = [sys.executable, "-m", "concord_registry", "--store", folder / "store"]
    command += ["--key", folder / "key", "trial", "simulate", PROTOCOL, SCENARIO]
    seconds, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    yield Row("The same from a cold command line", seconds)


def sizes(registry: Registry) -> Iterator[str]:
    """Compare `--power` with the formulas that rpact uses: Schoenfeld's, and the normal one."""
    yield "\n| effect | ratio | power | formula | Concord | difference | rpact's simulated power |"
    yield "|---" * 7 + "|"
    protocol = read_yaml(PROTOCOL)

    def find(ratio: int, power: float, outcome: dict, key: str, effects: tuple, **size: int):
        changes = {
            "groups": [{"name": "all", "randomise": {"new": ratio, "standard": 1}}],
            "randomisation": {"method": "blocks", "sizes": [ratio + 1, 2 * ratio + 2]},
            "analysis": protocol["analysis"] | {"outcome": outcome},
        }
        rows = [{"arm": "new", key: effects[0]}, {key: effects[1]}]
        scenario = {"effects": rows, "replicates": 20_000, **size}
        return registry.trial_simulate(protocol | changes, scenario, power=power)

    def row(effect: str, ratio: int, power: float, formula: float, found: float) -> str:
        figures = f"{formula:.1f} | {found:.0f} | {found / formula - 1:+.1%}"
        return f"| {effect} | {ratio}:1 | {power} | {figures} |"

    for ratio, hazard, power in product((1, 2), (0.5, 0.65, 0.8), (0.8, 0.9)):
        z = quantile(0.975) + quantile(power)
        formula = (z * (1 + ratio) / math.log(hazard)) ** 2 / ratio
        size = {"subjects": 500, "events": 300, "accrual_months": 24}
        survival = protocol["analysis"]["outcome"]
        found = find(ratio, power, survival, "median_months", (24 / hazard, 24), **size)
        theirs = rpact(found.randomised, found.events, ratio, hazard)[0]
        yield (
            row(f"hazard ratio {hazard}", ratio, power, formula, found.events) + f" {theirs:.3f} |"
        )
    for old, new, power in product((0.15, 0.3), (0.45, 0.6), (0.8, 0.9)):
        pooled, apart = (old + new) * (1 - (old + new) / 2), old * (1 - old) + new * (1 - new)
        z = quantile(0.975) * pooled**0.5 + quantile(power) * apart**0.5
        found = find(1, power, {"response": "pcr"}, "response", (new, old), subjects=100)
        formula = 2 * (z / (new - old)) ** 2
        yield row(f"response {new} against {old}", 1, power, formula, found.randomised) + " |"


def run() -> Iterator[Row | str]:
    with TemporaryDirectory() as folder:
        registry = registry_with_signature(Path(folder))
        yield from speed(registry, Path(folder))
        yield from sizes(registry)
        registry.close()
