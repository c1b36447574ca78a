"""What a validation is asked to do."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from concord_registry.cohorts.description import CohortDescription, OutcomeColumns, Tables


class Request(CohortDescription):
    clinical: Tables
    outcome: OutcomeColumns
    arm: str | None = None
    landmarks: list[PositiveFloat] = Field(default=[], max_length=12)
    leaked: Literal["refuse", "exclude", "apparent"] = "refuse"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.landmarks and self.outcome.kind != "survival":
            raise ValueError("`landmarks` are for `time` and `event`")
        if both := set(self.outcome.by_role.values()) & {*self.covariates, self.arm}:
            raise ValueError(f"'{both.pop()}' is the outcome, so it cannot be a covariate or arm")
        return self
