"""The base of every model that is stored or read as plain data."""

from pydantic import BaseModel, ConfigDict


class Data(BaseModel):
    """Immutable, finite, and strict about unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
