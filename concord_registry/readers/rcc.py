"""NanoString's RCC files, alone or in a tar archive such as GEO ships. Each holds one lane."""

from __future__ import annotations

import csv
import gzip
import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.errors import InputError, quoted, some
from concord_contracts.instruments import LANE_ATTRIBUTES, housekeeper
from concord_contracts.readers import Grid
from concord_registry.readers.frames import features_grid
from concord_registry.readers.limits import check_expansion, damaged, past_limit, unsupported
from concord_registry.readers.text import decompressed_bytes, lines

# A lane has at most 800 probes, and its file about 30 KB.
LARGEST_LANE = 1_000_000
LARGEST_ARCHIVE = 2_000_000_000
MAX_VALUES = 100_000_000

_RCC_NAME = re.compile(r"([^.].*)\.rcc(?:\.gz)?", re.I)
_ACCESSION = re.compile(r"GSM\d+")
_PLEXSET_CLASS = re.compile(r"(?:Endogenous|Housekeeping)\ds")
# A count is whole, so a point in one could only be a spreadsheet's separator of thousands.
_COUNT = re.compile(r"\d{1,15}")
_DECIMAL = re.compile(r"\d{1,15}(?:\.\d*)?")


@dataclass(frozen=True)
class _Lane:
    """One sample's counts and lane attributes, by id."""

    file: str
    sample: str
    values: dict[str, float]


def read(path: Path) -> Grid:
    """Read one RCC file."""
    return _table(path.name, [_lane(path.name, lines(path))])


def read_archive(path: Path) -> Grid:
    """Read every RCC file in a tar archive, whether or not each is gzipped."""
    try:
        lanes = [_lane(name, text.splitlines()) for name, text in _members(path)]
    except tarfile.TarError as error:
        raise damaged(path.name, error) from None
    if not lanes:
        what = "a tar archive without RCC files"
        raise unsupported(path.name, what, "Unpack it, and give the files themselves.")
    return _table(path.name, lanes)


def _members(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each RCC file."""
    content, packed, unpacked = decompressed_bytes(path, LARGEST_ARCHIVE), path.stat().st_size, 0
    # An archive ends with blocks of zeros. tarfile would take a cut between files for the end.
    if not content.endswith(bytes(2 * tarfile.BLOCKSIZE)):
        raise damaged(path.name, "the archive has no end")
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            wanted = member.isfile() and _RCC_NAME.fullmatch(name)
            file = archive.extractfile(member) if wanted else None
            if file is None:
                continue
            text = file.read(LARGEST_LANE + 1)
            if text.startswith(b"\x1f\x8b"):
                text = gzip.GzipFile(fileobj=io.BytesIO(text)).read(LARGEST_LANE + 1)
            if len(text) > LARGEST_LANE:
                raise past_limit(name, f"over {LARGEST_LANE:,} bytes")
            unpacked += len(text)
            check_expansion(path.name, packed, unpacked)
            # The instrument writes ASCII, except for what people typed.
            yield name, text.decode("utf-8-sig", errors="replace")


def _sections(name: str, text: Iterable[str]) -> dict[str, list[str]]:
    """Return the lines of each section that is both opened and closed."""
    sections: dict[str, list[str]] = {}
    body: list[str] = []
    size = 0
    for line in text:
        size += len(line) + 1
        if size > LARGEST_LANE:
            raise past_limit(name, f"over {LARGEST_LANE:,} characters")
        # A spreadsheet that saves the file pads each line with separators, and may quote it.
        bare = line.strip(' \t,;"')
        if bare.startswith("</"):
            if sections.setdefault(bare[2:-1], body) is not body:
                raise InputError(f"{name} holds several RCC files.", "Give each as its own file.")
        elif bare.startswith("<"):
            body = []
        elif bare:
            body.append(line)
    if "Code_Summary" not in sections:
        raise damaged(name, "this RCC file has no whole Code_Summary")
    return sections


def _lane(name: str, text: Iterable[str]) -> _Lane:
    sections = _sections(name, text)
    separator = max(",;\t", key="".join(sections["Code_Summary"][:1]).count)

    def rows(section: str) -> list[list[str]]:
        return list(csv.reader(sections.get(section, []), delimiter=separator))

    sample, lane = (
        {row[0].strip(): row[1].strip() for row in rows(section) if len(row) > 1}
        for section in ("Sample_Attributes", "Lane_Attributes")
    )
    values = _counts(name, rows("Code_Summary"))
    for attribute, label in LANE_ATTRIBUTES.items():
        if lane.get(attribute):
            values[label] = _number(name, attribute, lane[attribute].replace(",", "."), _DECIMAL)
    return _Lane(name, _sample_id(name, sample.get("ID", ""), lane.get("ID", "")), values)


def _counts(name: str, rows: list[list[str]]) -> dict[str, float]:
    header = [cell.strip().lower() for cell in rows[0]] if rows else []
    if not {"codeclass", "name", "count"} <= set(header) or len(rows) < 2:
        raise damaged(name, "its Code_Summary has no table of CodeClass, Name and Count")
    class_at, name_at, count_at = map(header.index, ("codeclass", "name", "count"))
    last = max(class_at, name_at, count_at)
    counts: dict[str, float] = {}
    classes = set()
    for row in rows[1:]:
        if len(row) <= last or (len(row) > len(header) and any(row[len(header) :])):
            raise damaged(name, f"the row that begins {row[:2]} has {len(row)} cells")
        code_class, probe = row[class_at].strip(), row[name_at].strip()
        classes.add(code_class)
        if probe in counts:
            if any(map(_PLEXSET_CLASS.fullmatch, classes)):
                raise unsupported(
                    name,
                    "a NanoString PlexSet RCC file, with up to eight samples in its lane",
                    "Export it from nSolver, as a table with a column for each sample.",
                )
            raise InputError(f"{name} repeats the probe {quoted(probe)}.", "Export it again.")
        counts[probe] = _number(name, probe, row[count_at].strip(), _COUNT)
        if code_class.lower() == "housekeeping":
            counts[housekeeper(probe)] = 1
    return counts


def _number(name: str, what: str, text: str, form: re.Pattern[str]) -> float:
    if not form.fullmatch(text):
        raise InputError(
            f"In {name}, {quoted(what)} is '{quoted(text[:60])}', which no instrument writes.",
            "Give the RCC file as it came from the instrument.",
        )
    return float(text)


def _sample_id(name: str, sample: str, lane: str) -> str:
    """Take GEO's accession, or else the file's sample ID, unless that only repeats the lane's."""
    if accession := _ACCESSION.match(name):
        return accession[0]
    if sample and sample.lstrip("0") != lane.lstrip("0"):
        return sample
    named = _RCC_NAME.fullmatch(name)
    return named[1] if named else name


def _table(name: str, lanes: list[_Lane]) -> Grid:
    files: dict[str, str] = {}
    ids: dict[str, float] = {}
    for lane in lanes:
        if lane.sample in files:
            raise InputError(
                f"{name} has the sample {quoted(lane.sample)} twice, in "
                f"{some([files[lane.sample], lane.file])}.",
                "Give each lane its own sample ID, or remove the repeat.",
            )
        files[lane.sample] = lane.file
        ids |= lane.values
    if len(ids) * len(lanes) > MAX_VALUES:
        raise past_limit(name, f"over {MAX_VALUES:,} values")
    values = np.array([[lane.values.get(probe, np.nan) for probe in ids] for lane in lanes])
    return features_grid(name, pd.DataFrame(values.T, list(ids), list(files)))
