"""qPCR results with a row for each well: exports of QuantStudio, SDS and CFX, and plain tables.

Each sample gets every replicate well of every target, and its plate's no-template controls, under
the ids of `concord_contracts.instruments`. A target's own id has the mean of its wells, for
signatures that take Cts as they are.
"""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.errors import InputError, quoted, some
from concord_contracts.instruments import UNDETERMINED, no_template, well
from concord_contracts.readers import Grid
from concord_registry.identity import folded
from concord_registry.readers.cells import NO_NUMBER
from concord_registry.readers.frames import features_grid
from concord_registry.readers.labels import simplified
from concord_registry.readers.limits import MAX_LONG_ROWS, past_limit, unsupported
from concord_registry.readers.text import lines
from concord_stats.replicates import DETECTION_LIMIT, TOLERANCE, combine_wells

# Each column's names, best first, in lower case and without spaces or punctuation.
COLUMNS = {
    "sample": ("samplename", "sample", "sampleid"),
    "target": ("targetname", "target", "detectorname", "detector", "gene", "feature", "assay"),
    "ct": ("ct", "cq", "crt", "cp", "ctvalue", "cqvalue"),
    "well": ("wellposition", "pos", "well"),
    "plate": ("plateid", "plate", "platename", "barcode", "experimentname"),
    "task": ("task", "content"),
    "dye": ("fluor",),
    "omit": ("omit", "omitted"),
    "status": ("ampstatus",),
}
HEADER_ROWS = 100
MAX_COLUMNS = 200
MAX_REPLICATES = 100
MAX_VALUES = 100_000_000

_NOT_AMPLIFIED = re.compile(r"undet\w*\.?|no ?(?:ct|cq|amp)|not detected|n\.?d\.?")
_NO_TEMPLATE_TASK = re.compile(r"ntc|neg ctrl|negative|no template", re.I)
_NO_TEMPLATE_NAME = re.compile(
    r"(?:.*[\W_])?(?:ntc|no[\W_]?template(?:control)?|water|d{0,2}h2o)(?:[\W_\d].*)?", re.I
)
# Standards of a dilution series, and controls without reverse transcriptase.
_OTHER_TASK = re.compile(r"standard|std|nrt", re.I)
# What instruments write below their table of wells.
_END = re.compile(r"\[[\w ]+\]\s*$|Summary Data for|Analysis Type|PlateID(?:\t|$)")

Rows = Iterable[tuple[str, Sequence[str]]]
"""Rows of text cells, each with words that say where it is."""


@dataclass(frozen=True)
class _Well:
    """One reaction. Its `ct` is NaN if the file gives none."""

    plate: str
    sample: str
    target: str
    task: str
    ct: float
    omitted: bool

    @property
    def is_no_template(self) -> bool:
        name = folded(self.sample)
        return bool(_NO_TEMPLATE_TASK.match(self.task) or _NO_TEMPLATE_NAME.fullmatch(name))


Replicates = dict[tuple[str, str], list[_Well]]
"""By sample and target, the wells that were measured and not omitted."""
Controls = dict[tuple[str, str], float]
"""By plate and target, the lowest Ct of the no-template controls."""


def find_columns(header: Sequence[str]) -> dict[str, int] | None:
    """Return the position of each known column, or None if this is no header of qPCR results."""
    if len(header) > MAX_COLUMNS:
        return None
    # Applied Biosystems writes the t of Ct as a Cyrillic letter.
    names = [simplified(cell).replace("\u0442", "t") for cell in header]
    found = {}
    for column, choices in COLUMNS.items():
        if present := [name for name in choices if name in names]:
            found[column] = names.index(present[0])
    return found if {"sample", "target", "ct"} <= found.keys() else None


def read_export(path: Path) -> Grid:
    """Read an instrument's text export, which has run details and other tables around the wells."""
    numbered, genotyping = enumerate(lines(path), 1), False
    for _, line in numbered:
        genotyping |= "SNP Assay Name" in line
        separator = max("\t,;", key=line.count)
        header = [] if line[:1].isdigit() else line.split(separator)
        if columns := find_columns(header):
            grid = _plate(path.name, columns, _rows(path.name, numbered, separator, len(header)))
            if any(later == line for _, later in numbered):
                raise InputError(
                    f"{path.name} holds several qPCR exports.", "Give each as its own file."
                )
            return grid
    if genotyping:
        raise unsupported(path.name, "a qPCR genotyping export", "It holds no gene expression.")
    raise InputError(
        f"{path.name} is a qPCR export without a table of samples, targets and Cts.",
        "Export it again, with its Results.",
    )


def _rows(name: str, numbered: Iterable[tuple[int, str]], separator: str, width: int) -> Rows:
    for number, line in numbered:
        cells = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator))]
        if any(cells[width:]):
            raise InputError(
                f"In {name}, line {number} has more cells than the header.", "Export it again."
            )
        yield f"line {number}", cells


def has_wells(rows: Rows) -> bool:
    """Whether a workbook's sheet has a table of wells, below any run details."""
    return any(find_columns(cells) for _, cells in islice(rows, HEADER_ROWS))


def from_sheet(name: str, rows: Rows) -> Grid:
    """Read a sheet that `has_wells`."""
    remaining = iter(rows)
    columns = next(filter(None, (find_columns(cells) for _, cells in remaining)))
    return _plate(name, columns, remaining)


def from_table(name: str, table: Grid) -> Grid | None:
    """Read a plain table, if its columns are those of wells."""
    columns = None if table.described_by else find_columns(table.header)
    if columns is None:
        return None
    text = table.text(list(columns.values()), MAX_LONG_ROWS)
    cells = zip(*(text[position] for position in columns.values()), strict=True)
    rows = ((table.place(number), row) for number, row in enumerate(cells))
    grid = _plate(name, {column: at for at, column in enumerate(columns)}, rows)
    grid.separator, grid.notes = table.separator, [*table.notes, *grid.notes]
    return grid


def _records(name: str, columns: dict[str, int], rows: Rows) -> Iterator[dict[str, str]]:
    """Yield each row's known cells and its `place`, until the table ends."""
    needed = max(columns["sample"], columns["target"], columns["ct"])
    width, short = 0, ""
    for count, (place, cells) in enumerate(rows):
        if not any(cells):
            continue
        if _END.match("\t".join(cells)):
            return
        if count > MAX_LONG_ROWS:
            raise past_limit(name, f"over {MAX_LONG_ROWS:,} rows")
        # A last row that ends at its Ct, unlike the one before, may have lost some digits.
        short = place if len(cells) <= needed or len(cells) == needed + 1 < width else ""
        if len(cells) <= needed:
            break
        width = len(cells)
        record = {column: cells[at] if at < width else "" for column, at in columns.items()}
        yield dict.fromkeys(COLUMNS, "") | record | {"place": place}
    if short:
        raise InputError(f"In {name}, {short} is cut short.", "Copy or export the file again.")


def _wells(name: str, columns: dict[str, int], rows: Rows) -> list[_Well]:
    records = list(_records(name, columns, rows))
    # CFX leaves the target blank if a plate was set up by dye alone.
    target = "target" if any(record["target"] for record in records) else "dye"
    seen: dict[tuple[str, ...], str] = {}
    _check_spellings(name, (record[target] for record in records))
    wells = []
    for record in records:
        plate, sample, place = record["plate"], record["sample"], record["place"]
        key = plate, record["well"], sample, record[target]
        if record["well"] and sample and seen.setdefault(key, place) != place:
            raise InputError(
                f"{name} has well {quoted(record['well'])} twice for {quoted(record[target])} of "
                f"{quoted(sample)} ({seen[key]} and {place}).",
                "Remove the repeat, or tell the plates apart in a column named 'plate'.",
            )
        omitted = record["omit"].lower() in ("true", "yes", "1")
        ct = _ct(name, record, blank_is_undetermined="dye" in columns)
        wells.append(_Well(plate, sample, record[target], record["task"], ct, omitted))
    return wells


def _check_spellings(name: str, targets: Iterable[str]) -> None:
    """Refuse a target in two cases, as the wells of one spelling would hide the other's."""
    spellings: dict[str, str] = {}
    for target in targets:
        first = spellings.setdefault(target.casefold(), target)
        if first != target:
            raise InputError(
                f"{name} has targets that differ only in case: {some([first, target])}.",
                "Spell each target one way, and give different assays different names.",
            )


def _ct(name: str, record: dict[str, str], blank_is_undetermined: bool) -> float:
    """Convert a well's Ct. CFX has no word for a well that did not amplify, and leaves a blank."""
    text, status = record["ct"].lower(), record["status"].lower().replace("_", " ")
    if _NOT_AMPLIFIED.fullmatch(text) or status == "no amp":
        return UNDETERMINED
    if text in NO_NUMBER:
        return UNDETERMINED if blank_is_undetermined else math.nan
    # No Ct reaches a thousand, so a comma can only be a decimal one.
    if not re.fullmatch(r"[-+]?\d{1,3}(?:[.,]\d*)?(?:e[-+]?0\d?)?", text):
        raise InputError(
            f"In {name}, the Ct in {record['place']} is '{quoted(record['ct'][:60])}'.",
            "Give a number of cycles, or 'Undetermined' for a well that did not amplify.",
        )
    return float(text.replace(",", "."))


def _plate(name: str, columns: dict[str, int], rows: Rows) -> Grid:
    """Arrange the wells with a column for each sample, and note those that are no sample's."""
    controls: Controls = {}
    replicates: Replicates = {}
    left_out = dict.fromkeys(("omitted", "standard or no-RT", "unnamed"), 0)
    for reaction in _wells(name, columns, rows):
        if reaction.is_no_template:
            key = reaction.plate, reaction.target
            controls[key] = np.fmin(controls.get(key, math.nan), reaction.ct)
        elif _OTHER_TASK.match(reaction.task):
            left_out["standard or no-RT"] += 1
        elif not (reaction.sample and reaction.target):
            left_out["unnamed"] += reaction.ct < UNDETERMINED
        else:
            left_out["omitted"] += reaction.omitted
            measured = replicates.setdefault((reaction.sample, reaction.target), [])
            if not (reaction.omitted or math.isnan(reaction.ct)):
                measured.append(reaction)
    if not replicates:
        raise InputError(
            f"{name} has no well with both a sample and a target, other than controls.",
            "Name them in the plate's setup, and export it again.",
        )
    grid = features_grid(name, _arranged(name, replicates, controls))
    grid.notes = [f"{name}: left out {n:,} {kind} well(s)." for kind, n in left_out.items() if n]
    if repeated := [f"{t} of {s}" for (s, t), wells in replicates.items() if _spans_plates(wells)]:
        grid.notes.append(
            f"{name}: these are on several plates, and count as missing: {some(repeated)}. "
            "Omit the wells of all but one plate."
        )
    if amplified := [target for (_, target), ct in controls.items() if ct < DETECTION_LIMIT]:
        targets = some(target or "a well without a target" for target in dict.fromkeys(amplified))
        grid.notes.append(f"{name}: the no-template control amplified for {targets}.")
    return grid


def _spans_plates(wells: list[_Well]) -> bool:
    """Wells on different plates may have had different amounts of RNA, so are not replicates."""
    return len({reaction.plate for reaction in wells}) > 1


def _arranged(name: str, replicates: Replicates, controls: Controls) -> pd.DataFrame:
    samples = {sample: at for at, sample in enumerate(dict.fromkeys(s for s, _ in replicates))}
    targets = {target: at for at, target in enumerate(dict.fromkeys(t for _, t in replicates))}
    # A control counts even if no sample has its target.
    controlled = list(dict.fromkeys([*targets, *(target for _, target in controls if target)]))
    most = max(1, *map(len, replicates.values()))
    if most > MAX_REPLICATES:
        raise past_limit(name, f"over {MAX_REPLICATES} wells of one sample and target")
    if len(controlled) * len(samples) * most > MAX_VALUES:
        raise past_limit(name, f"room for over {MAX_VALUES:,} wells")
    cts = np.full((len(targets), len(samples), most), np.nan)
    plates: dict[str, set[int]] = {}
    for (sample, target), wells in replicates.items():
        if not _spans_plates(wells):
            cts[targets[target], samples[sample], : len(wells)] = [each.ct for each in wells]
        for reaction in wells:
            plates.setdefault(reaction.plate, set()).add(samples[sample])
    no_templates = np.full((len(controlled), len(samples)), np.nan)
    rows = {target: at for at, target in enumerate(controlled)}
    for (plate, target), ct in controls.items():
        # A control without a target stands for all of its plate's.
        cells = rows[target] if target else slice(None), list(plates.get(plate, ()))
        no_templates[cells] = np.fmin(no_templates[cells], ct)
    means, _ = combine_wells(cts, UNDETERMINED, TOLERANCE)
    means[(means == UNDETERMINED) | (no_templates[: len(targets)] < DETECTION_LIMIT)] = np.nan
    wells_ids = [well(target, number) for number in range(1, most + 1) for target in targets]
    values = np.vstack([means, no_templates, *np.moveaxis(cts, 2, 0)])
    ids = [*targets, *map(no_template, controlled), *wells_ids]
    return pd.DataFrame(values, ids, list(samples))
