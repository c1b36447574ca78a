"""A one-page result for each patient, worded for their doctor. The card has the statistics."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from concord_contracts.diagnostics import Cell, Table
from concord_contracts.method import NO_CALL
from concord_contracts.progress import track
from concord_registry.cohorts.details import PageDetails
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.wording import when
from concord_registry.outputs import private_folder
from concord_registry.reports.card import CLAIM
from concord_registry.reports.distribution import SharedPlot, call_table
from concord_registry.reports.report import Facts, Headline, Part, Plot, Report, Section
from concord_registry.signatures.card import cautions, outline, score_cuts
from concord_registry.signatures.document import Signature
from concord_registry.signatures.path import Scored

PAGE_HEIGHT = 710
NO_RESULT = (
    "A no-call has no score, and says nothing about the patient's outcome, either way. "
    "Correct the cause, and score the sample again."
)
NO_RESULT_FOR_DOCTOR = (
    "The sample did not pass the test's quality checks, so it has no score. This says nothing "
    "about the patient's outcome, either way. Ask the laboratory whether to send another specimen."
)
# The fields that identify the patient and the specimen, and their labels.
IDENTITY = {
    "date_of_birth": "Date of birth",
    "record_number": "Record number",
    "requested_by": "Requested by",
    "specimen": "Specimen",
    "collected": "Collected",
    "received": "Received",
}
SIGN_OUT = {
    "comment": "Comment",
    "laboratory": "Laboratory",
    "signed_by": "Signed out by",
    "reported": "Reported",
}


@dataclass(frozen=True, eq=False)
class PatientPages(Mapping[str, Report]):
    """The pages of one recorded scoring, by sample id. Each is made when it is asked for.

    `recorded` holds the results as the ledger has them; `rows` gives each sample's row.
    """

    signature: Signature
    entry: Entry
    recorded: Scored
    rows: Mapping[str, int]
    warnings: Sequence[str] = ()
    # The warnings that arose after the scoring, such as a retirement. They name no other patient.
    since: Sequence[str] = ()
    # Each clinical variable's value in each row, or None where it could not be used.
    variables: Mapping[str, Sequence[float | str | None]] = field(default_factory=dict)
    details: PageDetails = field(default_factory=PageDetails)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __contains__(self, sample: object) -> bool:
        return sample in self.rows

    def __repr__(self) -> str:
        return f"<{len(self)} patient page(s) of ledger entry {self.entry.seq}>"

    def __getitem__(self, sample: str) -> Report:
        row = self.rows[sample]
        call, reason = self.recorded.call[row], self.recorded.reason[row]
        headlines, result = _no_call(reason) if call == NO_CALL else self._result(row)
        noted = (
            "Part of the measurement could not be used, so the score is less certain than usual. "
            f"The laboratory's note: {_plain(reason)}."
        )
        details = self.details.of(sample)
        patient = details.get("patient")
        page = Report(
            title=f"{patient}: sample {sample}" if patient else f"Sample {sample}",
            kind="Patient result",
            summary=f"Intended use: {self.signature.intended_use}",
            headlines=headlines,
            cautions=[*([noted] if reason and call != NO_CALL else []), *self._cautions],
            facts=_labelled(details, IDENTITY),
            sections=[
                result,
                *self._clinical(row),
                Section("Test and sign-out", [Facts(self._sign_out(details))]),
            ],
            footer=self._footer,
        )
        return replace(page, print_scale=_print_scale(page))

    def file_names(self) -> dict[str, str]:
        """Name each page so that none replaces another, even where file names ignore case.

        The entry's number keeps the pages of an earlier scoring.
        """
        stems = {sample: re.sub(r"[^A-Za-z0-9._-]", "_", sample)[:80] for sample in self}
        uses = Counter(stem.lower() for stem in stems.values())
        for sample, stem in stems.items():
            if stem != sample or uses[stem.lower()] > 1:
                stems[sample] += "~" + hashlib.sha256(sample.encode()).hexdigest()[:12]
        return {sample: f"entry{self.entry.seq}-{stem}.html" for sample, stem in stems.items()}

    def save(self, folder: str | os.PathLike[str]) -> dict[str, Path]:
        """Write every page, and give each sample's file."""
        names = self.file_names()
        with private_folder(Path(folder)):
            return {
                sample: self[sample].save(Path(folder, names[sample]))
                for sample in track(self, len(self), "Writing pages")
            }

    @cached_property
    def _shared_plot(self) -> SharedPlot:
        return SharedPlot("Score and reference", self.signature)

    @cached_property
    def _cautions(self) -> list[str]:
        """A run's own warnings may name other patients' files or ids, so a page only cites them."""
        of_run = len(self.warnings) - len(self.since)
        cited = (
            f"The run that included this sample has {of_run} warning(s). Before acting on this "
            f"result, ask the laboratory about them (its ledger entry {self.entry.seq})."
        )
        return [cited, *self.since] if of_run else list(self.since)

    @cached_property
    def _footer(self) -> str:
        entry, count = self.entry, len(cautions(self.signature))
        limits = f"The laboratory holds {count} note(s) on this test's limits. " if count else ""
        return (
            f"{limits}{CLAIM} For the laboratory: ledger entry {entry.seq} {entry.hash}; "
            f"digest {entry.data.digest}."
        )

    @cached_property
    def _components(self) -> dict[str, str]:
        return {name: str(part.meaning) for name, _, part in outline(self.signature, nested=False)}

    def _result(self, row: int) -> tuple[list[Headline], Section]:
        signature, recorded = self.signature, self.recorded
        score, percentile = float(recorded.score[row]), float(recorded.percentile[row])
        digits, meaning = digits_needed(score, percentile, signature), signature.meaning
        headlines = [
            Headline("Result", recorded.call[row]),
            Headline("Score", f"{score:.{digits}g}", f"higher means {meaning.higher}"),
        ]
        if signature.thresholds.by_class:
            reading = "The result is the class with the highest score. The score is not a risk."
            parts: list[Part] = [f"Score: {meaning.text}. {reading}", _class_table(recorded, row)]
        else:
            among = f"of the test's {signature.reference.samples:,} reference samples"
            # Rounded down, so that it never overstates.
            headlines.append(Headline("Higher than", f"{int(100 * percentile)}%", among))
            parts = [
                f"Score: {meaning.text}. A {meaning.favourable} score is favourable.",
                self._shared_plot.marked_at(score),
                _range_table(signature, digits),
            ]
        if signature.components:
            rows: list[list[Cell]] = [
                [name, float(recorded.components[name][row]), meaning]
                for name, meaning in self._components.items()
            ]
            parts.append(Table(title="", columns=["Component", "Score", "Meaning"], rows=rows))
        return headlines, Section("Score and reference", parts)

    def _clinical(self, row: int) -> list[Section]:
        facts: dict[str, object] = {}
        for name, values in self.variables.items():
            value = values[row]
            facts[name] = (
                f"{value:.10g}" if isinstance(value, float) else value or "no usable value"
            )
        return [Section("Clinical values given", [Facts(facts)])] if facts else []

    def _sign_out(self, details: Mapping[str, str]) -> dict[str, object]:
        entry = self.entry
        name, _, number = entry.data.version.rpartition(":")
        return {
            "Test": f"{name}, version {number}",
            "Scored": f"{when(entry.time)}, by {entry.person}",
            **_labelled(details, SIGN_OUT),
        }


def _labelled(details: Mapping[str, str], labels: Mapping[str, str]) -> dict[str, str]:
    return {label: details[name] for name, label in labels.items() if name in details}


def _range_table(signature: Signature, digits: int) -> Table:
    """Give each call's range of scores, without the percentiles that may define it."""
    rows = [[row[0], *row[-2:]] for row in call_table(signature, digits).rows]
    return Table(title="", columns=["Result", "Score", "Reference samples"], rows=rows)


def _class_table(recorded: Scored, row: int) -> Table:
    """List a sample's score for each class, highest first."""
    scores = {name: float(column[row]) for name, column in recorded.components.items()}
    rows: list[list[Cell]] = [
        [name, scores[name]] for name in sorted(scores, key=lambda n: -scores[n])
    ]
    return Table(title="", columns=["Class", "Score"], rows=rows)


def _no_call(reason: str) -> tuple[list[Headline], Section]:
    note = Facts({"The laboratory's note": _plain(reason)})
    return [Headline("Result", "No result")], Section(
        "Why there is no result", [NO_RESULT_FOR_DOCTOR, note]
    )


def _plain(reason: str) -> str:
    """Drop a QC reason's statistics, and its guesses at what is wrong with the file."""
    unlike = "the measurements are unlike those of the samples on which the test was set up"
    reason = re.sub(r"unlike the reference \([^;]*", unlike, reason)
    return re.sub(r" \([^()]*\d[^()]*\)", "", reason)


def _print_scale(page: Report) -> float:
    """Give a scale at which the page fits one sheet of A4 or Letter.

    Heights are in points, rounded up from those of the stylesheet.
    """

    def height(text: object, per_line: int, line: float = 14) -> float:
        return line * (1 + len(str(text)) // per_line)

    used = (
        200 + height(page.title, 40, 21) + height(page.summary, 85) + height(page.footer, 115, 11)
    )
    used += max(height(h.value, 16, 18) + height(h.note, 30, 12) for h in page.headlines)
    used += sum(10 + height(caution, 85) for caution in page.cautions)
    parts = [part for section in page.sections for part in section.parts]
    for part in (Facts(page.facts), *parts):
        if isinstance(part, Table):
            used += 35 + sum(5 + height(max(map(str, row), key=len), 40, 12) for row in part.rows)
        elif isinstance(part, Facts):
            used += sum(3 + height(value, 65) for value in part.values.values())
        else:
            used += 20 + 72 * part.height if isinstance(part, Plot) else height(part, 85)
    return min(1.0, PAGE_HEIGHT / used)


def digits_needed(score: float, percentile: float, signature: Signature) -> int:
    """Give enough digits that a value just under a threshold does not read as equal to it."""
    pairs = [(score, cut) for cut in score_cuts(signature)]
    if signature.thresholds.scale == "percentile":
        pairs += [(percentile, cut) for cut in signature.thresholds.cuts]
    for digits in range(4, 17):
        if all(
            value >= cut or f"{value:.{digits}g}" != f"{cut:.{digits}g}" for value, cut in pairs
        ):
            return digits
    return 17
