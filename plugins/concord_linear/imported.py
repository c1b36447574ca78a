"""`imported-linear`: locks a linear, logistic or Cox model that was fitted elsewhere.

    score = link(intercept + sum of weight * value)

The link is the identity, the logistic function or the exponential. Fitting estimates nothing. It
reads the coefficients, checks that the reference is on the author's scale, and checks that the
model reproduces the author's example scores.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Cohorts, Flags, Floats, Positions
from concord_contracts.diagnostics import Table
from concord_contracts.errors import FitError, listed
from concord_contracts.method import Fit, Meaning, Spec, State, Youden
from concord_linear.author_files import (
    ImportedParams,
    Link,
    PublishedModel,
    match_terms,
    read_examples,
    read_model,
)
from concord_stats.linear import Linear, linear_state, logistic
from concord_stats.scaling import moments

LINKS: dict[Link, Callable[[Floats], Floats]] = {
    "identity": np.positive,
    "logistic": logistic,
    "exponential": np.exp,
}
UNITS: dict[Link, Literal["score", "probability", "ratio"]] = {
    "identity": "score",
    "logistic": "probability",
    "exponential": "ratio",
}
UNCHECKED = "No `examples` were given, so the scores were not checked against the author's own."
# The author's values must typically lie within this many of the reference's SDs, and the
# reference's values may be at most this many times larger.
MAX_DISTANCE = 3.0
MAX_RATIO = 10.0


class ImportedLinear:
    """A model from a table of coefficients. Its state also holds the reference's means and SDs."""

    spec = Spec(
        name="imported-linear",
        summary="Locks a linear, logistic or Cox model from its table of coefficients",
        meaning=Meaning(text="the score that the study declares", higher="what it declares"),
        params=ImportedParams,
        input="raw",
    )

    def fit(self, cohorts: Cohorts, params: ImportedParams, seed: int) -> Fit:
        return _fit(cohorts.reference, params)

    def score(self, state: State, x: Floats) -> Floats:
        return LINKS[state["link"]](Linear().score(state, x))

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        """Keep each feature's weight per SD, and the score of the reference's average sample."""
        old = {key: np.asarray(state[key]) for key in ("weights", "mean", "sd")}
        mean, sd = moments(reference.x)
        weights = (old["weights"] * old["sd"])[kept] / sd
        intercept = state["intercept"] + old["weights"] @ old["mean"] - weights @ mean
        return state | linear_state(weights, intercept) | {"mean": mean.tolist(), "sd": sd.tolist()}

    def example_params(self, planted: Cohort, folder: Path) -> dict[str, Any]:
        """Write a table of coefficients, so that the conformance checks have a model to import."""
        from concord_stats.markers import correlation

        r = pd.Series(
            correlation(planted.x, planted.y.values), planted.features, name="coefficient"
        )
        (r[r.abs().nlargest(20).index] / 4).to_csv(folder / "model.csv", index_label="term")
        declared = {"score": "chance of a good outcome", "higher": "better", "favourable": "high"}
        model = {"link": "logistic", "intercept": 0, "standardised": True}
        return {"coefficients": folder / "model.csv", **model, **declared}


def _fit(reference: Cohort, params: ImportedParams) -> Fit:
    model = read_model(params)
    features = match_terms(
        model.terms,
        reference.features,
        "The reference",
        "Each must be there, vary and have no blank. If the ids differ, give the cohort a `map`.",
    )
    x = reference.select(features).x
    mean, sd = moments(x)
    centre, spread = (mean, sd) if params.standardised else (model.mean, model.sd)
    weights = model.coefficients / spread
    state = linear_state(weights, model.intercept - float(weights @ centre))
    state |= {"link": params.link, "mean": mean.tolist(), "sd": sd.tolist()}
    if params.mean_column:
        _check_scale(model.mean[None], state, f"The means in '{params.mean_column}'")
    checked = _check_examples(model, state, x, params)
    return Fit(
        state=state,
        features=features,
        weights=dict(zip(features, (weights * sd).tolist(), strict=True)),
        thresholds=Youden(calls=("low", "high")),
        cautions=[] if checked else [UNCHECKED],
        diagnostics=checked,
        meaning=Meaning(
            text=params.score,
            higher=params.higher,
            favourable=params.favourable,
            unit=UNITS[params.link],
        ),
    )


def _check_scale(values: Floats, state: State, what: str) -> None:
    """Refuse values on another scale than the reference, which would make every score wrong."""
    # An unlogged reference has such large SDs that logged values lie within a few of them, so the
    # ratio of the magnitudes is checked as well as the distance.
    distance = np.median(np.abs((values - state["mean"]) / state["sd"]))
    ratio = np.median(np.hypot(state["mean"], state["sd"]) / np.maximum(np.abs(values), 1))
    if distance > MAX_DISTANCE or ratio > MAX_RATIO:
        raise FitError(
            f"{what} are typically {np.median(values):.3g}, and the reference's values "
            f"{np.median(state['mean']):.3g}, so the coefficients were not fitted on its scale.",
            "Check the reference's `transform`. For coefficients of z-scores set `standardised`; "
            "for another platform, train on the author's and use `concord bridge`.",
        )


@np.errstate(all="ignore")
def _check_examples(
    model: PublishedModel, state: State, x: Floats, params: ImportedParams
) -> list[Table]:
    """Compare the model with the author's example scores, and return a table if there are any."""
    if params.examples is None:
        return []
    names, values, expected = read_examples(params.examples, model.terms)
    if params.standardised:
        values = values * state["sd"] + state["mean"]
    _check_scale(values, state, "The examples")
    scores, sums = ImportedLinear().score(state, values), Linear().score(state, values)
    # The tolerance applies to the weighted sum. After a link, it would be too loose in one tail and
    # too strict in the other.
    tolerance = params.tolerance * Linear().score(state, x).std(ddof=1)
    wrong = np.flatnonzero(~_agree(sums, expected, params.link, tolerance))
    if len(wrong):
        cases = listed(
            (f"{names[i]} gets {scores[i]:.6g}, not {expected[i]:.6g}" for i in wrong), 3
        )
        raise FitError(
            f"The model misses {len(wrong)} of the author's {len(names)} example scores: {cases}.",
            _likely_cause(sums, expected, tolerance),
        )
    table = pd.DataFrame({"author's score": expected, "Concord's score": scores})
    note = f"The greatest difference is {np.abs(scores - expected).max():.2g}."
    return [Table.of("The author's examples", table, note)]


def _agree(sums: Floats, expected: Floats, link: Link, tolerance: float) -> Flags:
    return (LINKS[link](sums - tolerance) <= expected) & (expected <= LINKS[link](sums + tolerance))


def _likely_cause(sums: Floats, expected: Floats, tolerance: float) -> str:
    """Suggest a remedy, by trying the other links and the opposite sign."""
    for link in LINKS:
        if _agree(sums, expected, link, tolerance).all():
            return f"They agree with `link: {link}`."
        if _agree(-sums, expected, link, tolerance).all():
            return "They agree if every sign is reversed: check which class the model predicts."
    return (
        "Check the intercept, the ids against their rows, and any centring: R's coxph subtracts "
        "the means, which `mean_column` gives. For rounded figures, raise `tolerance`."
    )
