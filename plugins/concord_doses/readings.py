"""A table of text to readings: sample, drug, unit, replicate, dose and response."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from concord_contracts.errors import InputError, some, suggest
from concord_contracts.progress import log

CURVE = ["drug", "sample"]


class Columns(NamedTuple):
    sample: str = "sample"
    drug: str = "drug"
    dose: str = "dose"
    response: str = "response"
    replicate: str = "replicate"

    @property
    def stated(self) -> dict[str, str]:
        return {role: name for role, name in self._asdict().items() if name != role}


CCLE = Columns("CCLE Cell Line Name", "Compound", "Doses (uM)", "Activity Data (median)")


def parse(table: pd.DataFrame, columns: Columns, unit: str, drugs: str) -> pd.DataFrame:
    table = table.dropna(how="all").reset_index(drop=True)
    if set(CCLE[:4]) <= set(table.columns):
        table, columns = _unpack_ccle(table), CCLE._replace(**columns.stated)
    readings = _by_role(table, columns)
    readings["unit"] = _units(table, unit)
    for role in CURVE:
        _check_spelling(readings[role], role)
    if wanted := named(drugs, readings["drug"].dropna(), "drug"):
        readings = readings[readings["drug"].isin(wanted)]
    readings = _measured(readings)
    readings = readings.assign(
        dose=_numbers(readings, "dose"), response=_numbers(readings, "response")
    )
    if (negative := readings[readings["dose"] < 0]).size:
        raise InputError(f"A dose is negative: {where(negative)}.", "Give doses, not their logs.")
    units = readings.loc[readings["dose"] > 0].groupby("drug")["unit"].unique()
    if (mixed := units[units.map(len) > 1]).size:
        raise InputError(
            f"The doses of {mixed.index[0]} have several units: {some(map(repr, mixed.iloc[0]))}.",
            "Convert each drug's doses to one unit.",
        )
    # The order of the rows then cannot move a result.
    return readings.sort_values([*CURVE, "dose", "response"], ignore_index=True)


def named(names: str, known: "pd.Series[str]", noun: str) -> list[str]:
    """Split a list of names, each of which must be known. One name may itself hold a comma."""
    choices = set(known.unique())
    wanted = [names] if names in choices else [n.strip() for n in names.split(",") if n.strip()]
    for name in wanted:
        if name not in choices:
            raise InputError(
                f"The readings have no {noun} '{name}'.", suggest(name, sorted(choices))
            )
    return wanted


def where(readings: pd.DataFrame) -> str:
    """Name the curves of some readings."""
    curves = readings[CURVE].drop_duplicates().fillna("(blank)")
    return some((curves["sample"] + " with " + curves["drug"]).tolist(), 3)


def _unpack_ccle(table: pd.DataFrame) -> pd.DataFrame:
    """CCLE's drug file has a row per curve, with its doses and responses as lists."""
    lists = table.assign(**{name: table[name].str.split(",") for name in CCLE[2:4]})
    try:
        return lists.explode([CCLE.dose, CCLE.response], ignore_index=True).assign(unit="uM")
    except ValueError:
        raise InputError(
            "A row of this CCLE file has unequal numbers of doses and responses.",
            "Use the file as it was published.",
        ) from None


def _matching(table: pd.DataFrame, name: str) -> str | None:
    alike = [column for column in table.columns if column.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def _by_role(table: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    if "replicate" not in columns.stated and _matching(table, "replicate") is None:
        table = table.assign(replicate="")
    names = columns._asdict()
    found = {role: _matching(table, name) for role, name in names.items()}
    if absent := [role for role in found if found[role] is None]:
        raise InputError(
            f"The readings have no column {' or '.join(repr(names[role]) for role in absent)}; "
            f"they have {some(table.columns, 12)}.",
            f"Say which is meant with {' and '.join(f'--{role}-column' for role in absent)}.",
        )
    return table[list(found.values())].set_axis(list(found), axis=1)


def _check_spelling(names: "pd.Series[str]", role: str) -> None:
    """A slip of case would split one curve into two."""
    distinct = names.dropna().drop_duplicates().astype(str)
    folded = distinct.str.normalize("NFKC").str.casefold().str.removesuffix(".")
    if (alike := distinct[folded.duplicated(keep=False)]).size:
        raise InputError(
            f"These {role}s differ only in spelling: {some(sorted(alike, key=str.casefold))}.",
            f"Write each {role} in one way, or give them names that differ more.",
        )


def _units(table: pd.DataFrame, unit: str) -> "pd.Series[str]":
    if (found := _matching(table, "unit")) is None:
        return pd.Series(unit, index=table.index)
    units = table[found].fillna(unit)
    if unit and (units != unit).any():
        raise InputError(
            f"The file's doses are in {some(units.unique())}, not all in {unit}.",
            "Leave out --unit; it names the unit and converts nothing.",
        )
    return units


def _measured(readings: pd.DataFrame) -> pd.DataFrame:
    blank = readings["response"].isna()
    if blank.all():
        raise InputError("There are no readings.", "Give a row for each dose of each sample.")
    if blank.any():
        log.warning(f"Left out {blank.sum():,} blank response(s): {where(readings[blank])}.")
    readings = readings[~blank]
    for role in ("sample", "drug", "dose"):
        if (lacking := readings[readings[role].isna()]).size:
            raise InputError(
                f"{len(lacking):,} reading(s) have no {role}: {where(lacking)}.",
                "Fill it in on every row.",
            )
    return readings.fillna({"replicate": ""})


def _numbers(readings: pd.DataFrame, role: str) -> "pd.Series[float]":
    numbers = pd.to_numeric(readings[role], errors="coerce").astype(float)
    if (bad := readings[~(np.abs(numbers) < 1e100)]).size:
        raise InputError(
            f"A {role} is not a number: {some(bad[role].unique(), 3)}, at {where(bad)}.",
            "Give plain numbers with a decimal point, and no unit or % sign.",
        )
    return numbers
