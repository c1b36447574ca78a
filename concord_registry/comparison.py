"""What changed between two versions, and whose calls that changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort
from concord_contracts.diagnostics import Table
from concord_contracts.errors import some
from concord_contracts.method import NO_CALL
from concord_registry.canonical import canonical, digest_of
from concord_registry.cohorts.description import CohortDescription
from concord_registry.cohorts.loading import aligned, read_for
from concord_registry.export import to_records
from concord_registry.scoring import Scorers
from concord_registry.signatures.card import brief, describe_input
from concord_registry.signatures.document import Signature
from concord_registry.signatures.verification import Scorer
from concord_registry.store.store import Store
from concord_registry.store.versions import Version

if TYPE_CHECKING:
    from concord_registry.reports import Report


@dataclass(frozen=True)
class Reclassification:
    """`counts` has the old version's calls as rows, and the new version's as columns.

    `no_calls` has a sentence for each version that gave any, with its commonest reason.
    """

    counts: pd.DataFrame
    cohort: str
    no_calls: list[str]

    @property
    def n(self) -> int:
        return int(self.counts.to_numpy().sum())

    @property
    def changed(self) -> int | None:
        """How many samples' calls differ, or None if the versions name their calls differently."""
        old, new = set(self.counts.index), set(self.counts.columns)
        if old & new == {NO_CALL}:
            return None
        return self.n - sum(int(self.counts[call][call]) for call in old & new)

    def to_dict(self) -> dict[str, Any]:
        counts = self.counts.to_dict("index")
        return {"cohort": self.cohort, "n": self.n, "changed": self.changed, "counts": counts}

    def __str__(self) -> str:
        if self.changed is None:
            return f"The versions share no call, so the {self.n:,} samples are only cross-counted."
        return f"{self.changed:,} of {self.n:,} samples change call ({self.changed / self.n:.1%})."


@dataclass(frozen=True, repr=False)
class Comparison:
    """`changes` has a row for each aspect that differs.

    `features` has one for each feature that came, went, or has another weight, mean or SD.
    """

    old: Version
    new: Version
    changes: pd.DataFrame
    features: pd.DataFrame
    reclassification: Reclassification | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "old": {"version": self.old.ref, "digest": self.old.digest},
            "new": {"version": self.new.ref, "digest": self.new.digest},
            "identical": self.old.digest == self.new.digest,
            "changes": to_records(self.changes),
            "features": to_records(self.features),
            "reclassification": self.reclassification and self.reclassification.to_dict(),
        }

    @property
    def summary(self) -> str:
        pair = f"{self.old.ref} and {self.new.ref}"
        if self.old.digest == self.new.digest:
            return f"{pair} are the same signature."
        return f"{pair} differ in {', '.join(self.changes['part'].unique())}."

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    def cross_table(self) -> Table | None:
        if self.reclassification is None:
            return None
        counts = self.reclassification.counts.add_prefix("new: ").rename_axis("old call")
        note = " ".join([str(self.reclassification), *self.reclassification.no_calls])
        return Table.of("Reclassification", counts.reset_index(), note)

    def report(self) -> Report:
        from concord_registry.reports import Report, Section
        from concord_registry.reports.changes import feature_plots

        cross, features = self.cross_table(), Table.of("Each feature that differs", self.features)
        return Report(
            title=f"{self.old.ref} to {self.new.ref}",
            kind="Comparison of versions",
            summary=self.summary,
            facts={
                "Old": [f"{self.old.ref} ({self.old.state})", self.old.digest],
                "New": [f"{self.new.ref} ({self.new.state})", self.new.digest],
                **({"Cohort": self.reclassification.cohort} if self.reclassification else {}),
            },
            sections=[
                Section("Reclassification", [cross] if cross else []),
                Section("Changes", [Table.of("Changes", self.changes)]),
                Section(
                    "Features",
                    [*feature_plots(self.features), features] if features.rows else [],
                    15,
                ),
            ],
        )


def compare(
    store: Store, scorers: Scorers, old: str, new: str, cohort: CohortDescription | None = None
) -> Comparison:
    """Without a cohort this takes neither a key nor the methods' plugins."""
    with store.reading() as transaction:
        first, second = transaction.standing.resolve(old), transaction.standing.resolve(new)
        before, after = (
            Signature.from_bytes(transaction.get(v.digest, f"The signature of {v.ref}"))
            for v in (first, second)
        )
        features = _features(before, after)
        found = Comparison(first, second, _changes(before, after, features), features)
        if cohort is None:
            return found
        transaction.require("compare versions on a cohort", "author")
        a, b = scorers.load(transaction, first), scorers.load(transaction, second)
    samples = read_for(cohort, a.reads.union(b.reads), a.feature_reads.union(b.feature_reads))
    counted = _reclassify([(first.ref, a), (second.ref, b)], samples)
    found = replace(found, reclassification=counted)
    content = canonical({"old": first.ref, "new": second.ref, **counted.to_dict()})
    with store.writing() as transaction:
        transaction.require("compare versions on a cohort", "author")
        for ref, digest in {first.ref: first.digest, second.ref: second.digest}.items():
            data = {"command": "diff", "version": ref, "digest": digest}
            transaction.append("analysis", data, [content])
    return found


def _reclassify(versions: list[tuple[str, Scorer]], cohort: Cohort) -> Reclassification:
    called, no_calls = [], {}
    for ref, scorer in versions:
        scored = scorer.score(aligned(cohort, scorer.reads).x)
        called.append(pd.Categorical(scored.call, [*scorer.signature.thresholds.calls, NO_CALL]))
        if reasons := Counter(scored.reason[scored.call == NO_CALL]):
            commonest = reasons.most_common(1)[0][0]
            no_calls[ref] = f"{ref} gives {reasons.total():,} no-call(s), such as: {commonest}."
    before, after = called
    counts = [
        [int(((before == a) & (after == b)).sum()) for b in after.categories]
        for a in before.categories
    ]
    table = pd.DataFrame(counts, before.categories, after.categories)
    return Reclassification(table, cohort.digest, list(no_calls.values()))


def _features(old: Signature, new: Signature) -> pd.DataFrame:
    def table(signature: Signature) -> pd.DataFrame:
        names, reference = signature.panel.features, signature.reference
        weights = [signature.weights.get(name, 0.0) for name in names]
        values = {"weight": weights, "mean": reference.mean, "sd": reference.sd}
        return pd.DataFrame({k: v[: len(names)] for k, v in values.items()}, index=names)

    before, after = table(old).align(table(new), axis=0)
    frame = pd.concat([before.add_prefix("old_"), after.add_prefix("new_")], axis=1)
    frame = frame[[f"{side}_{name}" for name in before.columns for side in ("old", "new")]]
    absent = [before["weight"].isna(), after["weight"].isna()]
    frame.insert(0, "change", np.select(absent, ["added", "removed"], "changed"))
    moved = after["weight"].sub(before["weight"], fill_value=0).abs()[(before != after).any(axis=1)]
    order = moved.sort_values(ascending=False, kind="stable").index
    return frame.loc[order].rename_axis("feature").reset_index()


def _changes(old: Signature, new: Signature, features: pd.DataFrame) -> pd.DataFrame:
    before, after = ({(p, a): (v, text) for p, a, v, text in _aspects(s)} for s in (old, new))
    rows = list(_feature_changes(old, new, features))
    for key in before | after:
        (was, old_text), (now, new_text) = (side.get(key, (None, "")) for side in (before, after))
        if was != now:
            if old_text == new_text:
                # The difference is lost in the wording.
                old_text, new_text = f"{old_text} [{_mark(was)}]", f"{new_text} [{_mark(now)}]"
            rows.append((*key, old_text, new_text))
    parts = list(dict.fromkeys(["features", "weights", *(part for part, _ in before | after)]))
    rows.sort(key=lambda row: parts.index(row[0]))
    return pd.DataFrame(rows, columns=["part", "aspect", "old", "new"])


def _feature_changes(
    old: Signature, new: Signature, features: pd.DataFrame
) -> Iterator[tuple[str, str, str, str]]:
    removed, added, kept = (
        features[features["change"] == c] for c in ("removed", "added", "changed")
    )
    if len(removed):
        yield "features", "removed", f"{len(removed):,}: {some(removed['feature'])}", ""
    if len(added):
        yield "features", "added", "", f"{len(added):,}: {some(added['feature'])}"
    shared = len(old.panel.features) - len(removed)
    if moved := (kept["old_weight"] != kept["new_weight"]).sum():
        flipped = (kept["old_weight"] * kept["new_weight"] < 0).sum()
        yield "weights", "values", "", f"{moved:,} of {shared:,} shared differ; {flipped:,} in sign"
    if moved := ((kept["old_mean"] != kept["new_mean"]) | (kept["old_sd"] != kept["new_sd"])).sum():
        yield "reference", "means and SDs", "", f"{moved:,} of {shared:,} shared differ"


def _aspects(signature: Signature) -> Iterator[tuple[str, str, object, str]]:
    """Give each aspect's part, name, exact value and wording. Together they cover the document."""
    document = signature.model_dump()
    reference, provenance = document["reference"], document["provenance"]
    low, median, high = np.quantile(reference["scores"], [0, 0.5, 1])
    count = len(signature.panel.features)
    yield "features", "input", document["panel"], describe_input(signature)
    yield "weights", "weighted", sorted(signature.weights), f"{len(signature.weights):,} features"
    yield "reference", "samples", reference["samples"], f"{reference['samples']:,}"
    yield (
        "reference",
        "scores",
        reference["scores"],
        f"median {median:.4g}, {low:.4g} to {high:.4g}",
    )
    limits = reference["quality"] and reference["quality"]["features"]
    checks = [reference["quality"], reference["mean"][count:], reference["sd"][count:]]
    worded = f"distance {limits['low']:.3g} to {limits['high']:.3g}" if limits else "by components"
    yield "reference", "QC", checks, worded
    yield "reference", "may be missing", signature.max_missing, f"{signature.max_missing:.0%}"
    yield "thresholds", "calls", document["thresholds"], str(signature.thresholds)
    yield (
        "model",
        "method",
        document["method"],
        "{name}, {distribution} {version}".format(**document["method"]),
    )
    yield "model", "score", document["meaning"], str(signature.meaning)
    yield "model", "state", signature.state, _mark(signature.state)
    yield "model", "known answers", signature.known_answers, _mark(signature.known_answers)
    for component in signature.components:
        yield "model", component.name + " (component)", component.digest, component.digest[:12]
    yield "description", "intended use", signature.intended_use, signature.intended_use
    yield "description", "cautions", signature.cautions, " ".join(signature.cautions)
    metrics = ", ".join(f"{m.name} {m.value:.3g} ({m.basis})" for m in signature.metrics)
    yield "description", "metrics", document["metrics"], metrics
    for name in ("origin", "parent", "seed"):
        value = provenance[name]
        yield "provenance", name, value, "" if value is None else str(value)[:12]
    for role, digests in provenance["cohorts"].items():
        yield "provenance", f"{role} cohort", digests, ", ".join(d[:12] for d in digests)
    for name, value in provenance["params"].items():
        yield "provenance", f"params.{name}", [value], brief(value)
    for name, version in provenance["libraries"].items():
        yield "provenance", f"{name} version", version, version


def _mark(value: object) -> str:
    return digest_of(canonical(value))[:12]
