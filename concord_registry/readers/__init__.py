"""The built-in file formats. Whatever no reader claims is read as delimited text."""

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


def _later(module: str, function: str) -> Callable[[Path], Any]:
    """Import a format's code only when a file needs it."""
    return lambda path: getattr(import_module(f"{__name__}.{module}"), function)(path)


BUILT_IN = [
    Reader("workbook", _starts(rb"PK\x03\x04|\xd0\xcf\x11\xe0"), _later("workbook", "read")),
    Reader("Parquet", _starts(rb"PAR1[\x00-\x08\x15]"), _later("parquet", "ParquetGrid")),
    Reader("h5ad", _starts(rb"\x89HDF"), _later("h5ad", "read"), _later("h5ad", "samples")),
    Reader("GCT", _starts(rb"#1\.[23]\s"), _later("gct", "read"), _later("gct", "samples")),
    Reader(
        "CLS",
        _starts(rb"\d+[ \t]+\d+[ \t]+1\s+#|#numeric\s"),
        _later("gct", "no_values"),
        _later("gct", "classes"),
    ),
    Reader(
        "GEO series matrix",
        _starts(rb'\s*"?!(?:Series|Sample|series)_'),
        _later("geo", "read"),
        _later("geo", "samples"),
    ),
    Reader(
        "GEO platform",
        _starts(rb"\^(?:PLATFORM|Annotation|DATABASE)|!platform_"),
        _later("geo", "platform"),
    ),
    Reader("SAS", _starts(rb"\0{12}\xc2\xea\x81\x60"), _later("statistical", "sas")),
    Reader(
        "SAS transport", _starts(rb"HEADER RECORD\*{7}LIB"), _later("statistical", "sas_transport")
    ),
    Reader("SPSS", _starts(rb"\$FL[23]"), _later("statistical", "spss")),
    Reader(
        "Stata",
        _starts(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
        _later("statistical", "stata"),
    ),
    Reader("R", _starts(rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]"), _later("statistical", "r_data")),
]
# Their libraries need the file itself, to move about in.
BINARY = ("workbook", "Parquet", "h5ad", "SAS", "SAS transport", "SPSS", "Stata")


@hookimpl
def concord_readers() -> list[Reader]:
    return BUILT_IN
