"""Decides whether two ids name one sample or subject.

Two ids are one sample if either rule holds:

1. They have the same key (`folded`): they differ only in case, Unicode form, repeated spaces, or
   a whole number's leading zeros. `p1` is `P1`, and `007` is `7`.
2. One omits punctuation or a tissue label that the other has, as panels of cell lines do.
   `HS 578T` is `Hs-578-T`. But `P1-11` is not `P11-1`, and the line `TT` is not the line `T.T`.

What a wrong answer would cost decides how the rules are used:

- `same_samples` uses both. It serves the checks for overlap between cohorts, where a missed match
  would flatter a model.
- `respellings` uses both only between panels of cell lines. It serves joins, where a false match
  would give a sample another's outcome.
- The ledger looks subjects up by the key alone. `near_misses` finds the ids that a person should
  look at before a trial enrols them as two subjects.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import accumulate
from typing import NamedTuple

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

CELLMINER_TISSUE = re.compile(r"(?:BR|CNS|CO|LE|ME|LC|OV|PR|RE):")
# Any other ending may mark a derived line, as in MCF7_TAMR.
_CCLE_TISSUE = (
    "ADRENAL_CORTEX|AUTONOMIC_GANGLIA|BILIARY_TRACT|BONE|BREAST|CENTRAL_NERVOUS_SYSTEM|CERVIX"
    "|ENDOMETRIUM|EYE|HAEMATOPOIETIC_AND_LYMPHOID_TISSUE|KIDNEY|LARGE_INTESTINE|LIVER|LUNG"
    "|OESOPHAGUS|OVARY|PANCREAS|PLACENTA|PLEURA|PROSTATE|SALIVARY_GLAND|SKIN|SMALL_INTESTINE"
    "|SOFT_TISSUE|STOMACH|TESTIS|THYROID|UPPER_AERODIGESTIVE_TRACT|URINARY_TRACT"
)
# R puts an X before a name that starts with a digit.
_NAME = re.compile(rf"(?:{CELLMINER_TISSUE.pattern}|X(?=\d))?(.*?)(?:_({_CCLE_TISSUE}))?$", re.S)
# A hyphen that joins nothing is a minus, as in p53-/-.
_PUNCTUATION = re.compile(r"[\s_./;:()]|-(?=[\w(])")
# Cell lines whose names no study would give to its patients.
_WELL_KNOWN_LINE = re.compile(
    r"MCF7|T47D|HELA|HEPG2|HCT116|HCT15|DU145|22RV1|SKOV3|SKBR3|IGROV1|PANC1|MIAPACA2|BXPC3|U87MG"
    r"|U2OS|JURKAT|MOLT4|THP1|RPMI\d{4}|(?:MDAMB|NCIH|OVCAR|SKMEL|UACC|KYSE|SUDHL|UMUC)\d+\w*"
)
FEWEST_WELL_KNOWN = 2
# Each is the name of two unrelated lines, such as TT (thyroid) and T.T (oesophagus).
_HOMONYMS = {"TT", "KMH2", "ML1", "MS1"}
# CCLE and GDSC run these lines' numbers together, as ZR751 for ZR-75-1.
_RUN_TOGETHER = re.compile(
    r"7860|2313287|CA922|CAL851|HEL9217|HEP3B217|HMC18|MV411|PANC\d{4}|RL952|SU8686|WM2664|ZR75\d+"
)


def folded_text(text: str) -> str:
    """Return text without differences of case, spacing, dashes and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(DASHES)
    return " ".join(text.split()).casefold()


def folded(identifier: str) -> str:
    """Return the key by which an id is looked up. Two ids with the same key are one.

    The look-up tables hold this key, so it is part of the store's format.
    """
    text = folded_text(identifier)
    # Spreadsheets drop a number's leading zeros, and data frames add a decimal point.
    if text[:1].isdigit() and (number := WHOLE_NUMBER.fullmatch(text)):
        text = number[1].lstrip("0") or "0"
    # Databases refuse some characters, such as NUL.
    return (text if text.isprintable() else ascii(text))[:LONGEST_ID]


class _Spelling(NamedTuple):
    """An id's `bare` text, without case, tissue or punctuation, and where punctuation stood."""

    bare: str
    breaks: set[int]
    tissue: str

    @classmethod
    def of(cls, identifier: str) -> "_Spelling":
        name, tissue = _NAME.findall(identifier.upper())[0]
        parts = [part for part in _PUNCTUATION.split(name) if part]
        return cls("".join(parts), set(accumulate(map(len, parts[:-1]))), tissue)

    def agrees(self, other: "_Spelling") -> bool:
        """Apply rule 2 to a spelling with the same bare text."""
        two_tissues = len({self.tissue, other.tissue} - {""}) > 1
        if two_tissues or self.bare in _HOMONYMS:
            return False
        fewer, more = sorted([self.breaks, other.breaks], key=len)
        joins_numbers = any(self.bare[at - 1 : at + 1].isdecimal() for at in more - fewer)
        return fewer <= more and (not joins_numbers or bool(_RUN_TOGETHER.fullmatch(self.bare)))


def same_samples(ours: Iterable[str], theirs: Iterable[str]) -> list[list[int]]:
    """Return, for each of our ids, the positions of their ids that name the same sample.

    Matches by key come before matches by spelling.
    """
    by_key: dict[str, list[int]] = {}
    by_bare_text: dict[str, list[tuple[int, _Spelling]]] = {}
    for position, identifier in enumerate(theirs):
        by_key.setdefault(folded(identifier), []).append(position)
        spelling = _Spelling.of(identifier)
        by_bare_text.setdefault(spelling.bare, []).append((position, spelling))
    found = []
    for identifier in ours:
        spelling = _Spelling.of(identifier)
        candidates = by_bare_text.get(spelling.bare, [])
        respelt = [position for position, other in candidates if spelling.agrees(other)]
        found.append(list(dict.fromkeys(by_key.get(folded(identifier), []) + respelt)))
    return found


def respellings(names: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Return the names that are another spelling of one wanted cell line, with that spelling.

    The result is empty unless the two sides share some well-known lines. A name that could be
    confused with another on its own side is left out.
    """
    ours, theirs = _unconfusable(names), _unconfusable(wanted)
    shared = ours.keys() & theirs.keys()
    if sum(bool(_WELL_KNOWN_LINE.fullmatch(bare)) for bare in shared) < FEWEST_WELL_KNOWN:
        return {}
    old, new = [ours[bare] for bare in sorted(ours)], list(theirs.values())
    exact = set(names) & set(wanted)
    matches = same_samples(old, new)
    claims = Counter(position for positions in matches for position in positions)
    pairs = {
        name: new[positions[0]]
        for name, positions in zip(old, matches, strict=True)
        if len(positions) == 1 and claims[positions[0]] == 1
    }
    return {name: other for name, other in pairs.items() if exact.isdisjoint([name, other])}


def _unconfusable(names: Collection[str]) -> dict[str, str]:
    """Return the names by their bare text, without those that share it."""
    bare = {name: _Spelling.of(name).bare for name in names}
    counts = Counter(bare.values())
    return {text: name for name, text in bare.items() if counts[text] == 1}


def plain_spaces(identifier: str) -> str:
    """Replace no-break and other typographic spaces with ordinary ones."""
    return "".join(" " if unicodedata.category(c) == "Zs" else c for c in identifier)


def near_misses(new: Iterable[str], known: Iterable[str]) -> list[tuple[str, str]]:
    """Pair each new id with a known or earlier new one of which it may be a misspelling.

    Such ids differ only in punctuation, spaces, leading zeros, or the letter O for a zero.
    Ids that are one under `folded` are not paired.
    """
    new = list(new)
    groups: dict[bytes, list[str]] = {_digits(identifier): [] for identifier in new}
    for identifier in [*known, *new]:
        group = groups.get(_digits(identifier))
        if group is not None:
            group.append(identifier)
    pairs = []
    for group in groups.values():
        first_with: dict[tuple[str, ...], str] = {}
        for identifier in group:
            for form in _loose_forms(identifier):
                earlier = first_with.setdefault(form, identifier)
                if folded(earlier) != folded(identifier):
                    pairs.append((identifier, earlier))
    wanted = set(new)
    return [pair for pair in dict.fromkeys(pairs) if pair[0] in wanted and _is_typo(*pair)]


def _digits(identifier: str) -> bytes:
    """Return the digits that no misspelling changes, which rule most ids out quickly."""
    text = identifier if identifier.isascii() else folded(identifier)
    return text.encode(errors="ignore").translate(None, NOT_ONE_TO_NINE)


def _parts(identifier: str) -> list[str]:
    text = LETTER_FOR_ZERO.sub(lambda found: "0" * len(found[0]), folded(identifier))
    return WORD_OR_NUMBER.findall(text)


def _loose_forms(identifier: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return an id's words and numbers without leading zeros, and all of them run together."""
    parts = _parts(identifier)
    return tuple(part.lstrip("0") for part in parts), ("".join(parts).lstrip("0"),)


def _is_typo(first: str, second: str) -> bool:
    """1-11 and 11-1 run together alike, but are two subjects at two sites."""
    one, other = _loose_forms(first)[0], _loose_forms(second)[0]
    return one == other or len(one) != len(other)


def is_control_name(identifier: str) -> bool:
    """Whether an id reads like a laboratory's control, such as NTC or blank."""
    text = folded(identifier).replace("h2o", "water")
    return bool(CONTROL_NAME.fullmatch("".join(WORD.findall(text))))


def pattern(identifier: str) -> str:
    """Return an id with # for each number, which ids of one series share."""
    return NUMBER.sub("#", folded(identifier))
