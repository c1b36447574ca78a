"""The rules for subjects' and samples' ids: when two are one, and when one looks like a slip."""

import re
import unicodedata
from collections.abc import Iterable

LONGEST_ID = 200
DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
WHOLE_NUMBER = re.compile(r"([0-9]+)(\.0+)?")
WORD_OR_NUMBER = re.compile(r"[^\W\d_]+|\d+")
WORD = re.compile(r"[^\W\d_]+")
NUMBER = re.compile(r"\d+")
LETTER_FOR_ZERO = re.compile(r"(?<=[\W\d_])o+(?=\d)")
NOT_ONE_TO_NINE = bytes(set(range(256)) - set(b"123456789"))
CONTROL_WORDS = (
    "ntc|blank|water|empty|buffer|controls?|ctrl|ctl|neg|negative|pos|positive|nrt|nort|"
    "notemplate|calibrator|standard|std|reference|ref|uhrr?|qc|mock|pool"
)
# Matched against an id's letters alone, as in NegCtrl-2, CONTROL-HIGH or Plate1_NTC_A01.
CONTROL_NAME = re.compile(f"(plate|run|high|low)?({CONTROL_WORDS})+(high|low|rna|[a-h])?")


def folded(identifier: str) -> str:
    """Give the form in which ids are compared: two ids with the same form are one.

    The look-up tables hold this form, so it is part of the store's format.
    """
    text = unicodedata.normalize("NFKC", identifier)
    text = " ".join((text if text.isascii() else text.translate(DASHES)).split()).casefold()
    # Spreadsheets drop a number's leading zeros, and data frames add a decimal point.
    if text[:1].isdigit() and (number := WHOLE_NUMBER.fullmatch(text)):
        text = number[1].lstrip("0") or "0"
    # Databases refuse some characters, such as NUL.
    return (text if text.isprintable() else ascii(text))[:LONGEST_ID]


def plain_spaces(identifier: str) -> str:
    """Replace no-break and other typographic spaces with ordinary ones."""
    return "".join(" " if unicodedata.category(c) == "Zs" else c for c in identifier)


def near_misses(new: Iterable[str], known: Iterable[str]) -> list[tuple[str, str]]:
    """Pair each new id with a known or earlier new one of which it may be a misspelling.

    Such ids differ only in punctuation, spaces, leading zeros, or the letter O for a zero.
    Ids that are one under `folded` are not paired.
    """
    new = list(new)
    by_digits: dict[bytes, list[str]] = {_digits(identifier): [] for identifier in new}
    for identifier in known:
        if (digits := _digits(identifier)) in by_digits:
            by_digits[digits].append(identifier)
    found = []
    for identifier in new:
        by_digits[_digits(identifier)].append(identifier)
    for group in by_digits.values():
        first: dict[tuple[str, ...], str] = {}
        for identifier in group:
            for spelling in _spellings(identifier):
                if folded(other := first.setdefault(spelling, identifier)) != folded(identifier):
                    found.append((identifier, other))
    wanted = set(new)
    return [pair for pair in dict.fromkeys(found) if pair[0] in wanted and _is_slip(*pair)]


def _digits(identifier: str) -> bytes:
    """Give the digits that no misspelling changes, which rule most ids out quickly."""
    text = identifier if identifier.isascii() else folded(identifier)
    return text.encode(errors="ignore").translate(None, NOT_ONE_TO_NINE)


def _parts(identifier: str) -> list[str]:
    text = LETTER_FOR_ZERO.sub(lambda found: "0" * len(found[0]), folded(identifier))
    return WORD_OR_NUMBER.findall(text)


def _spellings(identifier: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Give an id's words and numbers without leading zeros, and all of them run together."""
    parts = _parts(identifier)
    return tuple(part.lstrip("0") for part in parts), ("".join(parts).lstrip("0"),)


def _is_slip(first: str, second: str) -> bool:
    """1-11 and 11-1 run together alike, but are two subjects at two sites."""
    one, other = _spellings(first)[0], _spellings(second)[0]
    return one == other or len(one) != len(other)


def is_control_name(identifier: str) -> bool:
    """Whether an id reads like a laboratory's control, such as NTC or blank."""
    text = folded(identifier).replace("h2o", "water")
    return bool(CONTROL_NAME.fullmatch("".join(WORD.findall(text))))


def pattern(identifier: str) -> str:
    """Give an id with # for each number, which ids of one series share."""
    return NUMBER.sub("#", folded(identifier))
