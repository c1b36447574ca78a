"""Undoes each sample's offset and slope in a cohort, as scoring will do for each patient."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from concord_contracts.cohort import Cohort
from concord_contracts.method import Spec
from concord_registry.signatures.qc.baseline import Baseline, LineFitter


def corrects(spec: Spec, reference: Cohort, anchors: Collection[str] = ()) -> bool:
    """Say whether a signature of this method and reference undoes offsets and slopes.

    A method that fits nothing must give its author's scores, so its inputs stay as they are. So do
    values without a slope: a small panel's, and those that arrived standardised.
    """
    fitted = bool(spec.training) and spec.input != "components"
    return fitted and Baseline.of(reference, anchors).sloped


def corrected(cohort: Cohort, anchors: Collection[str] = ()) -> Cohort:
    """Put every sample on the cohort's own baseline. A constant feature stays constant."""
    result = on_baseline(cohort, Baseline.of(cohort, anchors))
    if result is not cohort:
        constant = np.ptp(cohort.x, axis=0) == 0
        result.x[:, constant] = cohort.x[:, constant]
    return result


def on_baseline(cohort: Cohort, baseline: Baseline) -> Cohort:
    """Put every sample on this baseline, if it has a slope."""
    if not baseline.sloped:
        return cohort
    return replace(cohort, x=LineFitter(baseline, cohort.features).fit(cohort.x).undo(cohort.x))
