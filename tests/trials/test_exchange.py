import json
import re
import shutil
from contextlib import closing

import pandas as pd
import pytest

from concord_contracts.errors import InputError, IntegrityError, NotAllowedError, StateError
from concord_registry import Registry
from concord_registry.access import signed_files
from tests.support import sql
from tests.trials.support import count, protocol, samples


@pytest.fixture
def exported(registry, tmp_path):
    registry.trial_assign("T", samples())
    registry.export("sim:2", tmp_path / "sim.json")
    return tmp_path / "sim.json"


@pytest.fixture
def lab(tmp_path, keys, template):
    """A new store with another owner. MLflow's emptied database saves making one."""
    folder = tmp_path / "lab"
    folder.mkdir()
    shutil.copy(template / "mlflow.db", folder)
    for table in ("model_version_tags", "model_versions", "registered_models"):
        sql(folder / "mlflow.db", f"DELETE FROM {table}")
    opened = Registry(folder, keys / "stranger")
    yield opened
    opened.close()


def test_an_import_keeps_digest_scores_and_signings(registry, exported, lab, tmp_path):
    version = lab.import_(exported, registry.people_key())
    assert (version.ref, version.state) == ("sim:1", "locked")
    assert [(s.action, s.imported) for s in version.signings] == [
        ("register", False),
        ("lock", True),
        ("approve", True),
        ("import", False),
    ]
    here, there = registry.score("sim:2", samples()), lab.score("sim", samples())
    pd.testing.assert_frame_equal(
        here.drop(columns="signature"), there.drop(columns="signature"), check_exact=True
    )
    assert lab.diagnostics("sim") == []
    assert lab.trial_open(protocol(digest=version.digest), accept_cautions=True).state == "open"
    assert lab.import_(exported, registry.people_key()).history == version.history
    lab.audit_verify()

    lab.export("sim", tmp_path / "onward.json")
    onward = json.loads(json.loads((tmp_path / "onward.json").read_text())["payload"])
    assert [signing["kind"] for signing in onward["signings"]] == ["lock", "approve"]
    lab.retire("sim", "withdrawn")
    with pytest.raises(StateError, match="retired"):
        lab.import_(exported, registry.people_key(), name="other")


def test_a_later_approval_is_carried_by_a_second_import(registry, acting, lab, keys, tmp_path):
    file = tmp_path / "draft.json"
    with pytest.raises(StateError, match="draft"):
        registry.export("sim-draft", file)
    assert not file.exists()
    acting("author").lock("sim-draft", "frozen")
    acting("author").export("sim-draft", file)
    lab.import_(file, keys / "author.pub")
    with pytest.raises(StateError, match="not approved"):
        lab.trial_open(protocol(signature="sim-draft"), accept_cautions=True)
    lab.people_add("visitor", keys / "author.pub", "approver")
    with pytest.raises(NotAllowedError, match="cannot approve"):
        Registry(tmp_path / "lab", keys / "author").approve(
            "sim-draft", "mine", accept_cautions=True
        )
    acting("approver").approve("sim-draft", "reviewed", accept_cautions=True)
    acting("author").export("sim-draft", file)
    version = lab.import_(file, keys / "author.pub")
    assert [len(version.signed(action)) for action in ("lock", "approve")] == [1, 1]


def test_only_the_owner_makes_another_stores_approver_count(
    registry, exported, lab, keys, tmp_path
):
    """Otherwise one person could approve with a key that they had made for the purpose."""
    lab.people_add("both", keys / "author.pub", ["author", "approver"])
    with closing(Registry(tmp_path / "lab", keys / "author")) as both:
        both.import_(exported, registry.people_key())
        with pytest.raises(StateError, match="not approved by a second person"):
            both.trial_open(protocol())
        both.approve("sim", "what I imported", accept_cautions=True)
        with pytest.raises(StateError, match="not approved by a second person"):
            both.trial_open(protocol())
        lab.people_add("visitor", keys / "approver.pub", "approver")
        assert both.trial_open(protocol()).state == "open"
    lab.people_revoke("visitor")
    lab.audit_verify()


def test_an_export_holds_no_patient_ids_or_values(exported, discovery, store):
    text = exported.read_text()
    assert not any(prefix in text for prefix in ("NEW-0", "SIM-0", "LINE-0"))
    numbers = set(re.findall(r"\d+\.\d+", text))
    for frame in (samples(), discovery.expression):
        assert max(len(numbers & set(map(str, row))) for row in frame.to_numpy().tolist()) < 40
    assert count(store, "export") == 1


def test_a_wrong_signer_or_an_altered_file_imports_nothing(
    registry, exported, keys, tmp_path, monkeypatch
):
    lab, signer, text = Registry(tmp_path / "none"), registry.people_key(), exported.read_text()
    with pytest.raises(IntegrityError, match="not signed with the key"):
        lab.import_(exported, keys / "approver.pub")
    for content, error in [
        (text.replace("reviewed", "REVIEWED"), IntegrityError),
        (text.replace(":[0.2]", ":[0.3]"), IntegrityError),
        (text[:-100], InputError),
        ("[" * 100_000, InputError),
        ("", InputError),
    ]:
        exported.write_text(content)
        with pytest.raises(error):
            lab.import_(exported, signer)
    exported.write_text(text)
    monkeypatch.setattr(signed_files, "LARGEST_FILE", 1000)
    with pytest.raises(InputError, match="is over"):
        lab.import_(exported, signer)
    assert not (tmp_path / "none").exists()


@pytest.mark.sqlite
def test_an_export_never_replaces_a_file_of_the_store(concord, store):
    assert concord("export", "sim:1", "-o", store / "records.db").code == 2
    assert concord("list").code == 0
