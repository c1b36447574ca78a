"""The COXEN methods as the host sees them. Fitting is imported only when it is needed."""

from concord_contracts.cohort import Cohorts
from concord_contracts.method import Fit, Meaning, Spec
from concord_coxen.params import PcrParams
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
