"""What ids look like: their kind, and genes that a spreadsheet turned into dates."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta

_KINDS = {
    "Ensembl genes": r"(?i)ENS[A-Z]*G\d{6,}\S*",
    "Ensembl transcripts": r"(?i)ENS[A-Z]*T\d{6,}\S*",
    "RefSeq transcripts": r"[NX][MR]_\d+\S*",
    "Affymetrix probe sets": r"(?i)\S+_[as]t",
    "Illumina probes": r"ILMN_\d+",
    "Agilent probes": r"A_\d+_P\d+",
    "symbols with Entrez ids": r"\S+ \(\d+\)|[^|\s]+\|\d+",
}
_VAGUE_KINDS = {
    "Entrez ids or other numbers": r"\d+",
    "gene symbols or other names": r"[A-Za-z][\w.@/ -]{1,30}",
}
_WELL_KNOWN = {"ACTB", "GAPDH", "TP53", "ESR1", "ERBB2", "EGFR", "MYC", "BRCA1", "PTEN", "CCND1"}
# How TCGA, TARGET, GTEx, GEO, the read archives and DepMap name their samples.
_SAMPLE = re.compile(r"(?:TCGA|TARGET|GTEX)[-.]\w+[-.]\S+|GSM\d+\S*|[SED]R[RSX]\d{5,}|ACH-\d{6}")

# Spreadsheets' summaries, and the reads that STAR and HTSeq could not assign.
_TALLY = re.compile(
    r"(?i:(?:grand )?totals?|sum|mean|median|average|min|minimum|maximum)"
    r"|N_(?:unmapped|multimapping|noFeature|ambiguous)"
    r"|__(?:no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
)

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_AT_RISK = re.compile(r"(FEB|MAR|APR|SEP|OCT|NOV|DEC)(?:T|C|CH|IL)?-?(\d{1,2})", re.IGNORECASE)
_NAMED_MONTH = re.compile(
    r"(\d{1,2})[-./ ]+([A-Z]{3})[A-Z]*\.?(?:[-/ ]\d{2,4})?|([A-Z]{3})[-/ ](\d{2})"
)
_ALL_DIGITS = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})(?:[ T][\d:]+)?")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def kind_of(ids: Sequence[str]) -> str:
    """Name the kind that most of the ids are."""
    kinds = _KINDS | _VAGUE_KINDS
    seen = Counter(
        next((kind for kind, form in kinds.items() if re.fullmatch(form, name)), "unknown")
        for name in ids[:: max(len(ids) // 500, 1)]
    )
    return seen.most_common(1)[0][0] if seen else "unknown"


def is_tally(name: str) -> bool:
    return _TALLY.fullmatch(name) is not None


def is_plainly_feature(name: str) -> bool:
    """Whether it is written as no column's title is: `7157`, `A1BG`, `1007_s_at`."""
    symbol = re.fullmatch(r"(?=.*\d)[A-Z\d.-]+", name)
    return symbol is not None or kind_of([name]) in _KINDS


def look_like_features(ids: Sequence[str]) -> bool:
    return kind_of(ids) in _KINDS or len(_WELL_KNOWN.intersection(map(str.upper, ids))) > 1


def look_like_samples(ids: Sequence[str]) -> bool:
    spread = ids[:: max(len(ids) // 500, 1)]
    return 2 * sum(_SAMPLE.fullmatch(name) is not None for name in spread) > len(spread)


def dates_among(ids: Collection[str]) -> dict[str, set[tuple[int, int]]]:
    """Give the ids that are dates, each with the (month, number) pairs that it may have been."""
    serials = 2 * sum(name.isdecimal() for name in ids) < len(ids)
    return {name: days for name in ids if (days := _days(name.upper(), serials))}


def lost_to_dates(absent: Iterable[str], ids: Collection[str]) -> dict[str, str]:
    """Give each absent gene that the file has as a date, with that date."""
    at_risk = [match for match in map(_AT_RISK.fullmatch, absent) if match]
    dates = dates_among(ids) if at_risk else {}
    return {
        gene[0]: name
        for gene in at_risk
        for name, days in dates.items()
        if (_MONTHS.index(gene[1].upper()) + 1, int(gene[2])) in days
    }


def _days(name: str, serials: bool) -> set[tuple[int, int]]:
    if match := _NAMED_MONTH.fullmatch(name):
        month = (match[2] or match[3]).replace("MRZ", "MAR").replace("OKT", "OCT")
        month = month.replace("DEZ", "DEC")
        number = int(match[1] or match[4])
        return {(_MONTHS.index(month) + 1, number)} if month in _MONTHS else set()
    if serials and re.fullmatch(r"[34]\d{4}", name):
        name = str(_SPREADSHEET_EPOCH + timedelta(int(name)))
    if match := _ALL_DIGITS.fullmatch(name):
        first, second, third = map(int, match.groups())
        # SEPT2 becomes the second of September, or September 2002.
        if len(match[1]) == 4:
            return {(second, third), (second, first % 100)}
        return {(first, second), (second, first), (first, third % 100), (second, third % 100)}
    return set()
