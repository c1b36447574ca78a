"""A file's bytes and lines, decompressed, within the stated limits."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from concord_contracts.errors import InputError
from concord_registry.readers.limits import (
    LONGEST_LINE,
    check_expansion,
    not_text,
    parsed_by_library,
    past_limit,
)

HEAD = 4096
CHUNK = 1 << 18
# In order of preference, since nearly any bytes are valid Windows-1252.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


@contextmanager
def _decompressed(file: io.BufferedReader, path: Path) -> Iterator[IO[bytes]]:
    """Decompress a file according to its first bytes, since an upload's name says nothing."""
    magic = file.peek(10)[:10]
    stream: Any = file
    if magic.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file)
    elif magic.startswith(b"BZh") and magic[4:] == b"1AY&SY":
        stream = bz2.BZ2File(file)
    elif magic.startswith(b"\xfd7zXZ"):
        stream = lzma.LZMAFile(file)  # noqa: SIM115
    elif magic.startswith(b"\x28\xb5\x2f\xfd"):
        stream = pa.CompressedInputStream(file, "zstd")
    elif magic.startswith(b"PK\x03\x04"):
        with parsed_by_library(path.name), zipfile.ZipFile(file) as archive:
            if _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
                stream = archive.open(_only_member(archive, path))
            else:
                file.seek(0)
    with stream:
        yield stream


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(members) != 1:
        raise InputError(
            f"{path.name} is an archive of {len(members)} files.",
            "Unpack it, and give the files themselves.",
        )
    return members[0]


def head(path: Path) -> bytes:
    """Return the first 4 KB, decompressed."""
    with path.open("rb") as file, _decompressed(file, path) as stream:
        start = stream.read(HEAD)
        # Most decompression bombs show in their first bytes, and can be refused quickly here.
        size = len(start)
        while file.tell() < CHUNK and (chunk := stream.read(CHUNK)):
            size += len(chunk)
            check_expansion(path.name, file.tell(), size)
        return start


def decompressed_bytes(path: Path, most: int) -> bytes:
    """Return the whole content, for a library that would decompress it without any limit."""
    content = io.BytesIO()
    with path.open("rb") as file, _decompressed(file, path) as stream:
        while chunk := stream.read(CHUNK):
            content.write(chunk)
            check_expansion(path.name, file.tell(), content.tell())
            if content.tell() > most:
                raise past_limit(path.name, f"over {most // 10**6:,} MB once unpacked")
    return content.getvalue()


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file, _decompressed(file, path) as stream:
        return stream is not file


def _decoded(stream: IO[bytes], name: str) -> Iterator[str]:
    """Yield the text in pieces. The encoding matters from the first piece that is not ASCII."""
    while (chunk := stream.read(CHUNK)) and chunk.isascii():
        yield chunk.decode("ascii")
    if not chunk:
        return
    from charset_normalizer import from_bytes

    # Read on to the end of a character, which the piece may have cut.
    while chunk[-1] > 0x7F and len(chunk) < CHUNK + HEAD and (more := stream.read(2)):
        chunk += more
    # A table of numbers is not prose, so no encoding is rejected for looking untidy.
    matches = from_bytes(chunk, cp_isolation=ENCODINGS, threshold=math.inf)
    if not matches:
        raise not_text(name)
    encoding = min((match.encoding for match in matches), key=ENCODINGS.index)
    decoder = codecs.getincrementaldecoder(encoding)()
    yield decoder.decode(chunk).removeprefix("\ufeff")
    while chunk := stream.read(CHUNK):
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def lines(path: Path) -> Iterator[str]:
    """Yield each line without its ending, whichever that is."""
    with path.open("rb") as file, _decompressed(file, path) as stream:
        size, pending = 0, ""
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        for chunk in map(newlines.decode, _decoded(stream, path.name)):
            size += len(chunk)
            check_expansion(path.name, file.tell(), size)
            if "\0" in chunk:
                raise not_text(path.name)
            first, *others = chunk.split("\n")
            *complete, pending = [pending + first, *others]
            yield from complete
            if len(pending) > LONGEST_LINE:
                raise past_limit(path.name, f"a line of over {LONGEST_LINE:,} characters")
        if pending:
            yield pending
