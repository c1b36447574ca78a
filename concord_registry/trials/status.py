"""How a trial is going: accrual, arms, no-calls, positivity and controls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from msgspec.structs import asdict

from concord_contracts.method import NO_CALL
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.state import LedgerState, Trial
from concord_registry.outputs import to_records
from concord_registry.scoring.batches import unpack_results
from concord_registry.store.indexes import mentioning
from concord_registry.store.store import Store, Transaction
from concord_registry.trials.assignments import (
    duplicate_warnings,
    history_table,
    is_void,
    read_all,
    table,
)
from concord_registry.trials.holds import recorded_holds
from concord_registry.trials.protocol import Terms

if TYPE_CHECKING:
    from concord_registry.reports import Report

READERS = ("operator", "approver", "auditor")
TABLES = ("accrual", "arms", "controls", "holds", "run_warnings", "assignments", "history")
WARNINGS_SHOWN = 5


@dataclass(frozen=True)
class TrialStatus:
    """Counts are of current assignments that are not void.

    `assignments` has each subject's current one, and `history` the superseded ones too.
    `holds` has a row for each cause of each held run, and `run_warnings` one for each warning.
    """

    summary: dict[str, Any]
    accrual: pd.DataFrame
    arms: pd.DataFrame
    controls: pd.DataFrame
    holds: pd.DataFrame
    run_warnings: pd.DataFrame
    assignments: pd.DataFrame
    history: pd.DataFrame
    trial: Trial

    def to_dict(self) -> dict[str, Any]:
        return self.summary | {name: to_records(getattr(self, name)) for name in TABLES}

    def report(self) -> Report:
        from concord_registry.reports.trial import status_report

        tables = {name: getattr(self, name) for name in TABLES}
        terms = Terms.of(self.trial.terms[-1]).model_dump()
        return status_report(self.summary, tables, terms, self.trial.history)


def read_status(store: Store, name: str) -> TrialStatus:
    with store.reading() as transaction:
        transaction.require("see a trial's status", *READERS)
        return status(transaction, transaction.state.trial(name))


def status(transaction: Transaction, trial: Trial) -> TrialStatus:
    histories, entries = read_all(transaction, trial)
    runs = [entry for entry in entries if entry.kind == "run"]
    holds, warnings = _holds(transaction, trial, entries), _warnings(runs)
    waiting = holds[holds["state"] == "held"].drop_duplicates("entry")[["entry", "detail"]]
    terms = [Terms.of(data) for data in trial.terms]
    arms = list(dict.fromkeys(arm for each in terms for arm in each.protocol.arms.values()))
    kept = [history for history in histories.values() if not is_void(history[-1])]
    counted = table([history[-1] for history in kept], trial)
    positive = {each.version: each.positive for each in terms}
    counted["positive"] = counted["call"] == counted["signature"].map(positive)
    counted["enrolled"] = [history[0].time for history in kept]
    every = [entry for history in histories.values() for entry in history]
    summary = {
        **describe(transaction.state, trial),
        **_rates(counted),
        "positive_call": terms[-1].positive,
        "borderline": int(counted["borderline"].sum()),
        "retests": sum(e.kind == "assign" and e.data.attempt > 1 for e in every),
        "corrections": sum(entry.kind == "correct" for entry in every),
        "void": len(histories) - len(kept),
        "runs": len(runs),
        "failed_runs": sum(not run.data.passed for run in runs),
        "held_runs": len(waiting),
        "warnings": [
            *(f"The run of entry {seq} is held. {text}" for seq, text in waiting.to_numpy()),
            *duplicate_warnings(histories),
            *_latest(warnings),
        ],
    }
    sizes = counted["arm"].value_counts().reindex(arms, fill_value=0)
    latest = [history[-1] for history in histories.values()]
    return TrialStatus(
        summary,
        _accrual(counted, arms),
        pd.DataFrame({"arm": arms, "subjects": sizes.array, "share": (sizes / len(kept)).array}),
        _controls(runs),
        holds,
        warnings,
        table(latest, trial),
        history_table(histories, trial),
        trial,
    )


def describe(state: LedgerState, trial: Trial) -> dict[str, Any]:
    version = state.versions[trial.ref]
    stopped = trial.state == "open" and state.is_stopped(version)
    return {
        "trial": trial.name,
        "state": "stopped" if stopped else trial.state,
        "signature": version.ref,
        "digest": version.digest,
        "opened": trial.history[0].time,
        "amendments": len(trial.terms) - 1,
    }


def list_trials(store: Store) -> pd.DataFrame:
    with store.reading() as transaction:
        transaction.require("list trials", *READERS)
    state = transaction.state
    rows = [describe(state, trial) for trial in state.trials.values()]
    columns = ["trial", "state", "signature", "digest", "opened", "amendments"]
    return pd.DataFrame(rows, columns=columns)


def _rates(counted: pd.DataFrame) -> dict[str, Any]:
    subjects, positives = len(counted), int(counted["positive"].sum())
    no_calls = int((counted["call"] == NO_CALL).sum())
    return {
        "subjects": subjects,
        "no_calls": no_calls,
        "no_call_rate": no_calls / subjects if subjects else None,
        "positives": positives,
        "positivity": positives / (subjects - no_calls) if subjects > no_calls else None,
    }


def _accrual(counted: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """Give a row for each day, week or month, as suits the span, by when subjects first came."""
    days = pd.DatetimeIndex([time[:10] for time in counted["enrolled"]])
    rows: list[dict[str, Any]] = []
    if len(days):
        span = (days.max() - days.min()).days
        periods = days.to_period("D" if span <= 31 else "W" if span <= 182 else "M")
        for period in pd.period_range(periods.min(), periods.max()):
            part = counted[periods == period]
            rows.append(
                {"from": f"{period.start_time:%Y-%m-%d}", "to": f"{period.end_time:%Y-%m-%d}"}
                | {"accrued": int((periods <= period).sum()), **_rates(part)}
                | {f"arm_{arm}": int((part["arm"] == arm).sum()) for arm in arms}
            )
    columns = ["from", "to", "subjects", "accrued", *(f"arm_{arm}" for arm in arms)]
    columns += ["no_calls", "no_call_rate", "positives", "positivity"]
    return pd.DataFrame(rows, columns=columns).astype({"no_call_rate": float, "positivity": float})


def _holds(transaction: Transaction, trial: Trial, entries: Sequence[Entry]) -> pd.DataFrame:
    releases = {entry.data.run: entry for entry in entries if entry.kind == "release"}
    rows = []
    for run in (entry for entry in entries if entry.kind == "run" and entry.data.holds):
        about = (run.seq, run.time, len(run.data.subjects))
        decision = ("held", "", "")
        if release := releases.get(run.seq):
            decision = ("released", release.person, release.data.reason)
        elif trial.is_amended_since(run.seq) or _is_replaced(transaction, run):
            decision = ("superseded", "", "")
        rows += [(*about, h.cause, h.text, *decision) for h in recorded_holds(run)]
    columns = ["entry", "time", "subjects", "cause", "detail", "state", "released_by", "reason"]
    return pd.DataFrame(rows, columns=columns)


def _is_replaced(transaction: Transaction, run: Entry) -> bool:
    """Whether any of a held run's subjects or samples has been assigned since."""
    samples, _ = unpack_results(transaction.get(run.data.results, "A result"))
    subjects = run.data.subjects
    ids = [*subjects, *samples[: len(subjects)]]
    return max(mentioning(transaction.connection, ids, run.trial), default=0) > run.seq


def _warnings(runs: Sequence[Entry]) -> pd.DataFrame:
    rows = [(run.seq, run.time, text) for run in runs for text in run.data.warnings]
    return pd.DataFrame(rows, columns=["entry", "time", "warning"])


def _latest(warnings: pd.DataFrame) -> list[str]:
    distinct = warnings.drop_duplicates("warning", keep="last").to_numpy()
    shown = [f"Run of entry {seq}: {text}" for seq, _, text in distinct[-WARNINGS_SHOWN:]]
    more = len(distinct) - len(shown)
    return shown + ([f"The table run_warnings has {more} earlier one(s)."] if more else [])


def _controls(runs: Sequence[Entry]) -> pd.DataFrame:
    rows = [
        {"entry": run.seq, "time": run.time, "passed": not control.fault, **asdict(control)}
        for run in runs
        for control in run.data.controls
    ]
    columns = ["entry", "time", "control", "score", "low", "high", "passed", "fault"]
    return pd.DataFrame(rows, columns=columns).astype({"score": float, "passed": bool})
