"""Moves a signature to another source: the same weights and thresholds, and a new reference."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.diagnostics import Table
from concord_contracts.errors import FitError, some
from concord_contracts.method import Adaptable, State
from concord_contracts.progress import log
from concord_registry.plugins import Plugins
from concord_registry.signatures.calls import Ranking, calls
from concord_registry.signatures.path import run_method
from concord_registry.signatures.verification import Scorer, seal
from concord_registry.training.draft import Draft
from concord_registry.training.fitting import plain_state
from concord_registry.training.freezing import freeze, library_versions
from concord_registry.training.measuring import Measured
from concord_registry.training.roles import FEWEST_SAMPLES, scaled
from concord_stats import coexpression
from concord_stats.resampling import one_thread

COMPARED_MARKERS = 500


@one_thread()
def bridge_signature(
    parent: Scorer,
    source: Measured,
    plugins: Plugins,
    old_reference: Cohort | None = None,
    min_coverage: float = 0,
    min_samples: int = FEWEST_SAMPLES,
    intended_use: str | None = None,
) -> Draft:
    """With the parent's `old_reference` samples, the draft also says what the move costs."""
    old = parent.signature
    features = _covered(parent, source, min_coverage, min_samples)
    state = _adapted(parent, source.with_cohort(source.cohort.select(features)))
    panel, reference = freeze(source, features, parent.method, state)
    provenance = {
        "origin": "bridge",
        "parent": parent.digest,
        "cohorts": {"reference": [source.cohort.digest]},
        "libraries": library_versions(),
    }
    changes = {
        "intended_use": intended_use or old.intended_use,
        "panel": panel,
        "weights": {f: old.weights[f] for f in features if f in old.weights},
        "reference": reference,
        "state": state,
        # The parent's figures were not measured on this source.
        "metrics": [],
        "provenance": old.provenance.model_copy(update=provenance),
    }
    scorer = seal(old.model_copy(update=changes), plugins)
    report = _report(parent, scorer, source, old_reference)
    return Draft(scorer, [report], {"reference": [source.cohort.select(panel.measured)]})


def _covered(parent: Scorer, source: Measured, min_coverage: float, min_samples: int) -> list[str]:
    cohort, old = source.cohort, parent.signature
    if len(cohort.samples) < min_samples:
        raise FitError(
            f"{source.name} has {len(cohort.samples)} sample(s), and a bridge needs {min_samples}.",
            "Add samples, or accept a rougher reference with --min-samples.",
        )
    has = set(cohort.features[np.ptp(cohort.x, axis=0) > 0])
    lost = [feature for feature in old.weights if feature not in has]
    coverage = (len(old.weights) - len(lost)) / len(old.weights)
    if coverage == 0:
        raise FitError(
            f"{source.name} has none of the weighted features. They have ids such as "
            f"{some(lost, 3)}, and it has {some(cohort.features, 3)}.",
            "Map its ids with --map, --from and --to.",
        )
    if coverage < min_coverage:
        raise FitError(
            f"{source.name} has {coverage:.1%} of the {len(old.weights)} weighted features, and a "
            f"bridge needs {min_coverage:.0%}. It lacks {some(lost)}.",
            "Check its ids, or accept the loss with --min-coverage.",
        )
    return [feature for feature in old.panel.features if feature in has]


def _adapted(parent: Scorer, source: Measured) -> State:
    old, method = parent.signature, parent.method
    features = pd.Index(old.panel.features)
    if isinstance(method, Adaptable):
        reference = replace(scaled(source, old.method.input), outcome=None, covariates=None)
        state = method.adapt(
            plain_state(old.state, old.method.name),
            reference,
            features.get_indexer(reference.features),
        )
        return plain_state(state, old.method.name)
    if (lost := features.difference(source.cohort.features)).size:
        raise FitError(
            f"{source.name} lacks {some(lost)}, and '{old.method.name}' needs every feature.",
            "Use a source that has them all.",
        )
    return old.state


def _report(parent: Scorer, child: Scorer, source: Measured, old: Cohort | None) -> Table:
    before, after = parent.signature, child.signature
    rows: list[tuple[str, float]] = [
        ("reference samples", after.reference.samples),
        ("features kept", len(after.panel.features)),
        ("features lost", len(before.panel.features) - len(after.panel.features)),
        ("weighted features kept", len(after.weights)),
        ("weighted features lost", len(before.weights) - len(after.weights)),
    ]
    note = "The old reference's samples are not in this store, so the cost is not known."
    if old is not None:
        rows += [("old reference samples", len(old.samples))]
        rows += [("old reference calls changed by the lost features", _changed(parent, child, old))]
        rows += _coexpression(after.weights, old, source.cohort)
        note = "A COXEN coefficient near 0 means that the markers behave differently there."
    columns = ["check", "value"]
    return Table(title="Bridge", note=note, columns=columns, rows=[list(row) for row in rows])


def _changed(parent: Scorer, child: Scorer, old: Cohort) -> int:
    """Bridge the old reference to itself without the lost features, and compare the calls."""
    signature = parent.signature
    reduced = Measured(
        "The old reference", old.select(child.signature.panel.features), signature.panel
    )
    inputs = scaled(reduced, signature.method.input).x

    def called(scores: Floats) -> object:
        return calls(signature.thresholds, scores, Ranking(scores).percentile(scores))

    if len(child.signature.panel.features) == len(signature.panel.features):
        return 0
    before = parent.unchecked(old.select(signature.panel.features).x)
    after = run_method(parent.method, _adapted(parent, reduced), inputs)
    return int(np.sum(called(before) != called(after)))


def _coexpression(weights: dict[str, float], old: Cohort, new: Cohort) -> list[tuple[str, float]]:
    markers = sorted(weights, key=lambda feature: -abs(weights[feature]))[:COMPARED_MARKERS]
    if len(markers) < coexpression.FEWEST_GENES:
        return []
    first, second = (coexpression.profiles(cohort.select(markers).x) for cohort in (old, new))
    rng = np.random.default_rng(0)
    relabellings = (rng.permutation(len(markers)) for _ in range(200))
    null = np.median(coexpression.null_coefficients(first, second, relabellings), axis=1)
    median, chance = (
        float(np.median(coexpression.coefficients(first, second))),
        float(np.quantile(null, 0.95)),
    )
    if median <= chance:
        log.warning(
            "The markers' co-expression holds no better than chance in the new source, so the "
            "signature may not carry over."
        )
    return [
        ("median COXEN coefficient", median),
        ("95th percentile of that median by chance", chance),
    ]
