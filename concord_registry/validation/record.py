"""Every look at a cohort goes into the ledger, and its main figures onto the version in MLflow."""

from __future__ import annotations

from dataclasses import asdict, replace

import pandas as pd

from concord_contracts.errors import StoreError
from concord_contracts.progress import log
from concord_registry.canonical import canonical
from concord_registry.ledger.versions import Version
from concord_registry.outputs import to_records
from concord_registry.store.arrays import pack_values
from concord_registry.store.lineage import looks
from concord_registry.store.store import Store
from concord_registry.validation.intake import Intake
from concord_registry.validation.models import SCORE
from concord_registry.validation.result import Validation

# A figure about one call or level could be a single patient's value.
SHARED_PER_CALL = ("sensitivity", "specificity", "ppv", "npv")


def record(store: Store, version: Version, result: Validation, intake: Intake) -> Validation:
    """Give the result with its place in the ledger."""
    headline = result.headline
    data = {
        "version": result.version,
        "digest": result.digest,
        "source": result.source,
        "cohort": result.cohort,
        "n": result.n,
        "basis": result.basis,
        "outcome": result.outcome,
        # Only the columns: a card is for anyone, and a condition's value may be a sample's id.
        "selected_by": sorted({*result.asked.get("where", ()), *result.asked.get("exclude", ())}),
        "headline": {key: getattr(headline, key) for key in ("name", "estimate", "low", "high")},
    }
    inputs = [_samples(intake), *pack_values(intake.cohort.x)]
    with store.writing() as transaction:
        transaction.require("validate", "author")
        result = replace(result, look=len(looks(transaction, version.name)) + 1)
        stored = {key: value for key, value in result.to_dict().items() if key != "entry"}
        entry = transaction.append("validate", data, [canonical(stored), *inputs])
    result = replace(result, entry=entry.seq, time=entry.time)
    _attach(store, version, result, data)
    return result


def _samples(intake: Intake) -> bytes:
    """Give a row for each selected sample, in the order of the stored inputs."""
    cohort, scored = intake.cohort, intake.scored
    columns = {
        "sample": cohort.samples,
        "score": scored.score,
        "call": scored.call,
        "outcome": cohort.y.values,
        "event": cohort.y.event,
        "analysed": intake.analysed,
    }
    clinical = intake.selection.clinical
    return canonical(
        {"samples": to_records(pd.DataFrame(columns)), "clinical": to_records(clinical)}
    )


def _attach(store: Store, version: Version, result: Validation, data: dict[str, object]) -> None:
    """Anyone who can open MLflow sees this, so it holds no sample's id or value."""
    shown = [
        statistic
        for statistic in result.statistics
        if statistic.name in SHARED_PER_CALL or not statistic.of or statistic.of == SCORE
    ]
    summary = {key: value for key, value in data.items() if key != "source"}
    summary |= {"flow": asdict(result.flow), "statistics": [asdict(s) for s in shown]}
    headline, prefix = result.headline, f"validation.{result.entry}.{result.basis}"
    figures = {
        "n": result.n,
        headline.name: headline.estimate,
        f"{headline.name}_low": headline.low,
        f"{headline.name}_high": headline.high,
    }
    metrics = {f"{prefix}.{key}": value for key, value in figures.items() if value is not None}
    try:
        store.catalogue.attach(
            version, {f"validations/{result.entry}.json": canonical(summary)}, metrics
        )
    except StoreError as error:
        log.warning(f"The validation is recorded, but MLflow does not show it. {error.cause}")
    else:
        store.mirror()
