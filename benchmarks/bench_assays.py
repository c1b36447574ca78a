"""Precision on two public sets of repeats, and a paired bridge between two platforms.

The signature is the mean of a few genes, cut at the reference's median. It is made for this
benchmark, and says nothing about any patient. These need CONCORD_DATA.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks.harness import DATA
from concord_registry import Registry
from concord_registry.ledger.wording import with_interval
from concord_registry.store.keys import create_key

IMMUNE = ["CD8A", "CXCL9", "CXCL10", "GZMB", "STAT1"]
# MKI67, TOP2A, AURKA, BIRC5 and CCNB1.
PROLIFERATION = ["4288", "7153", "6790", "332", "891"]
MACROPHAGE = ["CD68", "CD163", "CD14", "LYZ", "STAT1"]


def run() -> Iterator[str]:
    logging.getLogger("concord").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        create_key(Path(folder, "key"))
        registry = Registry(Path(folder, "store"), Path(folder, "key"))
        yield from _precision_rows(registry, DATA)
        yield from _bridge_rows(registry, DATA / "ovarian_two_platforms")
        registry.close()


def read(folder: Path, name: str = "expression.parquet") -> pd.DataFrame:
    return pd.read_parquet(folder / name).set_index("feature").T.rename_axis("sample")


def train(registry: Registry, name: str, genes: list[str], **reference: Any) -> str:
    terms = ", ".join(f"`{gene}`" for gene in genes)
    meaning = {"score": "mean of some genes", "higher": "more expression", "favourable": "high"}
    study = {
        "name": name,
        "method": "imported-formula",
        "intended_use": "A benchmark",
        "params": {"formula": f"score = mean({terms})", **meaning},
        "cohorts": {"reference": reference},
        "thresholds": {"cuts": [0.5], "calls": ["low", "high"], "scale": "percentile"},
    }
    return registry.train(study).ref


def _precision_rows(registry: Registry, data: Path) -> Iterator[str]:
    folder = data / "nanostring_lots_hodgkin"
    counts, design = read(folder), folder / "clinical.csv"
    first_lot = {"expression": counts, "clinical": design, "where": {"codeset": "HL1"}}
    ref = train(registry, "hodgkin", MACROPHAGE, **first_lot, transform="log-cpm")
    lots = registry.precision(ref, counts, design, specimen="specimen", factors="codeset")

    folder = data / "seqc_replicates"
    counts, design = read(folder), folder / "clinical.csv"
    illumina: dict[str, Any] = {"clinical": design, "where": {"platform": "Illumina"}}
    ref = train(registry, "seqc", PROLIFERATION, expression=counts, **illumina, transform="log-cpm")
    libraries = registry.precision(ref, counts, specimen="rna", factors="library", **illumina)

    yield (
        "| study | samples | no-calls | share of variance | total SD (95% CI) | reference's SD | "
        "specimens with one call | borderline, each side of the cut |\n" + "|---" * 8 + "|"
    )
    for name, study in {"Hodgkin lots": lots, "SEQC libraries": libraries}.items():
        summary, table = study.summary(), study.table()
        cells = [
            name,
            f"{summary['samples']} of {summary['specimens']} specimens",
            str(summary["no_calls"]),
            ", ".join(f"{row.source} {row.share:.0%}" for row in table.itertuples()),
            with_interval(summary["sd"]),
            f"{summary['reference_sd']:.3g}",
            f"{summary['agreement']['value']:.0%}",
            f"{(study.zones[0, 1] - study.zones[0, 0]) / 2:.2g}",
        ]
        yield f"| {' | '.join(cells)} |"


def _bridge_rows(registry: Registry, folder: Path) -> Iterator[str]:
    old, new = read(folder), read(folder, "expression_rnaseq.parquet")
    ref = train(registry, "ovarian", IMMUNE, expression=old, transform="log2")
    bridged = registry.bridge(ref, new, paired=old, transform="log2")
    yield "\n| NanoString to RNA-seq, held out | value (95% CI) |\n|---|---|"
    for check, value, low, high in registry.diagnostics(bridged.ref)[0].model_dump()["rows"]:
        yield f"| {check} | {with_interval({'value': value, 'low': low, 'high': high})} |"

    # The hardest case mix: only the lower half of the scores is bridged, and the upper half scored.
    truth = registry.score(registry.lock(ref, "benchmark").ref, old).set_index("sample")
    low, high = (truth.index[truth["call"] == call] for call in ("low", "high"))
    yield (
        f"\n| bridged on the {len(low)} called low | no-calls among the {len(high)} called high | "
        "still called high | mean difference |\n|---|---|---|---|"
    )
    kinds: dict[str, Any] = {"ordinary": {"representative": True}, "paired": {"paired": old}}
    for kind, options in kinds.items():
        bridged = registry.bridge(ref, new.loc[low], transform="log2", min_samples=10, **options)
        locked = registry.lock(bridged.ref, "benchmark")
        results = registry.score(locked.ref, new.loc[high]).set_index("sample")
        counts = [(results["call"] == call).sum() for call in ("no-call", "high")]
        shift = (results["score"] - truth["score"]).mean()
        yield f"| {kind} | {counts[0]} | {counts[1]} | {shift:.2f} |"
