"""Fits a signature, or each component of a combination, to the features that a source has."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats
from concord_contracts.errors import FitError, some
from concord_contracts.invariance import run_adapt, run_method
from concord_contracts.method import Adaptable, Method, State
from concord_registry.signatures.document import Signature
from concord_registry.signatures.panel import Panel
from concord_registry.signatures.path import ScoringPath
from concord_registry.training.correction import corrected, corrects
from concord_registry.training.preprocess import Measured
from concord_registry.training.roles import scaled


def leaves(path: ScoringPath) -> list[ScoringPath]:
    """The signatures that read genes: this one, or a combination's components at any depth."""
    return [leaf for part in path.components for leaf in leaves(part)] or [path]


def measured_genes(paths: Sequence[ScoringPath]) -> list[str]:
    """The features and sentinels of all their leaves, each once."""
    panels = (leaf.signature.panel for path in paths for leaf in leaves(path))
    return list(dict.fromkeys(gene for panel in panels for gene in panel.measured))


def as_scores(source: Measured, names: Sequence[str], scores: Sequence[Floats]) -> Measured:
    """Give the source's samples as a combination sees them: a column for each component."""
    features = pd.Index(list(names), dtype=object)
    cohort = replace(source.cohort, features=features, x=np.column_stack(scores))
    return Measured(source.name, cohort, Panel(features=list(names)))


@contextmanager
def naming(component: str, remedy: str = "") -> Iterator[None]:
    """Say which component a refusal is about."""
    try:
        yield
    except FitError as error:
        raise FitError(f"Component {component}: {error.cause}", remedy or error.remedy) from None


def bridged_scores(path: ScoringPath, source: Measured, min_coverage: float = 0) -> Floats:
    """Score the source as a bridge to it would, without making the signature. QC is skipped."""
    if path.components:
        names = path.signature.panel.features
        scores = [bridged_scores(part, source, min_coverage) for part in path.components]
        source = as_scores(source, names, scores)
    state, inputs = adapted(path, source, min_coverage)
    return run_method(path.method, state, inputs.x)


def adapted(parent: ScoringPath, source: Measured, min_coverage: float) -> tuple[State, Cohort]:
    """Give the method's state for the source, and the scaled columns that it then reads."""
    old = parent.signature
    if corrects(parent.method.spec, source.cohort, anchors(old)):
        source = source.with_cohort(corrected(source.cohort, anchors(old)))
    cohort = scaled(_covered(old, source, min_coverage), old.method.input)
    return moved(parent.method, old.state, old.panel.features, old.weights, cohort, source.name)


def anchors(parent: Signature) -> list[str]:
    """Give the genes that a bridge takes as its anchors where it can."""
    limits = parent.reference.quality
    return limits.baseline.genes if limits and limits.rule == 2 else parent.panel.sentinels


def _covered(old: Signature, source: Measured, min_coverage: float) -> Measured:
    """Cut the source down to the signature's features that vary there, in their order."""
    cohort = source.cohort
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
            f"bridge needs {min_coverage:.0%}. Absent, constant or with blanks: {some(lost)}.",
            "Check its ids, or accept the loss with --min-coverage. Or train again with this "
            "source as the `reference`, which uses only the features that it has.",
        )
    return source.with_cohort(cohort.select([f for f in old.panel.features if f in has]))


def moved(
    method: Method,
    state: State,
    features: Sequence[str],
    weighted: Collection[str],
    source: Cohort,
    name: str = "The cohort to be scored",
) -> tuple[State, Cohort]:
    """Give the state that a bridge to a scaled `source` would have, and the columns it reads."""
    wanted = pd.Index(list(features), dtype=object)
    kept = np.flatnonzero(wanted.isin(source.features))
    source = replace(source.select(wanted[kept]), outcome=None, covariates=None)
    adaptable = isinstance(method, Adaptable) and source.features.isin(list(weighted)).any()
    if len(kept) < len(wanted) and not adaptable:
        raise FitError(
            f"{name} lacks {some(wanted.delete(kept))}, and '{method.spec.name}' needs every "
            "feature.",
            "Use a source that has them all.",
        )
    return run_adapt(method, state, source, kept), source
