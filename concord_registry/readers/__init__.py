"""File formats. A reader only parses a file into a DataFrame or a `Grid`. `cohorts` does the rest.

To add a format:

1. Write a module here with a function from a path to a DataFrame, as `statistical.py` has.
2. Add a `Reader` to `BUILT_IN`, with the pattern of the format's first bytes.
3. If `limits.py` lists the format as one that is not read, remove it there.

`sources.py` chooses the reader. Whatever no reader claims is read as delimited text.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from concord_contracts import hookimpl
from concord_contracts.readers import Reader

Readers: TypeAlias = Sequence[Reader]
"""The formats to try on a file. A workflow passes `Context.readers`, which has the plugins' too."""


def _starts(pattern: bytes) -> Callable[[Path, bytes], bool]:
    def recognises(path: Path, start: bytes) -> bool:
        # In UTF-16, each ASCII character has a zero byte beside it.
        wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        start = start[2:].replace(b"\0", b"") if wide else start.removeprefix(codecs.BOM_UTF8)
        return re.match(pattern, start) is not None

    return recognises


def _lazy(module: str, function: str) -> Callable[[Path], Any]:
    """Import a format's code only when a file needs it."""
    return lambda path: getattr(import_module(f"{__name__}.{module}"), function)(path)


BUILT_IN = [
    Reader("workbook", _starts(rb"PK\x03\x04|\xd0\xcf\x11\xe0"), _lazy("workbook", "read")),
    Reader("Parquet", _starts(rb"PAR1[\x00-\x08\x15]"), _lazy("parquet", "ParquetGrid")),
    Reader("h5ad", _starts(rb"\x89HDF"), _lazy("h5ad", "read"), _lazy("h5ad", "samples")),
    Reader("GCT", _starts(rb"#1\.[23]\s"), _lazy("gct", "read"), _lazy("gct", "samples")),
    Reader(
        "CLS",
        _starts(rb"\d+[ \t]+\d+[ \t]+1\s+#|#numeric\s"),
        _lazy("gct", "no_values"),
        _lazy("gct", "classes"),
    ),
    Reader(
        "GEO series matrix",
        _starts(rb'\s*"?!(?:Series|Sample|series)_'),
        _lazy("geo", "read"),
        _lazy("geo", "samples"),
    ),
    Reader(
        "GEO platform",
        _starts(rb"\^(?:PLATFORM|Annotation|DATABASE)|!platform_"),
        _lazy("geo", "platform"),
    ),
    Reader("NanoString RCC", _starts(rb'[\s,;"]*<Header>'), _lazy("rcc", "read")),
    Reader("tar of RCC files", _starts(rb"(?s).{257}ustar[\0 ]"), _lazy("rcc", "read_archive")),
    Reader(
        "qPCR export",
        _starts(
            rb'(?s)\s*"?(?:[*#] .*[\r\n]"?)?'
            rb"\[(?:Sample Setup|Raw Data|Amplification Data|Results)\]"
            rb'|\s*"?(?:\* (?:Block Type|Barcode|Chemistry) ?=|SDS \d\.\d)'
        ),
        _lazy("qpcr", "read_export"),
    ),
    Reader("SAS", _starts(rb"\0{12}\xc2\xea\x81\x60"), _lazy("statistical", "sas")),
    Reader(
        "SAS transport", _starts(rb"HEADER RECORD\*{7}LIB"), _lazy("statistical", "sas_transport")
    ),
    Reader("SPSS", _starts(rb"\$FL[23]"), _lazy("statistical", "spss")),
    Reader(
        "Stata",
        _starts(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
        _lazy("statistical", "stata"),
    ),
    Reader("R", _starts(rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]"), _lazy("statistical", "r_data")),
]
# These cannot be read while compressed, as their libraries need to seek in the file.
BINARY = ("workbook", "Parquet", "h5ad", "SAS", "SAS transport", "SPSS", "Stata")


@hookimpl
def concord_readers() -> list[Reader]:
    return BUILT_IN
