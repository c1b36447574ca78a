"""Opens, amends and closes trials."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from concord_contracts.cohort import Cohort, Floats, Positions
from concord_contracts.errors import InputError, PluginError, StateError
from concord_contracts.progress import log
from concord_registry.access.approval import append_reviewed, check_reason, review
from concord_registry.canonical import canonical
from concord_registry.context import Context
from concord_registry.ledger import kinds
from concord_registry.ledger.entry import Entry
from concord_registry.ledger.state import Trial
from concord_registry.plugins import Plugins
from concord_registry.scoring.batches import Batch, check_expected
from concord_registry.signatures.document import Signature
from concord_registry.signatures.panel import Preprocessor, installed_transform
from concord_registry.signatures.verification import Scorer
from concord_registry.store.arrays import unpack_values
from concord_registry.store.entries import read_numbered
from concord_registry.store.store import Store, Transaction
from concord_registry.trials.assignments import is_void, read_all, table
from concord_registry.trials.protocol import (
    Protocol,
    ProtocolSource,
    Terms,
    check_fits,
    read_protocol,
)
from concord_registry.trials.runs import TrialSnapshot
from concord_registry.variables import Variables


def open_trial(
    context: Context, source: ProtocolSource, reason: str, accept_cautions: bool
) -> Trial:
    protocol, identifier = read_protocol(source), secrets.token_hex(16)
    with context.store.writing() as transaction:
        transaction.require("open a trial", "approver")
        terms, _ = _terms(transaction, context, protocol)
        append_reviewed(
            transaction,
            terms.signing(kinds.Open, check_reason(reason)),
            accept_cautions,
            identifier,
        )
    return transaction.state.trials[identifier]


def close_trial(store: Store, name: str, reason: str) -> Trial:
    with store.writing() as transaction:
        transaction.require("close a trial", "approver")
        trial = transaction.state.trial(name)
        transaction.append(kinds.Close(trial=name, reason=check_reason(reason)), trial.id)
    return transaction.state.trials[trial.id]


def amend_trial(
    context: Context,
    name: str,
    ref: str | None,
    protocol: ProtocolSource | None,
    reason: str,
    dry_run: bool,
    accept_cautions: bool,
) -> pd.DataFrame:
    """Pin another version, or put a whole new protocol in force, and compare the calls.

    A dry run needs no approval, as the comparison is what an approver wants to see first.
    """
    change = ref if protocol is None else read_protocol(protocol)
    if change is None or (ref is not None and protocol is not None):
        raise InputError("An amendment takes a version or --protocol.", "Give one.")
    with context.store.writing() as transaction:
        transaction.require("amend a trial", "approver")
        old = TrialSnapshot.read(transaction, name)
        old.trial.require_open()
        if isinstance(change, str):
            change = _carried_over(transaction, old.terms, change)
        if change.trial != name:
            raise InputError(f"The protocol is for {change.trial}, not {name}.", "Check the file.")
        terms, scorer = _terms(transaction, context, change)
        amendment = terms.signing(kinds.Amend, check_reason(reason))
        if terms.protocol == old.terms.protocol:
            raise StateError(f"{name} has these terms already.", "There is nothing to do.")
        compared = _compare(transaction, context.plugins, old.trial, terms, scorer)
        if dry_run:
            for caution in review(transaction, transaction.state.versions[terms.version]):
                log.warning(caution)
        else:
            append_reviewed(transaction, amendment, accept_cautions, old.trial.id)
    compared.attrs = {"from": old.terms.version, "to": terms.version}
    return compared


def _terms(transaction: Transaction, context: Context, protocol: Protocol) -> tuple[Terms, Scorer]:
    version = transaction.state.resolve(protocol.signature, protocol.digest)
    check_expected(version, protocol.digest)
    transaction.state.require_locked(version)
    scorer = context.scorers.load(transaction, version)
    protocol = protocol.model_copy(update={"signature": version.ref, "digest": version.digest})
    check_fits(protocol, scorer.signature.thresholds)
    terms = Terms(
        trial=protocol.trial,
        version=version.ref,
        digest=version.digest,
        thresholds=scorer.signature.thresholds,
        protocol=protocol,
    )
    return terms, scorer


def _carried_over(transaction: Transaction, old: Terms, ref: str) -> Protocol:
    """Keep the protocol under another version, unless its numbers would change their meaning."""
    versions = (transaction.state.resolve(name) for name in (old.version, ref))
    before, after = (Signature.from_bytes(transaction.get(v.digest, v.ref)) for v in versions)
    same_scores = before.known_answers == after.known_answers
    scales = {before.thresholds.scale, after.thresholds.scale}
    same_zone = scales == {"percentile"} or (len(scales) == 1 and same_scores)
    if (old.protocol.controls and not same_scores) or (old.protocol.borderline and not same_zone):
        raise InputError(
            f"The protocol's control ranges or borderline zone were set for {old.version}, and "
            f"{ref} has another scale.",
            "Give a whole new protocol with --protocol.",
        )
    return old.protocol.model_copy(update={"signature": ref, "digest": None})


def _compare(
    transaction: Transaction, plugins: Plugins, trial: Trial, terms: Terms, scorer: Scorer
) -> pd.DataFrame:
    """Give each current assignment beside what the new terms make of its stored values."""
    histories, _ = read_all(transaction, trial)
    current = [history[-1] for history in histories.values() if not is_void(history[-1])]
    compared = table(current, trial)[["subject", "sample", "call", "arm", "score"]]
    if not current:
        return compared.assign(new_call="", new_arm="", new_score=0.0, reclassified=False, note="")
    values, lacking = _stored_values(transaction, plugins, current, scorer)
    cohort = Cohort(pd.Index(compared["subject"], dtype=object), scorer.reads, values)
    batch = Batch.score(transaction.state.versions[terms.version], scorer, cohort)
    batch.record(transaction, kinds.Rescore, trial.id)
    # A no-call for want of values that were never stored says nothing of the subject.
    unknown = (lacking > 0) & np.isnan(batch.scored.score)
    calls = pd.Series(batch.scored.call).mask(unknown, None)
    arms = calls.map(terms.protocol.arms)
    changed = (calls != compared["call"]) | (arms != compared["arm"])
    notes = [
        f"{count} of the new version's features were not stored" if count else reason
        for count, reason in zip(lacking, batch.scored.reason, strict=True)
    ]
    return compared.assign(
        new_call=calls,
        new_arm=arms,
        new_score=batch.scored.score,
        reclassified=changed.astype("boolean").mask(unknown),
        note=notes,
    )


def _stored_values(
    transaction: Transaction, plugins: Plugins, current: Sequence[Entry], scorer: Scorer
) -> tuple[Floats, Positions]:
    """Give the stored values as `scorer` reads them, and how many of its features each lacks."""
    values = np.full((len(current), len(scorer.reads)), np.nan)
    lacking = np.zeros(len(current), dtype=np.intp)
    places: dict[int, list[int]] = {}
    for place, entry in enumerate(current):
        places.setdefault(entry.data.run, []).append(place)
    reads = cache(
        lambda digest: _reads(Signature.from_bytes(transaction.get(digest, "A signature")), plugins)
    )
    for run in read_numbered(transaction.connection, places):
        here = places[run.seq]
        try:
            old = reads(run.data.digest)
        except PluginError:
            # Only the old version's transform can say which stored value is which.
            lacking[here] = len(scorer.feature_reads)
            continue
        parts = [transaction.get(digest, "A run's input") for digest in run.data.inputs]
        stored = unpack_values(parts, len(old))[[current[place].data.row for place in here]]
        columns = old.get_indexer(scorer.reads)
        values[here] = np.where(columns < 0, np.nan, stored[:, columns])
        lacking[here] = len({*scorer.feature_reads, *scorer.variables.reads}.difference(old))
    return values, lacking


def _reads(signature: Signature, plugins: Plugins) -> pd.Index[str]:
    """Give a version's input ids without its method, whose loss may be why the trial is amended."""
    if not signature.components:
        variables = pd.Index(Variables(signature.variables).reads, dtype=object)
        return Preprocessor(
            signature.panel, installed_transform(signature.panel, plugins)
        ).reads.append(variables)
    first, *rest = (
        _reads(Signature.from_bytes(canonical(c.document)), plugins) for c in signature.components
    )
    return first.append(rest).unique()
