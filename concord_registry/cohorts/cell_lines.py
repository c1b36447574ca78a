"""Matches cell lines' names, which every panel spells in its own way."""

import re
from collections import Counter
from collections.abc import Collection

CELLMINER_TISSUE = re.compile(r"(?:BR|CNS|CO|LE|ME|LC|OV|PR|RE):")
# Any other ending may mark a derived line, as in MCF7_TAMR.
_CCLE_TISSUE = (
    "ADRENAL_CORTEX|AUTONOMIC_GANGLIA|BILIARY_TRACT|BONE|BREAST|CENTRAL_NERVOUS_SYSTEM|CERVIX"
    "|ENDOMETRIUM|EYE|HAEMATOPOIETIC_AND_LYMPHOID_TISSUE|KIDNEY|LARGE_INTESTINE|LIVER|LUNG"
    "|OESOPHAGUS|OVARY|PANCREAS|PLACENTA|PLEURA|PROSTATE|SALIVARY_GLAND|SKIN|SMALL_INTESTINE"
    "|SOFT_TISSUE|STOMACH|TESTIS|THYROID|UPPER_AERODIGESTIVE_TRACT|URINARY_TRACT"
)
# R puts an X before a name that starts with a digit.
_DECORATION = re.compile(rf"^{CELLMINER_TISSUE.pattern}|^X(?=\d)|_(?:{_CCLE_TISSUE})$|[-\s_./;:()]")
# No study would number its patients so.
_WELL_KNOWN = re.compile(
    r"MCF7|T47D|HELA|HEPG2|HCT116|HCT15|DU145|22RV1|SKOV3|SKBR3|IGROV1|PANC1|MIAPACA2|BXPC3|U87MG"
    r"|U2OS|JURKAT|MOLT4|THP1|RPMI\d{4}|(?:MDAMB|NCIH|OVCAR|SKMEL|UACC|KYSE|SUDHL|UMUC)\d+\w*"
)
FEWEST_KNOWN = 2


def respellings(names: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Give the names that are another spelling of one wanted line, each with that spelling.

    Patients are never matched so: P1-11 and P11-1 are two people.
    """
    ours, theirs = _by_bare_name(names), _by_bare_name(wanted)
    shared = ours.keys() & theirs.keys()
    if sum(_WELL_KNOWN.fullmatch(bare) is not None for bare in shared) < FEWEST_KNOWN:
        return {}
    return {ours[bare]: theirs[bare] for bare in sorted(shared) if ours[bare] != theirs[bare]}


def _by_bare_name(names: Collection[str]) -> dict[str, str]:
    """Leave out names that become alike, such as the distinct lines KM-H2 and KMH-2."""
    bare = {name: _DECORATION.sub("", name.upper()) for name in names}
    counts = Counter(bare.values())
    return {short: name for name, short in bare.items() if counts[short] == 1}
