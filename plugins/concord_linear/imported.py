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
from concord_contracts.method import Fit, Meaning, Spec, State, Youden
from concord_linear.author_checks import UNCHECKED, Examples, check_scale, load_examples
from concord_linear.author_files import (
    ImportedParams,
    Link,
    read_model,
)
from concord_linear.terms import match_reference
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


class ImportedLinear:
    """A model from a table of coefficients. Its state also holds the reference's means and SDs."""

    spec = Spec(
        name="imported-linear",
        summary="Locks a linear, logistic or Cox model from its table of coefficients",
        meaning=Meaning(text="the score that the study declares", higher="what it declares"),
        params=ImportedParams,
        input="raw",
        variables=True,
    )

    def fit(self, cohorts: Cohorts, params: ImportedParams, seed: int) -> Fit:
        return _fit(cohorts.reference, params)

    def score(self, state: State, x: Floats) -> Floats:
        return LINKS[state["link"]](Linear().score(state, x))

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        """Rescale the model for a bridge's new reference.

        Each kept feature has the same weight per SD as before, and the new reference's average
        sample gets the same score as the old one's.
        """
        old = {key: np.asarray(state[key]) for key in ("weights", "mean", "sd")}
        genes, variables = np.split(old["weights"], [len(old["mean"])])
        mean, sd = moments(reference.x)
        weights = (genes * old["sd"])[kept] / sd
        intercept = state["intercept"] + genes @ old["mean"] - weights @ mean
        weights = np.concatenate([weights, variables])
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
    terms = match_reference(model.terms, reference)
    features, genes = terms.features, terms.is_gene
    reference = reference.select(features)
    x, (mean, sd) = reference.inputs, moments(reference.x)
    centre, spread = model.mean.copy(), model.sd.copy()
    if params.standardised:
        centre[genes], spread[genes] = mean, sd
    # Fold any standardisation into the weights, so that the state applies to raw values.
    term_weights = model.coefficients / spread
    # A clinical variable's baseline level has no term, so its weight stays zero.
    weights = np.zeros(x.shape[1])
    weights[terms.columns] = term_weights
    state = linear_state(weights, model.intercept - float(term_weights @ centre))
    state |= {"link": params.link, "mean": mean.tolist(), "sd": sd.tolist()}
    if params.mean_column:
        check_scale(model.mean[None, genes], mean, sd, f"The means in '{params.mean_column}'")
    examples = load_examples(params, terms, x)
    checked = [_check_examples(examples, state, x, params)] if examples else []
    return Fit(
        state=state,
        features=features,
        weights=dict(zip(features, (term_weights[genes] * sd).tolist(), strict=True)),
        thresholds=Youden(calls=("low", "high")),
        cautions=[] if checked else [UNCHECKED],
        diagnostics=checked,
        meaning=params.meaning(UNITS[params.link]),
    )


@np.errstate(all="ignore")
def _check_examples(examples: Examples, state: State, x: Floats, params: ImportedParams) -> Table:
    sums = Linear().score(state, examples.values)
    # The tolerance applies to the weighted sum. After a link, it would be too loose in one tail and
    # too strict in the other.
    tolerance = params.tolerance * Linear().score(state, x).std(ddof=1)
    return examples.check(
        LINKS[params.link](sums),
        _agree(sums, examples.scores, params.link, tolerance),
        lambda: _likely_cause(sums, examples.scores, tolerance),
    )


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
