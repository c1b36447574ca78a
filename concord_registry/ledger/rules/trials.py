"""Rules for opening, amending, correcting and closing a trial, and for releasing a run."""

from dataclasses import replace

from concord_contracts.errors import NotFoundError, StateError
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.rules.versions import named_version
from concord_registry.ledger.state import LedgerState, Trial


def open_trial(state: LedgerState, entry: Entry) -> LedgerState:
    state.require(entry.content["key"], "open a trial", "approver")
    name = entry.data["trial"]
    for other in state.trials.values():
        if other.id == entry.trial or other.name.casefold() == name.casefold():
            raise StateError(
                f"The trial {other.name} exists already, and is {other.state}.",
                "Change an open trial with `concord trial amend`, or use another name.",
            )
    state.require_approved(named_version(state, entry))
    return state.with_trial(Trial(entry.trial, name, (entry,)))


def running(state: LedgerState, entry: Entry) -> Trial:
    """Give the entry's trial, which must be open."""
    if entry.trial not in state.trials:
        raise NotFoundError("Its trial was never opened.", "Open it first.")
    trial = state.trials[entry.trial]
    trial.require_open()
    return trial


def _extended(state: LedgerState, entry: Entry, action: str) -> LedgerState:
    state.require(entry.content["key"], action, "approver")
    trial = running(state, entry)
    return state.with_trial(replace(trial, history=(*trial.history, entry)))


def amend(state: LedgerState, entry: Entry) -> LedgerState:
    amended = _extended(state, entry, "amend a trial")
    state.require_approved(named_version(state, entry))
    return amended


def correct(state: LedgerState, entry: Entry) -> LedgerState:
    state.require(entry.content["key"], "correct an assignment", "approver")
    running(state, entry)
    return state


def release(state: LedgerState, entry: Entry) -> LedgerState:
    state.require(entry.content["key"], "release a held run", "approver")
    running(state, entry)
    state.require_locked(named_version(state, entry))
    return state


def close(state: LedgerState, entry: Entry) -> LedgerState:
    return _extended(state, entry, "close a trial")
