"""The built-in file formats. Whatever no reader claims is read as delimited text."""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from concord_contracts import hookimpl
from concord_contracts.readers import Reader


def _starts(pattern: bytes) -> Callable[[Path, bytes], bool]:
    return lambda path, start: re.match(rb"(?:\xef\xbb\xbf)?(?:%b)" % pattern, start) is not None


def _later(module: str, function: str) -> Callable[[Path], Any]:
    """Import a format's code only when a file needs it."""
    return lambda path: getattr(import_module(f"{__name__}.{module}"), function)(path)


BUILT_IN = [
    Reader("workbook", _starts(rb"PK\x03\x04|\xd0\xcf\x11\xe0"), _later("workbook", "read")),
    Reader("Parquet", _starts(rb"PAR1[\x00-\x08\x15]"), _later("parquet", "ParquetGrid")),
    Reader(
        "h5ad", _starts(rb"\x89HDF"), _later("annotated", "read"), _later("annotated", "samples")
    ),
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
]
# Their libraries need the file itself, to move about in.
BINARY = ("workbook", "Parquet", "h5ad")


@hookimpl
def concord_readers() -> list[Reader]:
    return BUILT_IN
