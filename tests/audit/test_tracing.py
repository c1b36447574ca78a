"""Following a cohort, a sample or a day through the ledger."""

# ruff: noqa: F811

import json
from datetime import time

import pytest

from concord_contracts.errors import IntegrityError, NotAllowedError, NotFoundError, RefusedError
from concord_registry.audit.replay import replay
from concord_registry.audit.selection import ledger_time
from concord_registry.canonical import canonical, digest_of
from concord_registry.ledger.objects import pack_rows, unpack_pieces
from concord_registry.store.entries import read_numbered
from tests.audit.test_bundles import check, entries_of, files, resigned, unpack  # noqa: F401
from tests.trials.support import samples
from tests.trials.test_exchange import lab  # noqa: F401


def validate(registry, cohort):
    return registry.validate("sim:1", cohort.expression, cohort.clinical, response="response")


def test_a_validation_cohort_is_traced_replayed_and_kept_out_of_bundles(
    registry,
    acting,
    new_patients,
    discovery,
    lab,
    check,
    tmp_path,
):
    before, validation = registry.audit_replay().results, validate(registry, new_patients)
    assert registry.audit_replay().identical == before + 120
    with registry._store.reading() as transaction:
        (entry,) = read_numbered(transaction.connection, [validation.entry])
        stored = transaction.get_many([entry.data.digest, *entry.data.objects()], "It")
        rows = [json.loads(row) for row in unpack_pieces(stored[entry.data.rows])]
        rows[4]["score"] += 1e-6
        stored[entry.data.rows] = pack_rows(rows)
        with pytest.raises(IntegrityError, match="NEW-005"):
            replay([entry], transaction.state, lambda _: stored, registry._context.plugins)

    registry.score("sim:2", samples(0, 1, prefix="LATER"))
    assert set(registry.audit_log(cohort=validation.cohort)["sample"]) == {"", "LATER-001"}
    with pytest.raises(NotFoundError, match="No version"):
        registry.audit_log(cohort="0" * 12)
    assert list(registry.audit_log(subject="new-100")["kind"]) == ["validate"]
    tuned = discovery.expression.index[0]
    assert set(registry.audit_log(subject=tuned)["kind"]) == {"register"}
    assert acting("operator").audit_log(subject=tuned).empty

    with pytest.raises(RefusedError, match=tuned):
        validate(registry, discovery)
    registry.audit_export(tmp_path / "v.zip", version="sim:1")
    bundle = unpack(tmp_path / "v.zip")
    assert check(bundle).results == 7
    assert not any(tuned.encode() in content for content in bundle.values())

    registry.export("sim:2", tmp_path / "sim.json")
    lab.import_(tmp_path / "sim.json", registry.people_key())
    lab.score("sim", samples(0, 1, prefix="FAR"))
    assert "FAR-001" in set(lab.audit_log(cohort=validation.cohort)["sample"])
    assert lab.audit_as_of("2999-01-01")["approved_by"][0] == "approver (imported)"


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("2026-03-14", "2026-03-14T00:00:00.000000Z", "2026-03-14T23:59:59.999999Z"),
        ("2026-03-14-05:00", "2026-03-14T05:00:00.000000Z", "2026-03-15T04:59:59.999999Z"),
        ("2026-03-14 +01:00", "2026-03-13T23:00:00.000000Z", "2026-03-14T22:59:59.999999Z"),
        ("2026-03-14 00:30+01:00", "2026-03-13T23:30:00.000000Z", "2026-03-13T23:30:00.000000Z"),
    ],
)
def test_a_day_may_be_that_of_another_zone(text, start, end):
    assert (ledger_time(text, time.min), ledger_time(text, time.max)) == (start, end)


def test_as_of_says_when_a_day_had_more_than_one_answer(registry):
    closed = registry.audit_log(kind="close")["time"][0]
    assert closed in registry.audit_as_of(closed[:10], trial="C").attrs["warnings"][0]
    for moment in (closed, "2999-01-01"):
        assert registry.audit_as_of(moment, trial="C").attrs["warnings"] == []


def test_a_strangers_attempt_to_export_is_recorded_as_a_strangers(registry, acting, tmp_path):
    with pytest.raises(NotAllowedError):
        acting("stranger").audit_export(tmp_path / "c.zip", trial="C")
    (last,) = registry.audit_log(last=1).itertuples()
    assert (last.kind, last.trial) == ("refusal", "C")
    assert last.person.endswith("(key not admitted)")


def test_not_even_the_exporter_can_change_an_arm_in_the_table(files, check, keys):
    table = files["assignments.csv"].replace(b",observe,", b",drug,")
    manifest = json.loads(files["manifest.json"])
    old = digest_of(files["assignments.csv"])
    manifest["payload"] = manifest["payload"].replace(old, digest_of(table))
    forged = files | {"assignments.csv": table, "manifest.json": canonical(manifest)}
    with pytest.raises(IntegrityError, match="does not agree with the ledger"):
        check(resigned(forged, entries_of(files), keys / "auditor"))
