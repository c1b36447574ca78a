"""Rules for opening, amending, correcting and closing a trial, and for releasing a run."""

from dataclasses import replace

from concord_contracts.errors import NotFoundError, StateError
from concord_registry.store.ledger import Entry
from concord_registry.store.rules.versions import named_version
from concord_registry.store.standing import Standing, Trial


def open_trial(standing: Standing, entry: Entry) -> Standing:
    standing.require(entry.content["key"], "open a trial", "approver")
    name = entry.data["trial"]
    for other in standing.trials.values():
        if other.id == entry.trial or other.name.casefold() == name.casefold():
            raise StateError(
                f"The trial {other.name} exists already, and is {other.state}.",
                "Change an open trial with `concord trial amend`, or use another name.",
            )
    standing.require_approved(named_version(standing, entry))
    return standing.with_trial(Trial(entry.trial, name, (entry,)))


def running(standing: Standing, entry: Entry) -> Trial:
    """Give the entry's trial, which must be open."""
    if entry.trial not in standing.trials:
        raise NotFoundError("Its trial was never opened.", "Open it first.")
    trial = standing.trials[entry.trial]
    trial.require_open()
    return trial


def _extended(standing: Standing, entry: Entry, action: str) -> Standing:
    standing.require(entry.content["key"], action, "approver")
    trial = running(standing, entry)
    return standing.with_trial(replace(trial, history=(*trial.history, entry)))


def amend(standing: Standing, entry: Entry) -> Standing:
    amended = _extended(standing, entry, "amend a trial")
    standing.require_approved(named_version(standing, entry))
    return amended


def correct(standing: Standing, entry: Entry) -> Standing:
    standing.require(entry.content["key"], "correct an assignment", "approver")
    running(standing, entry)
    return standing


def release(standing: Standing, entry: Entry) -> Standing:
    standing.require(entry.content["key"], "release a held run", "approver")
    running(standing, entry)
    standing.require_locked(named_version(standing, entry))
    return standing


def close(standing: Standing, entry: Entry) -> Standing:
    return _extended(standing, entry, "close a trial")
