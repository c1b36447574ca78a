"""Rules for a version's life: registered, locked or imported, approved, retired."""

from collections.abc import Sequence
from dataclasses import replace

from concord_contracts.errors import IntegrityError, NotAllowedError, StateError
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.state import LedgerState
from concord_registry.ledger.versions import Version


def register(state: LedgerState, entry: Entry) -> LedgerState:
    state.require(entry.content["key"], "register a version", "author")
    data = entry.data
    version = Version(data["name"], data["number"], data["digest"], "draft", (entry,))
    if version.ref in state.versions:
        raise StateError(f"{version.ref} is registered already.", "Run `concord audit verify`.")
    return state.with_version(version)


def named_version(state: LedgerState, entry: Entry) -> Version:
    """Give the version that an entry is about."""
    version = state.versions.get(entry.data["version"])
    if version is None or version.digest != entry.data["digest"]:
        raise StateError(f"{entry.data['version']} does not have that digest.", "Sign it again.")
    return version


def _signed(state: LedgerState, entry: Entry) -> Version:
    version = named_version(state, entry)
    return replace(version, history=(*version.history, entry))


def lock(state: LedgerState, entry: Entry) -> LedgerState:
    state.require(entry.content["key"], "lock a version", "author")
    version = _signed(state, entry)
    if version.state != "draft":
        raise StateError(
            f"{version.ref} is {version.state}, and only a draft can be locked.",
            "Name a draft from `concord list` as NAME:VERSION.",
        )
    state.require_components(version)
    return state.with_version(replace(version, state="locked"))


def approve(state: LedgerState, entry: Entry) -> LedgerState:
    person = state.require(entry.content["key"], "approve a version", "approver")
    version = named_version(state, entry)
    if version.state != "locked":
        raise StateError(
            f"{version.ref} is {version.state}, and only a locked version can be approved.",
            "Name a locked one from `concord list` as NAME:VERSION.",
        )
    state.require_components(version)
    # A new key under the same name is still the same person. Another store's names mean nothing.
    own = {
        signing.action
        for signing in version.signings
        if signing.key == person.key
        or (not signing.imported and signing.person.casefold() == person.name.casefold())
    }
    if "lock" in own:
        raise NotAllowedError(
            f"{person.name} locked {version.ref}, and so cannot approve it.",
            "Ask a second person. The owner admits one with "
            "`concord people add NAME PUBLIC_KEY --role approver`.",
        )
    if "approve" in own:
        raise StateError(
            f"{person.name} approved {version.ref} already.", "There is nothing to do."
        )
    return state.with_version(_signed(state, entry))


def check_carried(signings: Sequence[Entry], digest: str) -> None:
    """Hold another store's signings to the rules that need no knowledge of its people."""
    for signing in signings:
        signing.check()
        if "signature" not in signing.content or signing.data["digest"] != digest:
            raise signing.fault("is not a signing of this signature")
    lockers, approvers = (
        {s.content["key"] for s in signings if s.kind == kind} for kind in ("lock", "approve")
    )
    if not lockers or lockers & approvers or {s.kind for s in signings} - {"lock", "approve"}:
        raise IntegrityError(
            "The signings are not a lock and other people's approvals.", "Export the version again."
        )


def accept(state: LedgerState, entry: Entry) -> LedgerState:
    """An import locks a version, and brings its signings from another store."""
    state.require(entry.content["key"], "import a version", "author")
    version = _signed(state, entry)
    if version.state == "retired":
        raise StateError(
            f"This signature is {version.ref} here, which is retired.", "It cannot come back."
        )
    check_carried([Entry.from_portable(s) for s in entry.data["signings"]], version.digest)
    state.require_components(version)
    return state.with_version(replace(version, state="locked"))


def retire(state: LedgerState, entry: Entry) -> LedgerState:
    state.require(entry.content["key"], "retire a version", "approver")
    version = _signed(state, entry)
    if version.state == "retired":
        raise StateError(f"{version.ref} is retired already.", "There is nothing to do.")
    return state.with_version(replace(version, state="retired"))
