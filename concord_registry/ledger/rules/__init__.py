"""The rule of each signed kind of entry: who may sign it, when, and what it changes."""

from collections.abc import Callable
from dataclasses import replace

from concord_contracts.errors import RefusedError
from concord_registry.ledger.entry import MALFORMED, Entry
from concord_registry.ledger.rules import people, trials, versions
from concord_registry.ledger.state import LedgerState

SCORING_ROLES = ("operator", "author")

RULES: dict[str, Callable[[LedgerState, Entry], LedgerState]] = {
    "found": people.found,
    "admit": people.admit,
    "revoke": people.revoke,
    "register": versions.register,
    "lock": versions.lock,
    "approve": versions.approve,
    "import": versions.accept,
    "retire": versions.retire,
    "open": trials.open_trial,
    "amend": trials.amend,
    "correct": trials.correct,
    "release": trials.release,
    "close": trials.close,
}
TRIAL_KINDS = frozenset({"open", "amend", "correct", "release", "close"})


def follow(state: LedgerState, entry: Entry) -> LedgerState:
    """Give the state after a signed entry, or refuse the entry."""
    return replace(RULES[entry.kind](state, entry), seq=entry.seq, after=entry.hash)


def replay(state: LedgerState, entry: Entry) -> LedgerState:
    """Follow a stored signed entry, which must be intact and must have been allowed."""
    entry.check()
    state.check_follows(entry)
    if "signature" not in entry.content:
        raise entry.fault("is not signed")
    if bool(entry.trial) != (entry.kind in TRIAL_KINDS):
        raise entry.fault("has a trial id that does not suit its kind")
    try:
        after = follow(state, entry)
    except RefusedError as error:
        raise entry.disallowed(error) from None
    except MALFORMED:
        raise entry.fault("is malformed") from None
    if after.people[entry.content["key"]].name != entry.content["person"]:
        raise entry.fault("names someone other than the holder of its key")
    return after
