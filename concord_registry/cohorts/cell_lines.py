"""Matches cell lines' names, which every panel spells in its own way."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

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
# No study would number its patients so.
_WELL_KNOWN = re.compile(
    r"MCF7|T47D|HELA|HEPG2|HCT116|HCT15|DU145|22RV1|SKOV3|SKBR3|IGROV1|PANC1|MIAPACA2|BXPC3|U87MG"
    r"|U2OS|JURKAT|MOLT4|THP1|RPMI\d{4}|(?:MDAMB|NCIH|OVCAR|SKMEL|UACC|KYSE|SUDHL|UMUC)\d+\w*"
)
FEWEST_KNOWN = 2
# Each is the name of two unrelated lines, such as TT (thyroid) and T.T (oesophagus).
_HOMONYMS = {"TT", "KMH2", "ML1", "MS1"}
# CCLE and GDSC run these lines' numbers together, as ZR751 for ZR-75-1.
_RUN_TOGETHER = re.compile(
    r"7860|2313287|CA922|CAL851|HEL9217|HEP3B217|HMC18|MV411|PANC\d{4}|RL952|SU8686|WM2664|ZR75\d+"
)


class _Spelling(NamedTuple):
    """`bare` is the name without case, tissue or punctuation, which stood at its `breaks`."""

    name: str
    bare: str
    breaks: set[int]
    tissue: str

    @classmethod
    def of(cls, name: str) -> "_Spelling":
        line, tissue = _NAME.findall(name.upper())[0]
        parts = [part for part in _PUNCTUATION.split(line) if part]
        return cls(name, "".join(parts), set(accumulate(map(len, parts[:-1]))), tissue)

    def agrees(self, other: "_Spelling") -> bool:
        """One may drop punctuation that the other has, unless that makes two numbers one."""
        if self.bare in _HOMONYMS or len({self.tissue, other.tissue} - {""}) > 1:
            return False
        fewer, more = sorted([self.breaks, other.breaks], key=len)
        merged = any(self.bare[at - 1 : at + 1].isdecimal() for at in more - fewer)
        return fewer <= more and (not merged or bool(_RUN_TOGETHER.fullmatch(self.bare)))


def respellings(names: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Give the names that are another spelling of one wanted line, each with that spelling.

    Nothing is matched so unless both sides have some well-known lines.
    """
    ours, theirs = _by_bare_name(names), _by_bare_name(wanted)
    shared = ours.keys() & theirs.keys()
    if sum(_WELL_KNOWN.fullmatch(bare) is not None for bare in shared) < FEWEST_KNOWN:
        return {}
    pairs = ((ours[bare], theirs[bare]) for bare in sorted(shared))
    return {old.name: new.name for old, new in pairs if old != new and old.agrees(new)}


def _by_bare_name(names: Collection[str]) -> dict[str, _Spelling]:
    """Leave out names that become alike."""
    spellings = list(map(_Spelling.of, set(names)))
    counts = Counter(spelling.bare for spelling in spellings)
    return {spelling.bare: spelling for spelling in spellings if counts[spelling.bare] == 1}
