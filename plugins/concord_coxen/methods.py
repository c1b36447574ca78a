"""The two COXEN methods. Their fitting code needs SciPy, so it is imported only by `fit`."""

from concord_contracts.cohort import Cohort, Cohorts, Floats, Positions
from concord_contracts.method import Fit, Meaning, Spec, State
from concord_coxen.model import LdaParams, PcrParams, probability, rescaled
from concord_stats.linear import Linear


class CoxenPcr(Linear):
    """Principal component regression on the markers whose co-expression carries over."""

    spec = Spec(
        name="coxen-pcr",
        summary="Principal component regression on cell-line markers that stay co-expressed",
        meaning=Meaning(text="predicted drug activity", higher="more sensitive"),
        params=PcrParams,
        training=("activity", "response"),
        panels=True,
        concordance=True,
    )

    def fit(self, cohorts: Cohorts, params: PcrParams, seed: int) -> Fit:
        from concord_coxen.pcr import fit

        return fit(cohorts, params, seed)


class CoxenLda:
    """Shrinkage LDA between sensitive and resistant lines, on the concordant markers."""

    spec = Spec(
        name="coxen-lda",
        summary="Discriminant analysis of sensitive against resistant lines, on concordant markers",
        meaning=Meaning(
            text="uncalibrated probability of sensitivity",
            higher="more sensitive",
            unit="probability",
        ),
        params=LdaParams,
        training=("activity", "response"),
        panels=True,
        concordance=True,
    )

    def fit(self, cohorts: Cohorts, params: LdaParams, seed: int) -> Fit:
        from concord_coxen.lda import fit

        return fit(cohorts, params, seed)

    def score(self, state: State, x: Floats) -> Floats:
        return probability(state, x)

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        """Keep the markers at the positions `kept`, and rescale on the new reference."""
        reduced = state | {key: [state[key][i] for i in kept] for key in ("weights", "midpoint")}
        return reduced if state["spread"] is None else rescaled(reduced, reference.x)
