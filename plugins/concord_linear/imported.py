"""Turns an author's coefficients into a state, and holds it to the author's own scores."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Flags, Floats
from concord_contracts.diagnostics import Table
from concord_contracts.errors import FitError, some
from concord_contracts.method import Fit, Meaning, State, Youden
from concord_linear.methods import LINKS, ImportedLinear
from concord_linear.params import ImportedParams, Link
from concord_linear.tables import Model, match, read_examples, read_model
from concord_stats.linear import Linear, linear_state
from concord_stats.markers import correlation
from concord_stats.scaling import moments

UNITS: dict[Link, Literal["score", "probability", "ratio"]] = {
    "identity": "score",
    "logistic": "probability",
    "exponential": "ratio",
}
UNCHECKED = "No `examples` were given, so the scores were not checked against the author's own."
FARTHEST = 3.0
GREATEST_RATIO = 10.0


def fit(reference: Cohort, params: ImportedParams) -> Fit:
    model = read_model(params)
    features = match(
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
    """The formula can be right and every score wrong, if the reference is on another scale."""
    # Unlogged values have such wide SDs that logged ones lie within a few, so the ratio counts too.
    distance = np.median(np.abs((values - state["mean"]) / state["sd"]))
    ratio = np.median(np.hypot(state["mean"], state["sd"]) / np.maximum(np.abs(values), 1))
    if distance > FARTHEST or ratio > GREATEST_RATIO:
        raise FitError(
            f"{what} are typically {np.median(values):.3g}, and the reference's values "
            f"{np.median(state['mean']):.3g}, so the coefficients were not fitted on its scale.",
            "Check the reference's `transform`. For coefficients of z-scores set `standardised`; "
            "for another platform, train on the author's and use `concord bridge`.",
        )


@np.errstate(all="ignore")
def _check_examples(model: Model, state: State, x: Floats, params: ImportedParams) -> list[Table]:
    if params.examples is None:
        return []
    names, values, expected = read_examples(params.examples, model.terms)
    if params.standardised:
        values = values * state["sd"] + state["mean"]
    _check_scale(values, state, "The examples")
    scores, sums = ImportedLinear().score(state, values), Linear().score(state, values)
    # Measured on the weighted sum, as a link would hide errors in one tail and swell the other's.
    slack = params.tolerance * Linear().score(state, x).std(ddof=1)
    if (wrong := np.flatnonzero(~_agree(sums, expected, params.link, slack))).size:
        cases = some((f"{names[i]} gets {scores[i]:.6g}, not {expected[i]:.6g}" for i in wrong), 3)
        raise FitError(
            f"The model misses {len(wrong)} of the author's {len(names)} example scores: {cases}.",
            _likely_cause(sums, expected, slack),
        )
    table = pd.DataFrame({"author's score": expected, "Concord's score": scores})
    note = f"The greatest difference is {np.abs(scores - expected).max():.2g}."
    return [Table.of("The author's examples", table, note)]


def _agree(sums: Floats, expected: Floats, link: Link, slack: float) -> Flags:
    return (LINKS[link](sums - slack) <= expected) & (expected <= LINKS[link](sums + slack))


def _likely_cause(sums: Floats, expected: Floats, slack: float) -> str:
    for link in LINKS:
        if _agree(sums, expected, link, slack).all():
            return f"They agree with `link: {link}`."
        if _agree(-sums, expected, link, slack).all():
            return "They agree if every sign is reversed: check which class the model predicts."
    return (
        "Check the intercept, the ids against their rows, and any centring: R's coxph subtracts "
        "the means, which `mean_column` gives. For rounded figures, raise `tolerance`."
    )


def example_params(planted: Cohort, folder: Path) -> dict[str, Any]:
    """Stand in for an author, so that the conformance checks have a model to import."""
    r = pd.Series(correlation(planted.x, planted.y.values), planted.features, name="coefficient")
    (r[r.abs().nlargest(20).index] / 4).to_csv(folder / "model.csv", index_label="term")
    declared = {"score": "chance of a good outcome", "higher": "better", "favourable": "high"}
    model = {"link": "logistic", "intercept": 0, "standardised": True}
    return {"coefficients": folder / "model.csv", **model, **declared}
