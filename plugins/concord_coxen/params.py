"""The parameters of the COXEN methods."""

from typing import Annotated, Literal

from pydantic import Field

from concord_contracts.params import Params

Test = Annotated[
    Literal["pearson", "spearman", "t"],
    Field(description="How features are ranked against the activity"),
]


class MarkerParams(Params):
    test: Test = "pearson"
    extremes: float = Field(
        default=0.25, gt=0, le=0.5, description="Share of lines in each extreme of an activity"
    )
    top: int = Field(default=200, ge=4, le=5000, description="Number of markers kept")
    fdr: float | None = Field(
        default=None, gt=0, lt=1, description="Keep the markers under this FDR instead of `top`"
    )
    coxen_fdr: float = Field(
        default=0.2, gt=0, le=1, description="A marker's co-expression must pass this FDR"
    )
    coxen_percentile: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="Require this quantile of the null, such as 0.98, instead of `coxen_fdr`",
    )
    relabellings: int = Field(
        default=1000, ge=10, le=10_000, description="Gene relabellings in the null"
    )


class PcrParams(MarkerParams):
    max_components: int = Field(default=5, ge=1, description="Most principal components tried")
    window: int = Field(
        default=11, ge=1, description="Consecutive model sizes over which performance is averaged"
    )
    folds: int = Field(default=10, ge=2, description="Folds, where there is no tuning cohort")


class LdaParams(MarkerParams):
    test: Test = "t"
    max_markers: int = Field(default=95, ge=1, description="Most concordant markers in the model")
    shrinkage: float | None = Field(
        default=None, gt=0, le=1, description="Shrinkage of the covariance; by default Ledoit-Wolf"
    )
    rescale: bool = Field(
        default=True, description="Scale the log-odds to SD 1 on the reference, so none saturates"
    )
    folds: int = Field(
        default=10, ge=2, description="Folds, where a training response chooses the threshold"
    )
