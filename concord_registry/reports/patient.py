"""A one-page result for each patient."""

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
        noted = [f"Features {reason}." if not self.signature.components else reason]
        page = Report(
            title=f"Sample {sample}",
            kind="Patient result",
            summary=f"Intended use: {self.signature.intended_use}",
            headlines=headlines,
            cautions=[*(noted if reason and call != NO_CALL else []), *self._cautions],
            sections=[
                result,
                *self._clinical(row),
                Section("Signature and record", [Facts(self._record())]),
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
            f"The run that included this sample has {of_run} warning(s). Read them in ledger "
            f"entry {self.entry.seq} before acting on this result."
        )
        return [cited, *self.since] if of_run else list(self.since)

    @cached_property
    def _footer(self) -> str:
        return " ".join([*cautions(self.signature), CLAIM])

    @cached_property
    def _components(self) -> dict[str, str]:
        return {name: str(part.meaning) for name, _, part in outline(self.signature, nested=False)}

    def _result(self, row: int) -> tuple[list[Headline], Section]:
        signature, recorded = self.signature, self.recorded
        score, percentile = float(recorded.score[row]), float(recorded.percentile[row])
        digits = telling_digits(score, percentile, signature)
        among = f"0 to 1, among {signature.reference.samples:,} reference samples"
        headlines = [
            Headline("Call", recorded.call[row], f"by {self.entry.data.version}"),
            Headline("Score", f"{score:.{digits}g}", f"higher means {signature.meaning.higher}"),
            Headline("Percentile", f"{percentile:.{digits}g}", among),
        ]
        plot = self._shared_plot.marked_at(score)
        parts: list[Part] = [plot]
        if signature.thresholds.by_class:
            parts.append(_class_table(recorded, row))
        else:
            parts.append(call_table(signature, digits))
        if signature.components:
            rows: list[list[Cell]] = [
                [name, float(recorded.components[name][row]), meaning]
                for name, meaning in self._components.items()
            ]
            parts.append(Table(title="", columns=["Component", "Score", "Meaning"], rows=rows))
        return headlines, Section(plot.title, parts)

    def _clinical(self, row: int) -> list[Section]:
        facts: dict[str, object] = {}
        for name, values in self.variables.items():
            value = values[row]
            facts[name] = (
                f"{value:.10g}" if isinstance(value, float) else value or "no usable value"
            )
        return [Section("Clinical values given", [Facts(facts)])] if facts else []

    def _record(self) -> dict[str, object]:
        entry, meaning = self.entry, self.signature.meaning
        reading = f"A {meaning.favourable} score is favourable."
        if self.signature.thresholds.by_class:
            reading = "The call is the class with the highest score. The score is not a risk."
        return {
            "What is scored": f"{meaning}. {reading}",
            "Version": f"{entry.data.version} ({self.signature.method.name})",
            "Digest": entry.data.digest,
            "Scored": f"{when(entry.time)}, by {entry.person}",
            f"Ledger entry {entry.seq}": entry.hash,
        }


def _class_table(recorded: Scored, row: int) -> Table:
    """List a sample's score for each class, highest first."""
    scores = {name: float(column[row]) for name, column in recorded.components.items()}
    rows: list[list[Cell]] = [
        [name, scores[name]] for name in sorted(scores, key=lambda n: -scores[n])
    ]
    return Table(title="", columns=["Class", "Score"], rows=rows)


def _no_call(reason: str) -> tuple[list[Headline], Section]:
    headline = Headline("Call", NO_CALL, "The sample did not pass quality control.")
    return [headline], Section("Why there is no call", [Facts({"Reason": reason}), NO_RESULT])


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
    for part in (part for section in page.sections for part in section.parts):
        if isinstance(part, Table):
            used += 35 + sum(5 + height(max(map(str, row), key=len), 40, 12) for row in part.rows)
        elif isinstance(part, Facts):
            used += sum(3 + height(value, 65) for value in part.values.values())
        else:
            used += 20 + 72 * part.height if isinstance(part, Plot) else height(part, 85)
    return min(1.0, PAGE_HEIGHT / used)


def telling_digits(score: float, percentile: float, signature: Signature) -> int:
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
