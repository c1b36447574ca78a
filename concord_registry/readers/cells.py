"""Tells whether a cell is blank, a word or a number, and converts numbers in any locale."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from concord_contracts.cohort import Floats
from concord_contracts.errors import InputError, some

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "nan", "null", "<na>", "nat", "\\n", "---"}
    | {"[not available]", "[not applicable]", "[not evaluated]", "[unknown]"}
)
# Among words these may be categories, such as an ER status of "-" or a therapy of "none".
NO_NUMBER = MISSING | {"-", "--", "\u2013", "\u2014", ".", "?"}
NO_NUMBER |= {"none", "missing", "unknown", "-nan"}

_SPACE = "[ '\u00a0\u202f\u2019]"
_DIGITS = rf"\d(?:[\d.,]|{_SPACE}\d{{3}})*+|[.,]\d+"
_NUMBER = re.compile(rf"\s*[-+\u2212]?(?:(?:{_DIGITS})(?:e[-+]?\d+)?|inf(?:inity)?)\s*", re.I)
_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_PLAINLY_GROUPED = {
    r"^[-+]?\d{1,3}(,\d{3})+\.\d+$": ",",
    r"^[-+]?\d{1,3}(\.\d{3})+,\d+$": r"\.",
    rf"^[-+]?\d{{1,3}}({_SPACE}\d{{3}})+([.,]\d+)?$": _SPACE,
}
_MARKS = {",": "comma", ".": "point"}


def is_number(cell: str) -> bool:
    """Whether it looks like one, in any locale. `Numbers` decides what it is worth."""
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether it is neither a number nor a mark for a missing one."""
    return cell.strip().lower() not in NO_NUMBER and not is_number(cell)


def text_of(value: object) -> str:
    """Write a typed cell as a user would have, so that the id 7157.0 is 7157."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating):
        number = float(value)
        return "" if number != number else repr(number).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode().strip()
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


class Numbers:
    """Converts one table's cells, correctly rounded, with a decimal point or a decimal comma.

    A cell's value never depends on the others. They decide only whether the table is refused,
    because the mark in "1,234" might be grouping thousands.
    """

    def __init__(self, name: str, separator: str = "") -> None:
        self._name, self._separator = name, separator
        # Where each mark was first seen, and the marks that some cell proves to be decimal.
        self._first: dict[str, str] = {}
        self._decimal: set[str] = set()
        # Whether any cell is a whole number, which makes a mark between thousands likelier.
        self._whole = False

    def convert(self, cells: Sequence[str] | pa.Array, place: Callable[[int], str]) -> Floats:
        """Return the numbers, NaN where blank. `place` says where a cell is, for a refusal."""
        text = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.large_string())
        try:
            numbers = text.cast(pa.float64())
        except pa.ArrowInvalid:
            text = pc.utf8_trim_whitespace(text)
            blank = pc.is_in(pc.utf8_lower(text), pa.array(NO_NUMBER, pa.large_string()))
            text, numbers = self._convert_local(pc.if_else(blank, None, text), place)
        self._note_marks(text, place)
        values: Floats = numbers.to_numpy(zero_copy_only=False)
        return values

    def finish(self) -> None:
        """Refuse a table whose marks leave room for doubt."""
        remedy = "Save the numbers with one decimal mark, and no separator between thousands."
        if len(self._first) > 1:
            raise InputError(
                f"{self._name} mixes commas and points in its numbers: "
                f"{' and '.join(self._first.values())}.",
                remedy,
            )
        semicolons = self._separator == ";"
        doubtful = {",": self._whole or not semicolons, ".": self._whole and semicolons}
        for mark, where in self._first.items():
            if doubtful[mark] and mark not in self._decimal:
                raise InputError(
                    f"In {self._name}, the {_MARKS[mark]} in {where} could mark decimals or "
                    "thousands.",
                    "Save the numbers with a decimal point, no separator between thousands, and "
                    "commas or tabs between cells.",
                )

    def _convert_local(
        self, text: pa.Array, place: Callable[[int], str]
    ) -> tuple[pa.Array, pa.Array]:
        """Return the cells without any clear thousands separators, and their numbers."""
        with suppress(pa.ArrowInvalid):
            return text, text.cast(pa.float64())
        for pattern, mark in _PLAINLY_GROUPED.items():
            if pc.any(grouped := pc.match_substring_regex(text, pattern)).as_py():
                text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
        plain = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
        if (first := pc.index(pc.match_substring_regex(plain, _PLAIN), False).as_py()) >= 0:
            raise InputError(
                f"{self._name} has '{some([text[first]])}' where a number belongs: {place(first)}.",
                "Give a plain number there, or leave the cell blank.",
            )
        return text, plain.cast(pa.float64())

    def _note_marks(self, text: pa.Array, place: Callable[[int], str]) -> None:
        # Searching the bytes of all cells at once is far faster than searching each.
        content = text.buffers()[2].to_pybytes() if len(text) else b""
        for mark in _MARKS:
            if mark in self._decimal or mark.encode() not in content:
                continue
            marked = pc.match_substring(text, mark)
            if (first := pc.index(marked, True).as_py()) >= 0:
                self._first.setdefault(mark, f"'{some([text[first]])}' ({place(first)})")
                if not pc.all(pc.match_substring_regex(text.filter(marked), _GROUPED)).as_py():
                    self._decimal.add(mark)
        if not self._decimal and not self._whole:
            self._whole = bool(pc.any(pc.match_substring_regex(text, r"^[-+]?\d+$")).as_py())
