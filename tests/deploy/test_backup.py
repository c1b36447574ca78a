import shutil
from contextlib import closing

import pytest

from concord_contracts.errors import StoreError
from concord_registry import Registry
from concord_registry.store import copy as copying
from concord_registry.store.keys import create_key
from tests.support import sql, study


def test_a_backup_is_a_store_and_restores_to_one(concord, registry, store, one, tmp_path):
    registry.score("sim", one)
    expected = registry.audit_verify(), registry.audit_replay()
    ran = concord("store", "backup", tmp_path / "backup")
    assert (ran.code, expected[0].head in ran.out) == (0, True)
    assert not (tmp_path / "backup").stat().st_mode & 0o077
    registry.close()
    shutil.rmtree(store)
    assert concord("--store", tmp_path / "new", "store", "restore", tmp_path / "backup").code == 0
    for name in ("backup", "new"):
        with closing(Registry(tmp_path / name)) as copy:
            assert (copy.audit_verify(), copy.audit_replay()) == expected
        assert not (tmp_path / name / "records.db").stat().st_mode & 0o007
        assert sql(tmp_path / name / "records.db", "PRAGMA journal_mode") == [("wal",)]
    assert Registry(tmp_path / "new").rethreshold("sim", [0.7], "after").ref == "sim:2"


def test_what_is_recorded_during_a_backup_is_wholly_left_out(registry, one, tmp_path, monkeypatch):
    def meanwhile(view, read_head=copying.read_head):
        head = read_head(view)
        registry.score("sim", one)
        return head

    before = registry.audit_verify()
    monkeypatch.setattr(copying, "read_head", meanwhile)
    assert registry.store_backup(tmp_path / "backup").entries == before.entries
    assert Registry(tmp_path / "backup").audit_verify() == before
    assert registry.audit_verify().entries == before.entries + 1


def test_a_backup_that_fails_leaves_nothing(concord, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(copying, "read_head", full)
    ran = concord("store", "backup", tmp_path / "backups" / "today")
    assert (ran.code, "No space" in ran.err) == (2, True)
    assert not list((tmp_path / "backups").iterdir())


def test_nothing_is_overwritten(concord, store, template, one):
    for arguments, cause in {
        ("backup", one): "is not empty",
        ("backup", one.parent): "is not empty",
        ("backup", store / "inside"): "inside the store",
        ("restore", template): "none is ever overwritten",
        ("restore", one.parent): "There is no store",
    }.items():
        ran = concord("store", *arguments)
        assert (ran.code, cause in ran.err) == (2, True), ran.err


def test_a_backup_takes_the_auditor_role(concord, tmp_path):
    create_key(tmp_path / "stranger")
    ran = concord("--key", tmp_path / "stranger", "store", "backup", tmp_path / "backup")
    assert (ran.code, "auditor" in ran.err, (tmp_path / "backup").exists()) == (2, True, False)


@pytest.mark.sqlite
def test_a_backup_that_was_altered_is_not_restored(concord, store, tmp_path):
    sql(store / "records.db", "DELETE FROM entries WHERE seq = 2")
    assert concord("--store", tmp_path / "new", "store", "restore", store).code == 3
    assert not (tmp_path / "new").exists()


def test_no_backup_is_made_without_the_catalogue(concord, store, tmp_path):
    (store / "mlflow.db").unlink()
    ran = concord("store", "backup", tmp_path / "backup")
    assert (ran.code, "none of this store's" in ran.err) == (2, True)
    assert not (tmp_path / "backup").exists()


@pytest.mark.sqlite
def test_no_second_ledger_is_started_on_a_catalogue(store):
    """This is a server's store, to someone who forgot CONCORD_DATABASE_URL."""
    (store / "records.db").unlink()
    with pytest.raises(StoreError, match="there are no records"):
        Registry(store).train(study())
    assert not (store / "records.db").exists()
    with closing(Registry(store)) as other, pytest.raises(StoreError, match="another store's"):
        other._store.create()
        other.train(study())
