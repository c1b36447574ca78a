"""Trials: opening them, assigning arms, and following their course."""

from collections.abc import Mapping, Sequence

import pandas as pd

from concord_contracts.errors import InputError
from concord_registry.ledger.state import Trial
from concord_registry.readers.sources import Source
from concord_registry.registry.base import Base
from concord_registry.scoring.batches import several
from concord_registry.trials import assign as assigning
from concord_registry.trials import correct as correcting
from concord_registry.trials import lifecycle as governing
from concord_registry.trials import status
from concord_registry.trials.protocol import ProtocolSource, read_protocol
from concord_registry.trials.status import TrialStatus


class Trials(Base):
    def trial_open(
        self, protocol: ProtocolSource, reason: str = "opened", *, accept_cautions: bool = False
    ) -> Trial:
        """Open a trial on a locked, approved version. `protocol` is a file or a mapping.

        As for `approve`, any caution that you have not accepted before needs `accept_cautions`.
        """
        with self._store.recording_refusal("open"):
            return governing.open_trial(self._context, protocol, reason, accept_cautions)

    def trial_assign(
        self,
        trial: str,
        expression: Source | Sequence[Source],
        subjects: Source | Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Score one run, and give each of its subjects their standing assignment.

        `subjects` maps samples to subjects, as a mapping or a table with the columns `sample` and
        `subject`. The result's `attrs` hold how many assignments are `new`, and any `warnings`.

        A run that fails its controls or is held assigns nobody. It is recorded, and `StateError`
        gives the causes and its ledger entry.
        """
        return assigning.assign(self._context, trial, several(expression), subjects)

    def trial_release(self, trial: str, entry: int, reason: str) -> pd.DataFrame:
        """Sign the release of the held run in a ledger `entry`, and assign its subjects.

        It takes an approver, and returns what `trial_assign` does. A drift that is released
        becomes the trial's baseline. `NotFoundError` means that the entry is no held run of this
        trial, and `StateError` that later records rule the release out.
        """
        with self._store.recording_refusal("release", trial=trial) as about:
            return assigning.release(self._context, trial, entry, reason, about)

    def trial_correct(
        self,
        trial: str,
        subject: str,
        reason: str,
        *,
        arm: str | None = None,
        expression: Source | Sequence[Source] | None = None,
        sample: str | None = None,
        void: bool = False,
    ) -> pd.DataFrame:
        """Supersede an assignment: by another `arm`, from the right `expression`, or as `void`."""
        if (arm is not None) + (expression is not None) + void != 1:
            raise InputError("A correction takes one of --arm, --file and --void.", "Give one.")
        if expression is not None:
            return correcting.correct_values(
                self._context, trial, subject, several(expression), sample, reason
            )
        if sample is not None:
            raise InputError("--sample names a sample in --file.", "Give that file too.")
        return correcting.correct_arm(self._store, trial, subject, arm, reason)

    def trial_amend(
        self,
        trial: str,
        ref: str | None = None,
        *,
        reason: str,
        protocol: ProtocolSource | None = None,
        dry_run: bool = False,
        accept_cautions: bool = False,
    ) -> pd.DataFrame:
        """Move to another approved version, or to a whole new `protocol`.

        Earlier assignments stand. Each is returned beside what the new terms make of its stored
        values, and whether it would be `reclassified`. A `dry_run` only makes that comparison.
        As for `approve`, any caution that you have not accepted before needs `accept_cautions`.
        """
        with self._store.recording_refusal("amend", trial=trial):
            change = ref if protocol is None else read_protocol(protocol)
            if change is None or (ref is not None and protocol is not None):
                raise InputError("An amendment takes a version or --protocol.", "Give one.")
            return governing.amend_trial(
                self._context, trial, change, reason, dry_run, accept_cautions
            )

    def trial_close(self, trial: str, reason: str) -> Trial:
        """End a trial for good. The signing vouches for all of its records."""
        with self._store.recording_refusal("close", trial=trial):
            return governing.close_trial(self._store, trial, reason)

    def trial_status(self, trial: str) -> TrialStatus:
        """Give accrual, arm counts, no-calls, positivity and control scores over time."""
        with self._store.reading() as transaction:
            transaction.require("see a trial's status", *status.READERS)
            return status.status(transaction, transaction.state.trial(trial))

    def trial_list(self) -> pd.DataFrame:
        """Give every trial, its state and the version that it pins."""
        with self._store.reading() as transaction:
            transaction.require("list trials", *status.READERS)
            return status.listing(transaction.state)
