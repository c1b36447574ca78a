"""`audit verify` on a million results, and scoring and assigning beside them."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, cpu_time, timed
from concord_contracts.simulation import cell_lines, patients
from concord_registry import Registry
from concord_registry.cohorts.expression import read_values
from concord_registry.scoring.batches import Batch
from concord_registry.store.keys import create_key

RESULTS, GENES = 1_000_000, 60
PROTOCOL = {
    "trial": "T",
    "signature": "bench:1",
    "arms": {"sensitive": "drug", "resistant": "standard", "no-call": "standard"},
}


def start(folder: Path) -> None:
    """Make `empty`, a store with an open trial on a signature of 60 genes."""
    for name in ("owner", "second"):
        create_key(folder / name)
    owner, second = (Registry(folder / "empty", folder / key) for key in ("owner", "second"))
    lines = cell_lines()
    training = {
        "expression": lines.expression.iloc[:, :GENES],
        "clinical": lines.clinical,
        "outcome": {"activity": "simulatin", "sensitive": "high"},
    }
    study = {"name": "bench", "method": "ridge", "intended_use": "A benchmark"}
    study |= {"cohorts": {"training": training}}
    owner.lock(owner.train(study).ref, "benchmark")
    owner.people_add("second", folder / "second.pub", "approver")
    second.approve("bench", "benchmark", accept_cautions=True)
    second.trial_open(PROTOCOL)
    owner.close()
    second.close()


def fill(registry: Registry, results: int, per_entry: int) -> None:
    """Record distinct samples as scoring does, but with many entries to a commit."""
    version, scorer = registry._context.load("bench")
    base = read_values([patients(1000).expression], scorer)
    rng = np.random.default_rng(0)
    for first in range(0, results, 10_000):
        ids = pd.Index([f"P{n}" for n in rng.permutation(10_000) * 100 + first // 10_000])
        x = np.tile(base.x, (10, 1)) + rng.normal(0, 0.01, (10_000, len(scorer.reads)))
        batch = Batch.score(version, scorer, replace(base, samples=ids, x=x))
        with registry._store.writing() as transaction:
            for rows in np.arange(10_000).reshape(-1, per_entry):
                batch.take(rows).record(transaction)


def hot_paths(store: Path, key: Path) -> dict[str, float]:
    """Time one patient through a newly opened store, which has nothing cached."""
    people = patients(20).expression.iloc[:, :GENES]
    patient, numbers = people[:1], count()
    calls = {
        "score": lambda: Registry(store, key).score("bench", patient),
        "assign": lambda: Registry(store, key).trial_assign("T", people.iloc[[next(numbers)]]),
    }
    return {name: timed(call, repeats=20)[0] for name, call in calls.items()}


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        start(folder)
        for per_entry in (1000, 1):
            store = shutil.copytree(folder / "empty", folder / "full")
            registry = Registry(store, folder / "owner")
            before = registry.audit_verify().entries
            fill(registry, RESULTS, per_entry)
            job = f"audit verify, a million results, {per_entry} to an entry"
            seconds, found = timed(registry.audit_verify, 1, cpu_time)
            if found.entries != before + RESULTS // per_entry:
                raise RuntimeError("Some entries were not verified.")
            yield Row(job, seconds, target="30 s")
            if per_entry == 1:
                empty, full = (hot_paths(s, folder / "owner") for s in (folder / "empty", store))
                for name, seconds in full.items():
                    job = f"{name} one patient beside a million results"
                    yield Row(job, seconds, "an empty store", empty[name], "no slower")
            registry.close()
            shutil.rmtree(store)
