"""The parameters of `endorse`, and how its fitted state scores a sample.

The state holds ssGSEA's `exponent`, the gene `sets`, and `centre`, which is the reference's mean
log hazard. Each set has a `name`, the positions of its `genes` among the features, and a Cox
`coefficient`.
"""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from concord_contracts.cohort import Floats
from concord_contracts.method import State
from concord_contracts.params import InputFile, Params
from concord_stats.sums import ordered_dot

EXPONENT = 0.25


class EndorseParams(Params):
    repeats: int = Field(default=50, ge=1, le=1000, description="Repeats of the cross-validation")
    folds: int = Field(default=10, ge=2, le=100, description="Folds in each repeat")
    inner_folds: int = Field(
        default=10, ge=3, le=100, description="Folds that choose each fit's penalty"
    )
    penalty: Literal["minimum", "one-standard-error"] = Field(
        default="minimum",
        description="The penalty of least deviance, or the paper's `one-standard-error` rule",
    )
    correlation: float = Field(
        default=0.75,
        gt=0,
        le=1,
        description="Add the genes correlated above this with a selected one; 1 adds none",
    )
    consensus: float = Field(
        default=0.5, ge=0, lt=1, description="Keep what is chosen in over this share of the fits"
    )
    exponent: float = Field(default=EXPONENT, ge=0, le=2, description="ssGSEA's weight on ranks")
    genes: list[str] | None = Field(
        default=None, min_length=1, description="Use this gene set instead of searching for one"
    )
    min_coverage: float = Field(
        default=0.8, gt=0, le=1, description="Share of `genes` that the cohorts must have"
    )
    gene_sets: InputFile | None = Field(
        default=None, description="A GMT file: select among its sets' scores instead of genes"
    )
    min_set_size: int = Field(
        default=5, ge=1, description="Leave out `gene_sets` with fewer measured genes"
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.genes is not None and self.gene_sets is not None:
            raise ValueError("give `genes` or `gene_sets`, not both")
        return self


def log_hazard(state: State, x: Floats) -> Floats:
    """Return each standardised sample's log hazard, before it is centred on the reference."""
    # Imported here so that listing the methods does not wait for numba to load.
    from concord_endorse.ssgsea import enrichment

    scores = enrichment(x, [np.array(s["genes"]) for s in state["sets"]], state["exponent"])
    return ordered_dot(scores, np.array([s["coefficient"] for s in state["sets"]]))


def centred(state: State, reference: Floats) -> State:
    """Return the state with `centre` set, so that the reference's mean has a hazard ratio of 1."""
    return state | {"centre": float(log_hazard(state, reference).mean())}
