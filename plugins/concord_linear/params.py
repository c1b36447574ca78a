"""The parameters of the linear methods."""

from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from concord_contracts.params import InputFile, Params

Link: TypeAlias = Literal["identity", "logistic", "exponential"]


class RidgeParams(Params):
    penalty: float | None = Field(
        default=None, gt=0, description="scikit-learn's alpha. Default: chosen by leave-one-out"
    )


class ImportedParams(Params):
    coefficients: InputFile = Field(description="A table with a row for each term of the model")
    link: Link = Field(description="What turns the weighted sum into the score")
    score: str = Field(min_length=1, description="What the score is, such as 'hazard ratio'")
    higher: str = Field(min_length=1, description="What higher means, such as 'a greater risk'")
    favourable: Literal["high", "low"] = Field(description="Which end is good for the patient")
    examples: InputFile | None = Field(
        default=None, description="The author's samples: a column for each feature, and `score`"
    )
    tolerance: float = Field(
        default=0.01, gt=0, le=0.1, description="An example's greatest error, in SDs of the score"
    )
    intercept: float | None = Field(default=None, description="Where the table has no such row")
    standardised: bool = Field(
        default=False, description="The coefficients apply to z-scores, taken from the reference"
    )
    feature_column: str | None = Field(default=None, description="Default: `term`, else the first")
    coefficient_column: str | None = Field(
        default=None, description="Default: `coefficient`, `coef`, `estimate`, or the only other"
    )
    mean_column: str | None = Field(default=None, description="What the author subtracted first")
    sd_column: str | None = Field(default=None, description="What the author then divided by")

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.standardised and (self.mean_column or self.sd_column):
            raise ValueError("give `standardised`, or `mean_column` and `sd_column`, but not both")
        return self
