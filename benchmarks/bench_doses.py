"""`concord doses` on all of CCLE's curves (Barretina 2012), as a process from start to finish."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.harness import DATA, Row, timed

CCLE = DATA / "ccle_dose_response"
OPTIONS = "--scale change --dose-column dose_uM --response-column activity_median_pct --layout long"


def run() -> Iterator[Row]:
    if not CCLE.is_dir():
        print("Skipped doses: set CONCORD_DATA to the public cohorts.", file=sys.stderr)
        return
    published = pd.read_csv(CCLE / "published_fits.csv")
    for model in ("sigmoid", "spline"):
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "activity.csv"
            command = [sys.executable, "-m", "concord_registry", "doses", CCLE / "readings.csv.gz"]
            command += [*OPTIONS.split(), "--model", model, "-o", output]
            seconds, _ = timed(partial(subprocess.run, command, check=True, capture_output=True), 2)
            table = pd.read_csv(output).merge(published, on=["sample", "drug"])
        both = table[(table["gi50_censored"] == "no") & (table["ic50_uM"] < 8)]
        spearman = both["gi50"].corr(both["ic50_uM"], method="spearman")
        if spearman < 0.95 or len(table) != len(published):
            raise AssertionError(f"{len(table)} curves, and Spearman {spearman}.")
        yield Row(
            f"`concord doses`, {len(table):,} CCLE curves, {model}",
            seconds,
            target="20 s",
            agreement=f"Spearman {spearman:.3f} with CCLE's IC50 on {len(both):,} curves",
        )
