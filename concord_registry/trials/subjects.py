"""Reads and checks the ids of a run's subjects."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import pandas as pd

from concord_contracts.errors import InputError, some
from concord_registry.identity import LONGEST_ID, folded, plain_spaces
from concord_registry.readers import Readers
from concord_registry.readers.cells import MISSING
from concord_registry.readers.sources import Source, label
from concord_registry.readers.tables import column, read_table

# An error such as #REF!, or a long number that lost its last digits.
SPREADSHEET_DAMAGE = re.compile(r"#[A-Z/0]+[!?]|\d([.,]\d+)?[Ee]\+\d+")


def check_id(identifier: str) -> str:
    """Give an id with plain spaces, or raise `InputError` if it can identify nobody."""
    identifier = plain_spaces(identifier)
    if hidden := [c for c in identifier if not c.isprintable()]:
        name = unicodedata.name(hidden[0], "control character").lower()
        raise InputError(
            f"{identifier[:60]!r} cannot identify a subject or sample, as it holds an invisible "
            f"character: U+{ord(hidden[0]):04X}, {name}.",
            "Type the id again, without pasting it.",
        )
    if not identifier.strip() or len(identifier) > LONGEST_ID:
        raise InputError(
            f"{identifier[:60]!r} cannot identify a subject or sample in a trial.",
            f"Use 1 to {LONGEST_ID} characters.",
        )
    if identifier.strip().lower() in MISSING or SPREADSHEET_DAMAGE.fullmatch(identifier.strip()):
        raise InputError(
            f"'{identifier}' is no id: it stands for a missing one, or a spreadsheet spoilt it.",
            "Give the real id, and keep its column as text.",
        )
    return identifier


def subjects_of(
    samples: Mapping[int, str], source: Source | Mapping[str, str] | None, readers: Readers
) -> dict[int, str]:
    """Give the subject of each row's sample: by default, the sample's own id."""
    if source is None:
        return {row: check_id(sample) for row, sample in samples.items()}
    known = _read_subjects(source, {folded(sample) for sample in samples.values()}, readers)
    if lacking := [sample for sample in samples.values() if folded(sample) not in known]:
        raise InputError(
            f"No subject is given for the samples {some(lacking)}.",
            "List every sample that is not one of the protocol's controls.",
        )
    subjects = {row: check_id(known[folded(sample)]) for row, sample in samples.items()}
    last = {folded(subject): row for row, subject in subjects.items()}
    if twice := [subject for row, subject in subjects.items() if last[folded(subject)] != row]:
        raise InputError(
            f"The run has several samples of the subjects {some(twice)}.",
            "Give one sample for each subject.",
        )
    return subjects


def subject_pairs(source: Source | Mapping[str, str], readers: Readers) -> list[tuple[Any, Any]]:
    """Give each sample with its subject, as they are written."""
    if isinstance(source, Mapping):
        return list(source.items())
    cells = read_table(source, readers=readers)
    # The columns are never guessed by position: swapped, they would enrol the wrong ids.
    samples, subjects = (column(cells, name, label(source)) for name in ("sample", "subject"))
    return list(zip(samples, subjects, strict=True))


def _read_subjects(
    source: Source | Mapping[str, str], wanted: set[str], readers: Readers
) -> dict[str, str]:
    known: dict[str, str] = {}
    for sample, subject in subject_pairs(source, readers):
        key, name = folded(str(sample)), str(subject).strip()
        if pd.isna(sample) or pd.isna(subject) or key not in wanted:
            continue
        if folded(known.setdefault(key, name)) != folded(name):
            raise InputError(f"The sample {sample} is given two subjects.", "Keep the right one.")
    return known
