"""What a column's name says that it holds."""

import re
from functools import lru_cache
from typing import Literal, TypeAlias, cast

Head: TypeAlias = Literal[
    "sample", "patient", "feature", "id", "annotation", "counts", "abundance", "value"
]

_SUFFIX = "(?:s|ids?|names?|identifier|barcode|accession)?"
_HEADS = re.compile(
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


def plain(name: str) -> str:
    """A name without its case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


@lru_cache(maxsize=1 << 16)
def head_of(name: str) -> Head | None:
    match = _HEADS.fullmatch(plain(name))
    if match is None:
        # BID is a gene, and "Study ID" is not.
        return "id" if _SOME_ID.search(name) else None
    return cast(Head, match.lastgroup)


def split_unit(name: str) -> tuple[str, Head] | None:
    """Split a name such as `P01_TPM` or `FPKM.P01` into its sample and the kind of its unit."""
    for pattern in _WITH_UNIT:
        if match := pattern.fullmatch(name):
            return match["sample"], head_of(match["unit"]) or "value"
    return None


def is_unnamed(name: str) -> bool:
    """Whether it is nothing, or what pandas calls an index that had no name."""
    return plain(name) in ("", "unnamed0", "indexlevel0")


def is_row_numbers(name: str, cells: list[str]) -> bool:
    """Whether a column is the unnamed count of rows that pandas and R write."""
    if not (is_unnamed(name) or plain(name) == "index") or not cells:
        return False
    start = int(cells[0] == "1")
    return all(cell == str(number) for number, cell in enumerate(cells, start))
