"""Holds MLflow against the ledger."""

from __future__ import annotations

from collections.abc import Mapping

from concord_contracts.errors import StoreError, listed
from concord_registry.audit.tables import Fault
from concord_registry.ledger.state import LedgerState
from concord_registry.ledger.versions import Version
from concord_registry.mlflow_mirror.mirror import ENTRY, STATE
from concord_registry.store.store import Store

STATES = {"register": "draft", "retire": "retired"}
# Reports, metrics and people's own tags may be added later. Nothing may be added to these.
SEALED = ("file model/", "parameter ", "tag concord.")


class Listed:
    """MLflow's versions. They are read before the ledger, so MLflow can only seem to lag."""

    def __init__(self, store: Store, head: int) -> None:
        self._store, self._head = store, head
        self._tags = store.catalogue.versions()
        self.notes: list[str] = []

    def check(self, state: LedgerState) -> list[Fault]:
        faults, unknown = [], dict(self._tags)
        for version in state.versions.values():
            tags, seq = unknown.pop((version.name, version.number), None), version.registration.seq
            name = f"{version.ref}, which ledger entry {seq} registered,"
            if tags is None:
                if seq <= self._head:
                    faults.append(Fault(seq, f"{name} is missing from MLflow."))
            elif changed := self._changes(version) + self._state_changes(version, tags):
                faults.append(
                    Fault(seq, f"MLflow's copy of {name} was altered: {listed(changed)}.")
                )
        for (name, number), tags in unknown.items():
            text = f"MLflow lists {name}:{number}, which the ledger does not know"
            if tags.get(STATE, "draft") != "draft" or ENTRY in tags:
                faults.append(Fault(self._head + 1, f"{text}, as signed."))
            else:
                self.notes.append(
                    f"{text}, so it cannot score. If its registration was interrupted, run that "
                    "command again."
                )
        return faults

    def _changes(self, version: Version) -> list[str]:
        try:
            now = self._store.catalogue.snapshot(version.name, version.number)
        except StoreError:
            # This raises if MLflow itself has gone down, which is no sign of an alteration.
            self._store.catalogue.versions(version.name)
            return ["its run or files cannot be read"]
        recorded = version.registration.data["catalogue"]
        added = [key for key in now if key not in recorded and key.startswith(SEALED)]
        return [key for key, value in recorded.items() if now.get(key) != value] + added

    def _state_changes(self, version: Version, tags: Mapping[str, str]) -> list[str]:
        """MLflow may lag behind the ledger, but only as far as its own entry tag admits."""
        marks = ["", *(str(entry.seq) for entry in version.history[1:])]
        if (mark := tags.get(ENTRY, "")) not in marks:
            return [f"tag {ENTRY} names entry {mark}, which the ledger lacks as its signing"]
        since = version.history[marks.index(mark) :]
        if tags.get(STATE) not in {STATES.get(entry.kind, "locked") for entry in since}:
            return [f"tag {STATE}"]
        if tags[STATE] != version.state:
            self.notes.append(
                f"MLflow still shows {version.ref} as {tags[STATE]}; it is {version.state}. The "
                "next registration or signing catches it up."
            )
        return []
