"""What a column's name or an id says about itself.

`column_kind` classifies a column by its name. `kind_of` and the predicates below it go by the
form of ids. `dates_among` finds genes that a spreadsheet turned into dates.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import Literal, TypeAlias, cast

# "id" is an id of an unstated kind, and "abundance" an unlogged value such as TPM.
ColumnKind: TypeAlias = Literal[
    "sample", "patient", "feature", "id", "annotation", "counts", "abundance", "value"
]

_SUFFIX = "(?:s|ids?|names?|identifier|barcode|accession)?"
_COLUMN_KINDS = re.compile(
    f"(?P<sample>(?:sample|specimen|tumorsample|aliquot|geo){_SUFFIX}|barcode)"
    f"|(?P<patient>(?:patient|subject|u?subj|case|participant|bcrpatient|cellline|model|depmap){_SUFFIX})"
    "|(?P<feature>(?:pr)?(?:(?:feature|gene|probe|probeset|transcript|target|ilmn|reporter)"
    f"{_SUFFIX}|(?:gene|hugo|hgnc|approved)?symbol|hugo|idref|externalgenename"
    "|(?:entrez|ensembl|ncbi)(?:gene|transcript)?(?:id)?(?:version)?))"
    "|(?P<id>id|name|identifier|index|rownames?|indexlevel0|unnamed0|)"
    "|(?P<annotation>(?:gene)?(?:description|title|type|biotype|length)|chr|chrom|chromosome"
    "|seqnames?|(?:gene)?(?:start|end|stop)(?:position)?|strand|width|cytoband|locus|gccontent"
    "|eff(?:ective)?length|(?:batch|run|plate|lot|site|cent(?:re|er)|flowcell|lane)id"
    "|codeclass|classname|well(?:position)?|coverage|isopct|samplesabovethreshold"
    "|(?:avg|average|mean|median|min|max|stddev|stdev|sd)(?:of)?counts?"
    "|.*(?:.detection|detectionp|beadstd(?:err|ev)|avgnbeads|narrays|arraystdev)"
    # The statistics that limma, DESeq2, edgeR and spreadsheets put beside the samples.
    "|log2?(?:fc|foldchange)|foldchange|lfcse|aveexpr|basemean|padj|fdr|.*[pq]val(?:ue)?"
    "|stdd?ev|standarddeviation|variance)"
    "|(?P<counts>(?:raw|read|est|expected)?counts?|numreads|reads|unstranded)"
    "|(?P<abundance>tpm|tpmunstranded)"
    "|(?P<value>values?|(?:log2?)?(?:expression|expr|intensity|signal)(?:value|level)?|fpkm|rpkm"
    "|cpm|log2|abundance)"
)
_SOME_ID = re.compile(r"(?:[ _.][Ii][Dd]|[a-z]I[Dd]|^pid|^MRN|^mrn)$")
_UNIT = (
    "(?P<unit>tpm|[fr]pkm|cpm|(?:num)?reads"
    "|(?:(?:raw|read|est|expected|norm|normali[sz]ed)[ _.]?)?counts?)"
)
_WITH_UNIT = [
    re.compile(rf"(?P<sample>.+?)[ _.:(-]+{_UNIT}\)?", re.IGNORECASE),
    re.compile(rf"{_UNIT}[ _.:-]+(?P<sample>.+)", re.IGNORECASE),
]
IDS = ("sample", "patient", "feature", "id")
VALUES = ("counts", "abundance", "value")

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
_SUMMARY = re.compile(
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


def simplified(name: str) -> str:
    """A name without its case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


@lru_cache(maxsize=1 << 16)
def column_kind(name: str) -> ColumnKind | None:
    """Return what a column of this name holds, or None if it could be a sample or a feature."""
    match = _COLUMN_KINDS.fullmatch(simplified(name))
    if match is None:
        # BID is a gene, and "Study ID" is not.
        return "id" if _SOME_ID.search(name) else None
    return cast(ColumnKind, match.lastgroup)


def split_unit(name: str) -> tuple[str, ColumnKind] | None:
    """Split a name such as `P01_TPM` or `FPKM.P01` into its sample and the kind of its unit."""
    for pattern in _WITH_UNIT:
        if match := pattern.fullmatch(name):
            return match["sample"], column_kind(match["unit"]) or "value"
    return None


def is_code_class(name: str) -> bool:
    """Whether a column of this name holds the classes of NanoString's probes."""
    return simplified(name) in ("codeclass", "classname")


def is_unnamed(name: str) -> bool:
    """Whether it is nothing, or what pandas calls an index that had no name."""
    return simplified(name) in ("", "unnamed0", "indexlevel0")


def is_row_numbers(name: str, cells: list[str]) -> bool:
    """Whether a column is the unnamed count of rows that pandas and R write."""
    if not (is_unnamed(name) or simplified(name) == "index") or not cells:
        return False
    start = int(cells[0] == "1")
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def kind_of(ids: Sequence[str]) -> str:
    """Name the kind that most of the ids are."""
    seen = Counter(map(_kind_of_id, ids[:: max(len(ids) // 500, 1)]))
    return seen.most_common(1)[0][0] if seen else "unknown"


# A folder's files repeat the same ids.
@lru_cache(maxsize=2048)
def _kind_of_id(name: str) -> str:
    kinds = _KINDS | _VAGUE_KINDS
    return next((kind for kind, form in kinds.items() if re.fullmatch(form, name)), "unknown")


def is_summary(name: str) -> bool:
    """Whether an id labels a summary, such as "Total", and not a sample or a feature."""
    return _SUMMARY.fullmatch(name) is not None


def has_feature_form(name: str) -> bool:
    """Whether it has a form that ids have and column titles do not: `7157`, `A1BG`, `1007_s_at`."""
    symbol = re.fullmatch(r"(?=.*\d)[A-Z\d.-]+", name)
    return symbol is not None or kind_of([name]) in _KINDS


def look_like_features(ids: Sequence[str]) -> bool:
    return kind_of(ids) in _KINDS or len(_WELL_KNOWN.intersection(map(str.upper, ids))) > 1


def look_like_samples(ids: Sequence[str]) -> bool:
    spread = ids[:: max(len(ids) // 500, 1)]
    return 2 * sum(_SAMPLE.fullmatch(name) is not None for name in spread) > len(spread)


def dates_among(ids: Collection[str]) -> dict[str, set[tuple[int, int]]]:
    """Return the ids that are dates, each with the (month, number) pairs that it may have been."""
    serials = 2 * sum(name.isdecimal() for name in ids) < len(ids)
    return {name: days for name in ids if (days := _days(name.upper(), serials))}


def lost_to_dates(absent: Iterable[str], ids: Collection[str]) -> dict[str, str]:
    """Return each absent gene that the file has as a date, with that date."""
    at_risk = [match for match in map(_AT_RISK.fullmatch, absent) if match]
    dates = dates_among(ids) if at_risk else {}
    return {
        gene[0]: name
        for gene in at_risk
        for name, days in dates.items()
        if (_MONTHS.index(gene[1].upper()) + 1, int(gene[2])) in days
    }


def _days(name: str, serials: bool) -> set[tuple[int, int]]:
    """Return the (month, number) pairs of a date. With `serials`, a day number is a date too."""
    if match := _NAMED_MONTH.fullmatch(name):
        month, number = match[2] or match[3], int(match[1] or match[4])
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
