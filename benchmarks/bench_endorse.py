"""`concord train` on the whole ENDORSE protocol, by the wall clock, on two cores."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.harness import Row
from benchmarks.survival import GENES, SAMPLES, simulate

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("CONCORD_DATA", ROOT.parent / "shared" / "data")).resolve()


def train(study: Path, job: str, target: str) -> Row:
    """Time the command from start to exit, with a new store."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "concord_registry", "--store", f"{folder}/store"]
        settings = {"CONCORD_JOBS": "2", "CONCORD_DATA": str(DATA), "XDG_CONFIG_HOME": folder}
        with Path(folder, "card.json").open("w+") as out, Path(folder, "log").open("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                [*command, "train", study, "--json"],
                stdout=out,
                stderr=log,
                env=os.environ | settings,
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        if status:
            raise AssertionError(Path(folder, "log").read_text())
        card = json.loads(Path(folder, "card.json").read_text())
    c_index = next(m["value"] for m in card["metrics"] if m["basis"] == "held-out")
    if c_index < 0.6:
        raise AssertionError(f"the held-out C-index is {c_index}")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    answer = (
        f"held-out C-index {c_index:.3f}; {gigabytes:.2f} GB at peak; "
        f"{usage.ru_utime + usage.ru_stime:.0f} CPU s"
    )
    return Row(f"{job}, wall time on two cores", seconds, target=target, agreement=answer)


def simulated(genes: int, repeats: int) -> Row:
    x, months, event = simulate(SAMPLES, genes)
    samples = pd.Index([f"P{i}" for i in range(SAMPLES)], name="sample")
    features = pd.Index([f"G{j}" for j in range(genes)], name="feature")
    training = {
        "expression": "x.parquet",
        "clinical": "clinical.csv",
        "outcome": {"time": "months", "event": "event"},
    }
    study = {
        "name": "simulated",
        "method": "endorse",
        "intended_use": "Simulated, for timing",
        "params": {"repeats": repeats},
        "cohorts": {"training": training},
    }
    with TemporaryDirectory() as folder:
        pd.DataFrame(x.T, features, samples).reset_index().to_parquet(f"{folder}/x.parquet")
        pd.DataFrame({"months": months, "event": event}, samples).to_csv(f"{folder}/clinical.csv")
        Path(folder, "study.yaml").write_text(json.dumps(study))
        job = f"ENDORSE, {10 * repeats} fits, {SAMPLES} x {genes:,}"
        return train(Path(folder, "study.yaml"), job, "under 360 s and 2 GB")


def run() -> Iterator[Row]:
    simulated(genes=300, repeats=1)  # Compiles the kernels.
    if DATA.is_dir():
        study = ROOT / "examples" / "endorse-metabric.yaml"
        yield train(study, "ENDORSE, 500 fits, METABRIC 834 x 489", "under 40 s")
    yield simulated(GENES, repeats=50)
