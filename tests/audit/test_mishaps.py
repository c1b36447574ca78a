"""Races, kills, a full disk and a read-only store. Children are forks, which start at no cost."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

from concord_contracts.errors import StateError, StoreError
from concord_contracts.simulation import patients
from concord_registry import Registry
from concord_registry.audit.erasure import Erasure
from concord_registry.mlflow_mirror.sync import open_mirror
from tests.trials.support import count, samples

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
NOBODY = 65534


def spawn(work):
    """Run `work(send)` in a fork. What it returns or raises is the last message."""
    receiver, sender = FORK.Pipe(duplex=False)

    def run():
        try:
            sender.send(work(sender.send))
        except Exception as error:
            sender.send(error)

    process = FORK.Process(target=run)
    process.start()
    sender.close()
    return process, receiver


def finish(process, receiver):
    message = receiver.recv()
    process.join()
    return message


def race(store, batch_of):
    barrier = FORK.Barrier(8)

    def work(number):
        registry, batch = Registry(store), batch_of(number)
        barrier.wait()
        return registry.trial_assign("T", batch)

    children = [spawn(lambda _, number=number: work(number)) for number in range(8)]
    return [finish(*child) for child in children]


def test_eight_processes_assigning_the_same_subjects_leave_one_assignment_each(store):
    before = count(store, "assign")
    results = race(store, lambda n: samples(n, 30 + n).sample(frac=1, random_state=n))
    assert sum(result.attrs["new"] for result in results) == 37
    assert len(pd.concat(results).drop_duplicates()) == count(store, "assign") - before == 37
    Registry(store).audit_verify()


def test_of_eight_processes_with_different_values_one_wins(store):
    results = race(store, lambda n: samples() + n / 1000)
    assert Counter(map(type, results)) == {pd.DataFrame: 1, StateError: 7}
    Registry(store).audit_verify()


def attempt(store, job, number, send):
    """Get ready, say so, and do one job. Its result is the acknowledgement."""
    registry = Registry(store)
    # A server may still be committing for the process that was killed last. This waits for it.
    with registry._store.writing() as transaction:
        versions = transaction.state.versions.values()
    if job == "assign":
        batch = patients(20, 100 + number, f"K{number}").expression
        send("ready")
        return registry.trial_assign("T", batch)
    if job == "erase":
        registry.score("sim:1", patients(3, 100 + number, f"E{number}").expression)
        send("ready")
        return registry.erase(f"E{number}-002", "soak")
    draft = next((version for version in versions if version.state == "draft"), None)
    open_mirror(registry._store).versions()
    if job == "lock":
        # No version has this cut, so it makes a draft, whatever a killed lock had committed.
        draft = draft or registry.rethreshold("sim:1", [-len(versions)], "to lock", scale="score")
        send("ready")
        return registry.lock(draft.ref, "soak")
    send("ready")
    return registry.rethreshold("sim:1", [1 + number], "soak", scale="score")


@pytest.mark.parametrize("kills", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_kills_at_random_moments_lose_nothing_acknowledged(
    store, template, kills, tmp_path, monkeypatch
):
    # A killed child leaves its temporary files behind.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # Warm the imports that the children will need, on another store's files.
    Registry(shutil.copytree(template, store.with_name("warm"))).rethreshold("sim:1", [0.7], "warm")
    rng, acknowledged, interrupted = random.Random(0), [], []
    spans = {"register": 1.0, "lock": 0.3, "assign": 0.1, "erase": 0.1}
    for number in range(20 * kills):
        job = list(spans)[len(interrupted) % len(spans)]
        process, receiver = spawn(partial(attempt, store, job, number))
        assert receiver.recv() == "ready"
        receiver.poll(rng.uniform(0, spans[job]))
        process.kill()
        process.join()
        try:
            acknowledged.append(receiver.recv())
            assert not isinstance(acknowledged[-1], Exception), acknowledged[-1]
            spans[job] *= 0.7
        except (EOFError, OSError):
            # The acknowledgement was never sent, or only a part of it.
            assert process.exitcode == -signal.SIGKILL
            interrupted.append((job, number))
            # The span follows the job's length on this machine, so kills reach all of it.
            spans[job] *= 1.2
        if len(interrupted) == kills:
            break
    assert len(interrupted) == kills
    registry = Registry(store)
    registry.audit_verify()
    for job, number in interrupted[-len(spans) :]:
        acknowledged.append(attempt(store, job, number, lambda _: None))
    versions, state = registry._store.state().versions, registry.trial_status("T").assignments
    for result in acknowledged:
        if isinstance(result, pd.DataFrame):
            assert len(state.merge(result)) == 20
        elif isinstance(result, Erasure):
            assert result.entry in registry._store.state().erasures.entries
        else:
            assert versions[result.ref].history[: len(result.history)] == result.history
    runs = state["subject"].str.extract(r"^(K\d+)-")[0].value_counts()
    assert set(runs) == {20}
    assert not any("still shows" in note for note in registry.audit_verify().notes)
    registry.audit_replay()


CALLS = {
    "score": lambda registry: registry.score("sim:1", samples(0, 100)),
    "assign": lambda registry: registry.trial_assign("T", patients(100, seed=4).expression),
}


@pytest.mark.sqlite
@pytest.mark.parametrize("call", CALLS)
def test_a_full_database_releases_no_result(concord, store, tmp_path, call):
    def no_room(connection, _):
        connection.execute("PRAGMA max_page_count = 1")

    samples(0, 100).to_csv(tmp_path / "run.csv")
    command = ["score", "sim:1"] if call == "score" else ["trial", "assign", "T"]
    before = Registry(store).audit_verify()
    sa.event.listen(sa.Engine, "connect", no_room)
    try:
        printed = concord(*command, tmp_path / "run.csv")
        written = concord(*command, tmp_path / "run.csv", "-o", tmp_path / "out.csv")
    finally:
        sa.event.remove(sa.Engine, "connect", no_room)
    assert (printed.code, printed.out, written.code) == (2, "", 2)
    assert "disk is full" in printed.err and not list(tmp_path.glob("*out.csv"))
    assert Registry(store).audit_verify() == before


@pytest.mark.sqlite
@pytest.mark.parametrize("call", CALLS)
def test_a_write_that_the_system_cuts_short_releases_no_result(store, call):
    def work(_):
        # Python would keep a compiled module that the limit had cut short, and fail on it later.
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        return CALLS[call](Registry(store))

    error = finish(*spawn(work))
    assert isinstance(error, StoreError) and "disk has room" in str(error)
    registry = Registry(store)
    assert registry.audit_log()["kind"].iloc[-1] == "bundle"
    assert len(CALLS[call](registry)) == 100
    registry.audit_verify()


@pytest.mark.sqlite
def test_a_read_only_store_releases_no_result_and_can_still_be_audited(eventful, registry):
    expected = registry.audit_verify(), registry.audit_replay()
    CALLS["assign"](registry)

    def work(store):
        frozen = Registry(store)
        frozen.people_key(), frozen.methods()
        if os.geteuid() == 0:
            # Permissions do not bind root.
            os.setuid(NOBODY)
        for call in CALLS.values():
            with pytest.raises(StoreError, match="writable"):
                call(frozen)
        return frozen.audit_verify(), frozen.audit_replay()

    with tempfile.TemporaryDirectory() as folder:
        store = shutil.copytree(eventful / "store", Path(folder, "read only #1"))
        for path in [*store.rglob("*"), store, store.parent]:
            path.chmod(0o555 if path.is_dir() else 0o444)
        assert finish(*spawn(lambda _: work(store))) == expected
