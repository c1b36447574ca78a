"""Formats that Concord recognises and does not read, so that a refusal can name them."""

import re

from concord_contracts.errors import InputError

_TABLE = "Export a table with a row for each feature and a column for each sample."
_SERIES = "Download the series matrix of its GEO series instead."
_RAW = "Process it into expression values first."
_FORMATS = [
    (rb"\s*<Header>", "a NanoString RCC file", _TABLE),
    (rb"(?s)(?:\^DATABASE.*\n)?\^DATASET", "a GEO dataset (GDS) file", _SERIES),
    (rb"\^SAMPLE", "a GEO sample (GSM) file", _SERIES),
    (
        rb"(?s)[*#] .*\n\[(?:Sample Setup|Raw Data|Amplification Data|Results)\]|\* Block Type"
        rb"|SDS \d\.\d|Chip Run Filename|,Well,Fluor,|Experiment: [^\r\n]*Selected Filter",
        "a qPCR instrument's export",
        "Give a table with the columns 'sample', 'feature' and 'value', and one row for each pair.",
    ),
    (rb"\[CEL\]|@\0\0\0\x04\0\0\0|;\x01\0\0\0", "an Affymetrix CEL file", _RAW),
    (rb"IDAT[\x01-\x03]\0", "an Illumina IDAT file", _RAW),
    (rb"BAM\x01|CRAM[\x01-\x04]|@HD\tVN:", "a file of aligned reads", _RAW),
    (rb"@.*\n[ACGTN]+\r?\n\+", "a FASTQ file", _RAW),
    (rb"%%MatrixMarket", "a Matrix Market file", "Save it with its ids as h5ad."),
    (rb"ARROW1\0", "a Feather file", "Save it as Parquet."),
    (rb"%PDF-", "a PDF document", _TABLE),
    (rb"(?i)\s*<(?:!DOCTYPE html|html|\?xml)", "an HTML or XML document", _TABLE),
    (rb"(?s).{257}ustar[\0 ]", "a tar archive", "Unpack it, and give the files themselves."),
]


def unsupported(name: str, what: str, remedy: str = _TABLE) -> InputError:
    return InputError(f"{name} is {what}, which Concord does not read.", remedy)


def check_supported(name: str, start: bytes) -> None:
    """Raise InputError if a file's first bytes show a format that Concord does not read."""
    for pattern, what, remedy in _FORMATS:
        if re.match(pattern, start):
            raise unsupported(name, what, remedy)
