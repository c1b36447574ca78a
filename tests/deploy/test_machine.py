"""What the machine can get wrong: its clock, its key files, and its SQLite library."""

import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from concord_contracts.errors import InputError, StoreError
from concord_registry.ledger.entry import timestamp
from concord_registry.store.keys import create_key, load_key
from concord_registry.store.records import Records


def set_clock(monkeypatch, days):
    moment = datetime.now(UTC) + timedelta(days)
    monkeypatch.setattr("concord_registry.ledger.entry.now", lambda: timestamp(moment))
    return f"{moment:%Y-%m-%d}"


def test_a_clock_a_year_ahead_records_nothing(concord, registry, one, monkeypatch):
    before = registry.audit_verify()
    with monkeypatch.context() as patch:
        wrong = set_clock(patch, 365)
        for command in (("score", "sim", one), ("lock", "sim-draft", "--reason", "test")):
            ran = concord(*command)
            assert ran.code == 2 and f"clock says {wrong}" in ran.err, ran.err
            assert ran.out == ""
    assert registry.audit_verify() == before


def test_a_store_that_lay_idle_goes_on_once_the_date_is_confirmed(concord, one, monkeypatch):
    monkeypatch.setenv("CONCORD_TODAY", set_clock(monkeypatch, 365))
    assert concord("score", "sim", one).code == 0
    monkeypatch.delenv("CONCORD_TODAY")
    set_clock(monkeypatch, 365 + 179)
    ran = concord("score", "sim", one)
    assert ran.code == 0 and "clock" not in ran.err, ran.err


def test_a_clock_behind_the_ledger_is_named(concord, one, monkeypatch):
    set_clock(monkeypatch, -30)
    ran = concord("score", "sim", one)
    assert ran.code == 0 and "clock is behind" in ran.err, ran.err


def test_a_passphrase_at_first_use_encrypts_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("CONCORD_KEY", "")
    monkeypatch.setenv("CONCORD_KEY_PASSPHRASE", "correct horse")
    assert load_key().public == (tmp_path / "concord" / "id_ed25519.pub").read_text().strip()
    with pytest.raises(TypeError, match="password"):
        load_ssh_private_key((tmp_path / "concord" / "id_ed25519").read_bytes(), None)
    for wrong in ("", "wrong"):
        monkeypatch.setenv("CONCORD_KEY_PASSPHRASE", wrong)
        with pytest.raises(InputError, match="CONCORD_KEY_PASSPHRASE"):
            load_key()


def test_a_key_without_a_passphrase_opens_whatever_the_variable_says(tmp_path, monkeypatch):
    create_key(tmp_path / "key")
    monkeypatch.setenv("CONCORD_KEY_PASSPHRASE", "for another key")
    assert load_key(tmp_path / "key").public == (tmp_path / "key.pub").read_text().strip()


def test_a_terminal_is_asked_for_the_passphrase(tmp_path):
    create_key(tmp_path / "key", "correct horse")
    keyboard, terminal = pty.openpty()
    script = "from concord_registry.store.keys import load_key; print(load_key('key').public)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # In a session of its own, it cannot reach the terminal that runs the tests.
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        stdin=terminal,
        start_new_session=True,
        **pipes,
    ) as process:
        prompt = process.stderr.read(len("Passphrase for key: "))
        os.write(keyboard, b"correct horse\n")
        out, err = process.communicate(timeout=120)
    os.close(keyboard)
    os.close(terminal)
    assert prompt == b"Passphrase for key: ", prompt + err
    assert out == (tmp_path / "key.pub").read_bytes()


@pytest.mark.parametrize("mode", [0o640, 0o604])
def test_a_key_that_others_can_read_is_refused(concord, tmp_path, mode):
    create_key(tmp_path / "key")
    (tmp_path / "key").chmod(mode)
    ran = concord("--key", tmp_path / "key", "people", "key")
    assert ran.code == 2 and "chmod 600" in ran.err, ran.err


def test_no_writer_starts_until_the_last_ones_commit_has_returned(store, monkeypatch):
    """SQLite checkpoints inside COMMIT, after it has released its own lock. See store/sqlite.py."""
    monkeypatch.setattr("concord_registry.store.sqlite.WAIT_SECONDS", 0)
    first, second = Records(store), Records(store)
    outcomes = []

    def commit_then_let_another_try(connection):
        connection.commit()
        with pytest.raises(StoreError, match="Another process has been writing"), second.writing():
            pass
        outcomes.append("kept out")

    with first.writing() as connection:
        monkeypatch.setattr(connection.dialect, "do_commit", commit_then_let_another_try)
    assert outcomes == ["kept out"]
    first.close()
    second.close()
