"""pandera schemas for expression, each outcome kind, and results.

Expression has frame-wide checks: a schema with a column per gene is 300 times slower.
"""

import numpy as np
import pandas as pd
import pandera.pandas as pa
from pandera.errors import SchemaError

from concord_contracts.cohort import OutcomeKind
from concord_contracts.errors import InputError, some
from concord_contracts.method import NO_CALL

RESULT_COLUMNS = ["sample", "score", "percentile", "call", "reason", "signature", "digest"]


def _finite(column: "pd.Series[float]") -> "pd.Series[bool]":
    return column.abs() != np.inf


def _no_infinity(frame: pd.DataFrame) -> bool:
    return not np.isinf(frame.to_numpy()).any()


EXPRESSION = pa.DataFrameSchema(
    name="expression",
    checks=[
        pa.Check(lambda f: f.size > 0, name="filled", ignore_na=False),
        pa.Check(lambda f: f.index.is_unique, name="samples", ignore_na=False),
        pa.Check(lambda f: f.columns.is_unique, name="features", ignore_na=False),
        pa.Check(_no_infinity, name="finite", ignore_na=False),
    ],
)

_FINITE = pa.Check(_finite, error="must be finite")
_BINARY = pa.Check.isin([0.0, 1.0], error="must be 0 or 1")
_TIME = pa.Check.ge(0.0, error="must not be negative")

OUTCOMES: dict[OutcomeKind, pa.DataFrameSchema] = {
    "activity": pa.DataFrameSchema({"activity": pa.Column(float, _FINITE, nullable=True)}),
    "response": pa.DataFrameSchema({"response": pa.Column(float, _BINARY, nullable=True)}),
    "survival": pa.DataFrameSchema(
        {
            "time": pa.Column(float, [_FINITE, _TIME], nullable=True),
            "event": pa.Column(float, _BINARY, nullable=True),
        }
    ),
}


def _scored_unless_no_call(frame: pd.DataFrame) -> bool:
    refused = frame["call"].to_numpy() == NO_CALL
    percentile = frame["percentile"].to_numpy()
    scored = np.isfinite(frame["score"].to_numpy()) & (percentile >= 0) & (percentile <= 1)
    return bool((scored != refused).all() and (frame["reason"].to_numpy()[refused] != "").all())


RESULTS = pa.DataFrameSchema(
    name="results",
    checks=[
        pa.Check(
            lambda f: list(f.columns[: len(RESULT_COLUMNS)]) == RESULT_COLUMNS,
            error="has the result columns",
            ignore_na=False,
        ),
        pa.Check(
            _scored_unless_no_call, error="has a score or a reasoned no-call", ignore_na=False
        ),
    ],
)


def check_expression(frame: pd.DataFrame, source: str) -> None:
    """Refuse a samples x features frame that breaks `EXPRESSION`, naming the offenders."""
    try:
        EXPRESSION.validate(frame, inplace=True)
    except SchemaError as error:
        raise _explain(error.check.name, frame, source) from None
    # pandera leaves an accessor that refers back to the frame, and would keep the matrix alive.
    vars(frame).pop("pandera", None)


def _explain(check: str, frame: pd.DataFrame, source: str) -> InputError:
    if check == "filled":
        return InputError(f"{source} holds no values.", "Give at least one sample and feature.")
    if check == "finite":
        return InputError(f"{source} has infinite values.", "Correct them or leave them blank.")
    ids = frame.index if check == "samples" else frame.columns
    return InputError(
        f"{source} repeats {check}: {some(ids[ids.duplicated()].unique())}.",
        "Give each its own id, or remove the repeats.",
    )


def check_outcome(kind: OutcomeKind, frame: pd.DataFrame, columns: dict[str, str]) -> None:
    """Refuse outcomes that break their schema. `columns` gives the user's name for each."""
    try:
        OUTCOMES[kind].validate(frame, inplace=True)
    except SchemaError as error:
        cases = error.failure_cases
        offenders = some(
            f"{sample} has {value:g}"
            for sample, value in zip(cases["index"], cases["failure_case"], strict=True)
        )
        role = error.schema.name
        raise InputError(
            f"The {role} column '{columns[role]}' {error.check.error}, but {offenders}.",
            "Correct those values, or name another column.",
        ) from None
