"""Only a locked, verified version scores, and no result leaves unrecorded."""

import json
import stat
from importlib.metadata import EntryPoint

import msgspec
import numpy as np
import pytest

from concord_contracts.errors import IntegrityError, PluginError, StateError, StoreError
from concord_coxen.methods import CoxenPcr
from concord_registry import Registry
from concord_registry.canonical import canonical, digest_of
from concord_registry.ledger import kinds
from concord_registry.ledger.objects import read_results
from concord_registry.plugins import Plugins
from concord_registry.signatures.verification import Scorer
from concord_registry.store.arrays import unpack_values
from concord_registry.store.keys import create_key, load_key
from tests.audit import forging
from tests.support import sql


@pytest.fixture
def file(tmp_path, new_patients):
    new_patients.expression.iloc[:3].to_csv(tmp_path / "three.csv")
    return tmp_path / "three.csv"


def test_a_draft_or_retired_version_does_not_score(concord, registry, file):
    draft = concord("score", "sim-draft", file)
    assert (draft.code, draft.out, "concord lock sim-draft:1" in draft.err) == (2, "", True)
    assert concord("retire", "sim", "--reason", "superseded").code == 0
    retired = concord("score", "sim:1", file)
    assert (retired.code, retired.out, "is retired" in retired.err) == (2, "", True)
    assert concord("lock", "sim:1", "--reason", "again").code == 2
    assert registry.audit_log()["kind"].tolist()[-4:] == ["refusal", "retire", "refusal", "refusal"]
    assert concord("audit", "verify").code == 0


def test_a_version_retired_while_it_scores_releases_nothing(registry, store, file, monkeypatch):
    score = Scorer.score

    def retire_meanwhile(self, values):
        Registry(store).retire("sim:1", "just now")
        return score(self, values)

    monkeypatch.setattr(Scorer, "score", retire_meanwhile)
    with pytest.raises(StateError, match="retired"):
        registry.score("sim", file)


def test_the_mlflow_model_of_a_draft_does_not_score(load_model, store, new_patients):
    with pytest.raises(StateError, match="draft"):
        load_model(store, "sim-draft/1").predict(new_patients.expression)


def test_the_mlflow_model_keeps_to_its_own_version(registry, load_model, store, new_patients):
    model = load_model(store, "sim/1")
    registry.lock(registry.rethreshold("sim:1", [0.9], "test").ref, "test")
    assert set(model.predict(new_patients.expression)["signature"]) == {"sim:1"}
    registry.retire("sim:1", "superseded")
    with pytest.raises(StateError, match="retired"):
        model.predict(new_patients.expression)


def test_no_entry_gives_a_version_another_digest(registry):
    with registry._store.writing() as transaction:
        registration = transaction.state.resolve("sim:1").registration.data
        with pytest.raises(StateError, match="registered already"):
            transaction.append(msgspec.structs.replace(registration, digest="0" * 64))
        with pytest.raises(StateError, match="does not have that digest"):
            transaction.append(kinds.Lock(version="sim-draft:1", digest="0" * 64))


@pytest.mark.sqlite
def test_a_commit_waits_for_the_disk(registry):
    with registry._store.writing() as transaction:
        # 2 is FULL. Under less, a power cut can take back the last commits.
        assert transaction.connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2


def test_a_signing_states_who_when_and_why(concord):
    assert concord("lock", "sim-draft", "--reason", " ").code == 2
    concord("lock", "sim-draft", "--reason", "protocol 4")
    signing = json.loads(concord("show", "sim-draft", "--json").out)["history"][-1]
    assert (signing["action"], signing["reason"]) == ("lock", "protocol 4")
    assert signing["key"] == load_key().public and signing["time"].endswith("Z")


def test_a_strangers_key_can_read_but_not_sign_or_score(concord, tmp_path, file):
    create_key(tmp_path / "stranger")
    assert stat.S_IMODE((tmp_path / "stranger").stat().st_mode) == 0o600
    stranger = ["--key", tmp_path / "stranger"]
    assert concord(*stranger, "show", "sim").code == 0
    for command in (
        ["lock", "sim-draft", "--reason", "x"],
        ["score", "sim", file],
        ["audit", "log"],
    ):
        ran = concord(*stranger, *command)
        assert (ran.code, ran.out, "role" in ran.err) == (2, "", True)


def test_an_altered_signature_stops_scoring_with_exit_3(concord, registry, store, file):
    digest = registry.score("sim", file)["digest"][0]
    [(content,)] = sql(store / "records.db", "SELECT content FROM objects WHERE digest = ?", digest)
    altered = content.replace(b'"cuts":[0.', b'"cuts":[0.0')
    sql(store / "records.db", "UPDATE objects SET content = ? WHERE digest = ?", altered, digest)
    ran = concord("score", "sim", file)
    assert (ran.code, ran.out, "sim:1 was altered" in ran.err) == (3, "", True)
    with pytest.raises(IntegrityError):
        registry.score("sim", file)
    assert concord("audit", "verify").code == 3


def test_a_deleted_retirement_stops_scoring_with_exit_3(concord, registry, store, file):
    registry.retire("sim", "withdrawn")
    concord("score", "sim", file)
    sql(store / "records.db", "DELETE FROM entries WHERE kind = 'retire'")
    assert concord("score", "sim", file).code == 3


def test_a_lock_forged_with_the_right_hashes_stops_scoring(concord, registry, store, file):
    state = registry._store.state()
    draft = state.resolve("sim-draft")
    lock = forging.with_body(state.resolve("sim").history[-1], after=state.after)
    lock = forging.with_data(lock, version=draft.ref, digest=draft.digest)
    forging.rewrite(store, [*forging.read(store), lock])
    ran = concord("score", "sim-draft", file)
    assert (ran.code, "signature" in ran.err) == (3, True)


def test_a_signature_altered_in_mlflow_moves_no_score_and_is_named(
    concord, registry, load_model, store, new_patients
):
    before = registry.score("sim", new_patients.expression)
    for copy in store.rglob("signature.json"):
        if digest_of(copy.read_bytes()) == before["digest"][0]:
            document = json.loads(copy.read_bytes())
            document["thresholds"]["cuts"] = [0.01]
            copy.write_text(json.dumps(document))
    assert load_model(store, "sim/1").predict(new_patients.expression).equals(before)
    ran = concord("audit", "verify")
    assert (ran.code, "sim:1" in ran.err, "signature.json" in ran.err) == (3, True, True)


def test_a_plugin_upgrade_that_would_move_a_score_stops_scoring(concord, file, monkeypatch):
    score = CoxenPcr.score
    monkeypatch.setattr(CoxenPcr, "score", lambda *given: score(*given) + 1e-12)
    assert concord("score", "sim", file).code == 0
    monkeypatch.setattr(CoxenPcr, "score", lambda *given: score(*given) + 1e-7)
    ran = concord("score", "sim", file)
    assert (ran.code, ran.out, "known answers" in ran.err) == (3, "", True)
    assert concord("lock", "sim-draft", "--reason", "x").code == 3


def test_a_scorer_comes_only_from_bytes_that_verify(scorer):
    with pytest.raises(IntegrityError, match="digest"):
        Scorer(scorer.content + b" ", scorer.digest, Plugins())
    with pytest.raises(PluginError, match=r"Install concord-registry \d"):
        Scorer(scorer.content, scorer.digest, Plugins([EntryPoint("broken", "absent", "concord")]))
    newer = canonical(json.loads(scorer.content) | {"format": 99})
    with pytest.raises(StateError, match="format 99, written by Concord"):
        Scorer(newer, digest_of(newer), Plugins())


def test_expect_pins_the_digest(concord, registry, file):
    digest = registry.show("sim")["digest"]
    assert concord("score", "sim", file, "--expect", digest[:12]).code == 0
    assert concord("score", "sim", file, "--expect", "0" * 64).code == 3


def test_a_result_is_recorded_with_the_values_to_replay_it(registry, scorer, file, values):
    results = registry.score("sim", file)
    with registry._store.reading() as transaction:
        assert transaction.head.seq == results.attrs["entry"]
        recorded, *inputs = (transaction.get(d, "") for d in transaction.head.data.objects())
    assert [row.score for row in read_results(recorded)] == results["score"].tolist()
    np.testing.assert_array_equal(unpack_values(inputs, len(scorer.reads)), values[:3])


def test_a_result_that_cannot_be_recorded_does_not_leave(concord, file, tmp_path, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.", "Make room.")

    monkeypatch.setattr("concord_registry.store.store.insert_entries", fail)
    ran = concord("score", "sim", file, "-o", tmp_path / "out.csv")
    assert (ran.code, ran.out, list(tmp_path.glob("*out.csv"))) == (2, "", [])
