"""A bundle's front page."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from concord_registry.access import people
from concord_registry.audit.bundles import layout
from concord_registry.audit.checkpoints import Checkpoint
from concord_registry.ledger.state import LedgerState
from concord_registry.ledger.versions import Version
from concord_registry.reports import Facts, Headline, Report, Section
from concord_registry.reports.trial import FOLD, titled
from concord_registry.signatures.document import Signature
from concord_registry.trials.status import TrialStatus

ROWS_SHOWN = 2000


def trial_index(
    state: LedgerState, head: Checkpoint, status: TrialStatus, log: pd.DataFrame
) -> Report:
    report = status.report()
    refs = dict.fromkeys(terms["version"] for terms in status.trial.terms)
    files = {layout.ASSIGNMENTS: "Every assignment, superseded ones too"}
    sections = [
        _contents(head, files),
        *report.sections,
        _signings(state, [state.versions[ref] for ref in refs]),
        _log(log[log["kind"] != "assign"], "Assignments are listed above."),
    ]
    return replace(report, kind="Audit bundle", sections=sections)


def version_index(
    state: LedgerState, head: Checkpoint, version: Version, content: bytes, log: pd.DataFrame
) -> Report:
    signature, kinds = Signature.from_bytes(content), log["kind"].value_counts()
    return Report(
        version.ref,
        kind="Audit bundle",
        summary="The records of this version outside trials; each trial has a bundle of its own. "
        "Times are UTC.",
        headlines=[
            Headline("State", version.state),
            Headline("Approvals", len(version.signed("approve"))),
            Headline("Validations", int(kinds.get("validate", 0))),
            Headline("Scorings", int(kinds.get("score", 0))),
        ],
        facts={
            "Intended use": signature.intended_use,
            "Method": signature.method.name,
            "Score": str(signature.meaning),
            "Calls": str(signature.thresholds),
            "Digest": version.digest,
        },
        sections=[_contents(head, {}), _signings(state, [version]), _log(log)],
    )


def _contents(head: Checkpoint, more: dict[str, str]) -> Section:
    facts = {
        "Exported": f"{head.time[:19].replace('T', ' ')} by {head.person}",
        "Last ledger entry": head.seq,
        "Its hash": head.hash,
        **more,
        layout.LOG: "These entries, with a row for each result",
        layout.LEDGER: "Every header of the ledger; the bodies of these entries, and of signings "
        "about people and versions",
        layout.OBJECTS: "The signatures, and the inputs and results to replay",
        layout.MANIFEST: "The exporter's signature over all of this",
    }
    advice = (
        "This page proves nothing by itself. Get the public key of the store's owner by another "
        "route, and run: concord audit verify-bundle BUNDLE --owner-key OWNER.pub"
    )
    return Section("This bundle", [advice, Facts(facts)])


def _signings(state: LedgerState, versions: Iterable[Version]) -> Section:
    signings = pd.DataFrame(
        [
            (v.ref, s.action, s.signer, s.time, s.reason, " ".join(s.accepted_cautions), s.entry)
            for v in versions
            for s in v.signings
        ],
        columns=["version", "action", "person", "time", "reason", "accepted_cautions", "entry"],
    )
    admitted = people.listing(state)
    for name in ("admitted", "revoked"):
        admitted[name] = [time and time[:10] for time in admitted[name]]
    return Section("Who signed", [titled("Versions", signings), titled("People", admitted)])


def _log(log: pd.DataFrame, note: str = "") -> Section:
    if len(log) > ROWS_SHOWN:
        note += f" These are the first {ROWS_SHOWN:,} of {len(log):,}; {layout.LOG} has all."
    shown = log[["seq", "time", "kind", "person", "detail"]].rename(columns={"seq": "entry"})
    return Section("Ledger", [titled("Entries", shown.head(ROWS_SHOWN), note.strip())], FOLD)
