"""The auditor's calls."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from concord_registry.audit.as_of import as_of
from concord_registry.audit.bundles.layout import Manifest
from concord_registry.audit.bundles.verify import BundleCheck, check_bundle
from concord_registry.audit.bundles.write import write_bundle
from concord_registry.audit.checkpoints import Checkpoint
from concord_registry.audit.log import read_log
from concord_registry.audit.replay import Replay, replay
from concord_registry.audit.selection import Filters, Moment, select
from concord_registry.audit.verification import Verification, verify, write_checkpoint
from concord_registry.registry.base import Base
from concord_registry.store.store import PathLike


class Auditing(Base):
    def audit_log(
        self,
        *,
        version: str | None = None,
        trial: str | None = None,
        subject: str | None = None,
        person: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        cohort: str | None = None,
        kind: str | None = None,
        before: int | None = None,
        last: int | None = None,
    ) -> pd.DataFrame:
        """Give the ledger's entries that pass every filter, or the `last` so many rows.

        `subject` is a subject or sample id, which an operator may look up too. `cohort` is a
        digest, and finds the versions made from that cohort or validated on it, and whom they
        scored. With those two, each result has a row of its own. `before` is an entry's number,
        for paging.
        """
        filters = Filters(version, trial, subject, person, since, until, cohort, kind, before)
        return read_log(self._store, filters, last)

    def audit_as_of(
        self, time: Moment, version: str | None = None, *, trial: str | None = None
    ) -> pd.DataFrame:
        """Give each version's state, thresholds and signers at a time. A date means its end."""
        return as_of(self._store, time, version, trial)

    def audit_verify(self, checkpoint: PathLike | Sequence[PathLike] = ()) -> Verification:
        """Check chain, signings, objects, look-up tables and MLflow, or raise `IntegrityError`."""
        return verify(self._store, _files(checkpoint))

    def audit_checkpoint(self, output: PathLike) -> Checkpoint:
        """Verify the records, and write their signed head, to keep apart from the store."""
        return write_checkpoint(self._store, Path(output))

    def audit_replay(
        self,
        *,
        version: str | None = None,
        trial: str | None = None,
        subject: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Replay:
        """Recompute recorded results from their stored inputs, or raise `IntegrityError`."""
        filters = Filters(version, trial, subject, since=since, until=until)
        with self._store.reading() as transaction:
            transaction.require("replay results", "auditor")
            fetch = partial(transaction.get_many, what="A signature, input or result")
            return replay(
                select(transaction, filters), transaction.state, fetch, self._context.plugins
            )

    def audit_export(
        self, output: PathLike, *, trial: str | None = None, version: str | None = None
    ) -> Manifest:
        """Write one archive with the records of a trial, or of a version outside trials."""
        with self._store.recording_refusal("audit export", trial=trial, ref=version):
            return write_bundle(self._store, Path(output), trial, version)

    def audit_verify_bundle(
        self, file: PathLike, owner_key: PathLike, checkpoint: PathLike | Sequence[PathLike] = ()
    ) -> BundleCheck:
        """Check and replay an archive against the owner's public key. This needs no store."""
        return check_bundle(Path(file), owner_key, self._context.plugins, _files(checkpoint))


def _files(given: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
