"""What a large CSV adds to `concord score`, and how that grows with the file."""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, timed
from concord_contracts.simulation import cell_lines, patients
from concord_registry import Registry
from concord_registry.cohorts.expression import read_values
from concord_registry.signatures.panel import Panel, Preprocessor
from concord_registry.store.keys import create_key

SAMPLES, FEATURES = 1000, 20_000


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        registry = _trained(folder)
        frame = patients(SAMPLES, seed=3).expression
        expected = registry.score("bench", frame)["score"].to_numpy()
        registry.close()
        yield _one_frame(frame)
        rng = np.random.default_rng(0)
        others = rng.normal(8, 2, (SAMPLES, FEATURES - frame.shape[1])).round(3)
        frame = frame.join(pd.DataFrame(others, frame.index).add_prefix("OTHER"))
        frame = frame.sample(frac=1, axis=1, random_state=0)
        frame.iloc[:1].T.to_csv(folder / "one.csv", index_label="feature")
        alone = min(_score(folder, "one.csv", expected[:1])[0] for _ in range(3))
        yield Row("concord score, one patient", alone)
        for shape in ("genes as rows", "samples as rows"):
            yield from _large(folder, frame, shape, expected, alone)


def _trained(folder: Path) -> Registry:
    create_key(folder / "key")
    registry, lines = Registry(folder / "store", folder / "key"), cell_lines()
    training = {
        "expression": lines.expression,
        "clinical": lines.clinical,
        "outcome": {"activity": "simulatin", "sensitive": "high"},
    }
    cohorts = {"training": training, "reference": {"expression": patients().expression}}
    study = {"name": "bench", "method": "coxen-pcr", "intended_use": "Timing", "cohorts": cohorts}
    registry.lock(registry.train(study).ref, "for timing")
    return registry


def _one_frame(frame: pd.DataFrame) -> Row:
    one = frame.iloc[:1, :400].copy()
    preprocessor = Preprocessor(Panel(features=list(one.columns)))
    seconds, cohorts = timed(lambda: [read_values([one], preprocessor) for _ in range(200)])
    if not np.array_equal(cohorts[-1].x, one.to_numpy()):
        raise AssertionError("The frame was misread.")
    return Row("read one patient's 400 ids from a DataFrame", seconds / 200, target="2 ms")


def _large(
    folder: Path, frame: pd.DataFrame, shape: str, expected: np.ndarray, alone: float
) -> Iterator[Row]:
    path = folder / "large.csv"
    header, rows = _lines(frame.T if shape == "genes as rows" else frame)
    _write(path, header, rows, shape, 1)
    seconds = min(_score(folder, path.name, expected)[0] for _ in range(3))
    peer = timed(lambda: pd.read_csv(path, index_col=0), repeats=1)[0]
    job = f"concord score, {SAMPLES:,} x {FEATURES:,}, {shape}, over one patient"
    yield Row(job, seconds - alone, "pandas read_csv", peer, "at most 1 s", "identical scores")
    _write(path, header, rows, shape, 10)
    longer, memory = _score(folder, path.name, np.tile(expected, 10))
    job = f"ten times the samples, {shape}: {longer / seconds:.1f}x as long, {memory / 1e9:.2f} GB"
    yield Row(job, longer, target="at most 12x, under 1.5 GB", agreement="identical scores")


def _lines(frame: pd.DataFrame) -> tuple[list[str], list[tuple[str, str]]]:
    cells = (",".join(map(repr, row.tolist())) for row in frame.to_numpy())
    return list(frame.columns), list(zip(frame.index, cells, strict=True))


def _write(
    path: Path, header: list[str], rows: list[tuple[str, str]], shape: str, copies: int
) -> None:
    with path.open("w") as file:
        if shape == "genes as rows":
            print(
                "feature", *(f"{s}-{n}" for n in range(copies) for s in header), sep=",", file=file
            )
            file.writelines(f"{name}{f',{cells}' * copies}\n" for name, cells in rows)
        else:
            print("sample", *header, sep=",", file=file)
            file.writelines(f"{name}-{n},{cells}\n" for n in range(copies) for name, cells in rows)


# A child's peak memory starts at its parent's, so a small process stands between.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
"""


def _score(folder: Path, file: str, expected: np.ndarray) -> tuple[float, float]:
    """Give the command's CPU seconds and peak bytes."""
    command = [sys.executable, "-m", "concord_registry", "--store", "store", "--key", "key"]
    done = subprocess.run(
        [sys.executable, "-c", MEASURED, *command, "score", "bench", file],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        check=True,
    )
    scores = pd.read_csv(io.StringIO(done.stdout), float_precision="round_trip")["score"]
    if not np.array_equal(scores, expected, equal_nan=True):
        raise AssertionError(f"The scores from {file} differ from those of the frame.")
    seconds, peak = map(float, done.stderr.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)
