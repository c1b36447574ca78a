"""Top-scoring pairs. Only two genes' order within a sample matters, so it takes raw values."""

import numpy as np
from pydantic import Field

from concord_contracts import (
    Cohort,
    Cohorts,
    Fit,
    FitError,
    Floats,
    Meaning,
    Params,
    Positions,
    Spec,
    State,
    Thresholds,
)


class PairParams(Params):
    pairs: int = Field(default=9, ge=1, description="Number of disjoint pairs that vote")
    candidates: int = Field(default=200, ge=2, le=2000, description="Best genes by t-test to pair")


class TopScoringPairs:
    """A pair (a, b) scores P(a > b | sensitive) - P(a > b | resistant), and votes when a > b."""

    spec = Spec(
        name="top-scoring-pairs",
        summary="A vote of gene pairs whose order differs between the classes",
        meaning=Meaning(text="share of pairs that vote sensitive", higher="more sensitive"),
        params=PairParams,
        training=("activity", "response"),
        input="raw",
    )

    def fit(self, cohorts: Cohorts, params: PairParams, seed: int) -> Fit:
        from concord_stats.markers import classes, welch

        training = cohorts.training[0].select(cohorts.shared())
        sensitive, resistant = (training.x[rows] for rows in classes(training.y))
        t = welch(sensitive, resistant).statistic
        genes = np.argsort(-np.abs(t), kind="stable")[: params.candidates]
        gain = _share_above(sensitive[:, genes]) - _share_above(resistant[:, genes])
        weights: dict[str, float] = {}
        while len(weights) < 2 * params.pairs and gain.max() > 0:
            a, b = np.unravel_index(gain.argmax(), gain.shape)
            weights[training.features[genes[a]]] = gain[a, b]
            weights[training.features[genes[b]]] = -gain[a, b]
            gain[[a, b]] = gain[:, [a, b]] = 0
        return Fit(
            state={"pairs": np.arange(len(weights)).reshape(-1, 2).tolist()},
            features=list(weights),
            weights=weights,
            thresholds=Thresholds(cuts=[0.5], calls=["resistant", "sensitive"]),
        )

    def score(self, state: State, x: Floats) -> Floats:
        a, b = np.array(state["pairs"]).T
        # Counting is exact, so it needs no ordered sum.
        votes: Floats = (x[:, a] > x[:, b]).sum(axis=1) / len(a)
        return votes

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        moved = {old: new for new, old in enumerate(kept.tolist())}
        pairs = [[moved[a], moved[b]] for a, b in state["pairs"] if a in moved and b in moved]
        if not pairs:
            raise FitError("The new source has no whole pair.", "Use one with more of the genes.")
        return {"pairs": pairs}


def _share_above(x: Floats) -> Floats:
    share: Floats = np.sum([sample[:, None] > sample for sample in x], axis=0) / len(x)
    return share
