"""Follows a ledger from its first entry, holding each to the hashes and the rules. No I/O."""

from __future__ import annotations

from dataclasses import replace

from concord_contracts.errors import IntegrityError, RefusedError
from concord_registry.identity import folded
from concord_registry.ledger.entry import GENESIS, MALFORMED, RESTORE, Entry
from concord_registry.ledger.rules import RULES, SCORING_ROLES, replay
from concord_registry.ledger.rules.trials import running
from concord_registry.ledger.rules.versions import named_version
from concord_registry.ledger.state import LedgerState
from concord_registry.store.indexes import ASSIGNING_KINDS
from concord_registry.trials.assignments import Latest, check_succession

# Who may have written each unsigned kind that releases a result.
ROLES = {
    "score": SCORING_ROLES,
    "run": ("operator", "approver"),
    "assign": ("operator",),
    "rescore": ("approver",),
}


class Chain:
    """The ledger so far. It remembers the state and open trials' subjects, but no results."""

    def __init__(self) -> None:
        self.state = LedgerState()
        self.seq, self.hash, self._time = 0, GENESIS, ""
        self._allowed: set[tuple[str, ...]] = set()
        self._subjects: dict[str, dict[str, Latest]] = {}
        # By trial: the run that may assign now, any release that allows it, and the held runs.
        self._runs: dict[str, tuple[Entry, Entry | None]] = {}
        self._held: dict[str, dict[int, Entry]] = {}

    def follow(self, entry: Entry) -> None:
        """Take the next entry, or raise `IntegrityError`."""
        self._check_place(entry)
        entry.check()
        self._check_link(entry)
        try:
            if entry.kind in RULES:
                self.state = replay(self.state, entry)
                self._allowed.clear()
            else:
                self.state.check_follows(entry)
                if entry.kind in ROLES:
                    self._check_allowed(entry)
            if entry.trial:
                self._follow_trial(entry)
        except RefusedError as error:
            raise entry.disallowed(error) from None
        except MALFORMED:
            raise entry.fault("is malformed") from None
        self.seq, self.hash, self._time = entry.seq, entry.hash, entry.time

    def follow_header(self, entry: Entry) -> None:
        """Take the next entry without its body."""
        self._check_place(entry)
        entry.check_header()
        self._check_link(entry)
        if entry.kind in RULES:
            self.state = replace(self.state, seq=entry.seq, after=entry.hash)
        self.seq, self.hash, self._time = entry.seq, entry.hash, entry.time

    def skip_to(self, entry: Entry) -> None:
        """Take a later entry. Those that are passed over must be unsigned, and in no trial."""
        self.seq, self.hash = entry.seq - 1, entry.previous
        self.follow(entry)

    def require_through(self, seq: int) -> None:
        if self.seq < seq:
            raise IntegrityError(f"Ledger entry {self.seq + 1} is missing.", RESTORE)

    def _check_place(self, entry: Entry) -> None:
        if entry.seq != self.seq + 1:
            self.require_through(entry.seq - 1)
            raise entry.fault("is out of place")

    def _check_link(self, entry: Entry) -> None:
        if entry.previous != self.hash:
            raise entry.fault(f"does not follow entry {self.seq}, so one of them was replaced")
        if entry.time < self._time:
            raise entry.fault("is dated before the entry that it follows")

    def _check_allowed(self, entry: Entry) -> None:
        content, data, state = entry.content, entry.data, self.state
        key = content["key"]
        if entry.kind != "assign" and not (data["samples"] >= 0 and content["objects"][0]):
            raise entry.fault("is malformed")
        # `_check_run` holds an assignment that names a release to that release.
        roles = ("approver",) if entry.kind == "assign" and "release" in data else ROLES[entry.kind]
        case = (
            entry.kind,
            *roles,
            entry.trial,
            key,
            content["person"],
            data["version"],
            data["digest"],
        )
        if person := state.people.get(key):
            person.require_current(entry.time)
        if case in self._allowed:
            return
        if state.require(key, "record this", *roles).name != content["person"]:
            raise entry.fault("names someone other than the holder of its key")
        state.require_locked(named_version(state, entry))
        if entry.kind != "score":
            pinned = running(state, entry).ref
            if entry.kind != "rescore" and pinned != data["version"]:
                raise entry.fault("uses a version that the trial did not pin")
        self._allowed.add(case)

    def _follow_trial(self, entry: Entry) -> None:
        if entry.kind == "run":
            self._runs[entry.trial] = entry, None
            if entry.data.get("holds"):
                self._held.setdefault(entry.trial, {})[entry.seq] = entry
        elif entry.kind == "release":
            self._follow_release(entry)
        elif entry.kind == "close":
            self._subjects.pop(entry.trial, None)
            self._held.pop(entry.trial, None)
        elif entry.kind in ASSIGNING_KINDS:
            subjects = self._subjects.setdefault(entry.trial, {})
            subject = folded(entry.data["subject"])
            check_succession(subjects.get(subject), entry, self.state.trials[entry.trial])
            subjects[subject] = Latest.of(entry)
            if entry.kind == "assign":
                self._check_run(entry, subject)

    def _follow_release(self, entry: Entry) -> None:
        if (run := self._held.get(entry.trial, {}).pop(entry.data["run"], None)) is None:
            raise entry.fault("releases a run that was not held")
        if any(entry.data[name] != run.data[name] for name in ("holds", "digest")):
            raise entry.fault("misstates the run that it releases")
        if self.state.trials[entry.trial].is_amended_since(run.seq):
            raise entry.fault("releases a run from before an amendment")
        self._runs[entry.trial] = run, entry

    def _check_run(self, entry: Entry, subject: str) -> None:
        run, release = self._runs.get(entry.trial, (None, None))
        if run is None or run.seq != entry.data["run"] or not run.data["passed"]:
            raise entry.fault("does not follow a run that passed its controls")
        if run.data.get("holds") and release is None:
            raise entry.fault("follows a run that was held, and not released")
        if entry.data.get("release") != (release and release.seq):
            raise entry.fault("does not name the release of its run")
        if release and entry.content["key"] != release.content["key"]:
            raise entry.fault("was not made by whoever released its run")
        if folded(run.data["subjects"][entry.data["row"]]) != subject:
            raise entry.fault("takes the result of another subject")
