import os
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from concord_contracts.errors import FitError, RefusedError
from concord_registry import Registry
from concord_registry.crossvalidation import screen as screening
from concord_registry.crossvalidation.screen import _screen_drug
from concord_stats import resampling
from concord_stats.resampling import all_cores, run_tasks
from tests.resampling.support import ACTIVITY, LINES, ridge
from tests.servers import free_port, kill, running, wait_until
from tests.support import cohort, study

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
NOISE = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 57)), LINES.clinical.index)
DRUGS = LINES.clinical.join(NOISE.add_prefix("placebo"))
SCREEN = ridge(cohort(LINES, clinical=DRUGS, outcome=ACTIVITY))


@contextmanager
def dask_cluster(folder):
    from distributed import Client

    address = f"tcp://127.0.0.1:{(port := free_port())}"
    # An eager memory manager drops any copy that nothing holds, as the usual one does by chance.
    eager = {"DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__INTERVAL": "10ms"}
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2"} | eager
    with ExitStack() as stack:

        def start(part, *arguments, **options):
            module, log = f"distributed.cli.dask_{part}", folder / "log"
            process = running(module, *arguments, *LOCAL, log=log, cwd=ROOT, env=env, **options)
            return stack.enter_context(process)

        def staff(count):
            """Start workers until so many are alive, and give them."""
            workers[:] = [worker for worker in workers if worker.poll() is None]
            while len(workers) < count:
                workers.append(start("worker", address, "--nthreads", 2, "--no-nanny"))
            # By process, since the scheduler may still count one that has just been killed.
            alive = {worker.pid for worker in workers}
            wait_until(lambda: alive == set(client.run(os.getpid, on_error="ignore").values()))
            return workers

        workers, scheduler = [], start("scheduler", "--port", port, port=port)
        client = stack.enter_context(Client(address, set_as_default=False))
        yield SimpleNamespace(address=address, scheduler=scheduler, staff=staff, client=client)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as started:
        yield started


@pytest.fixture
def workers(cluster, monkeypatch):
    monkeypatch.setenv("CONCORD_DASK_SCHEDULER", cluster.address)
    return cluster.staff(2)


def locally(call):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CONCORD_DASK_SCHEDULER")
        patch.setenv("CONCORD_JOBS", "1")
        return call()


def at_third_result(monkeypatch, act):
    def track(results, *_):
        for number, result in enumerate(results):
            if number == 2:
                act()
            yield result

    monkeypatch.setattr(resampling, "track", track)


def stall(_, number, rng):
    """Give three results, and never a fourth."""
    if number > 2:
        threading.Event().wait()


def last_drug_waits(gate, shared, outcomes, rng):
    if outcomes["training", 0].label == DRUGS.columns[-1]:
        wait_until(gate.exists)
    return _screen_drug(shared, outcomes, rng)


@pytest.mark.parametrize("killed", [0, 1, 2])
def test_a_screen_equals_the_local_one_whatever_workers_are_killed(
    cluster, workers, monkeypatch, tmp_path, killed
):
    def strike():
        wait_until(lambda: any(cluster.client.processing().values()))
        for worker in workers[:killed]:
            kill(worker)
        gate.touch()
        cluster.staff(1)

    expected, gate = locally(lambda: Registry().screen(SCREEN)), tmp_path / "gate"
    monkeypatch.setattr(screening, "_screen_drug", partial(last_drug_waits, gate))
    at_third_result(monkeypatch, strike)
    pd.testing.assert_frame_equal(Registry().screen(SCREEN), expected, check_exact=True)
    assert expected["p"].count() == 60


def test_a_cluster_that_stays_without_workers_is_refused(cluster, workers, monkeypatch):
    def strike():
        monkeypatch.setattr("concord_stats.cluster.WORKER_SECONDS", 1)
        for worker in workers:
            kill(worker)

    at_third_result(monkeypatch, strike)
    with pytest.raises(RefusedError, match="has had no worker"), all_cores():
        run_tasks(stall, None, range(4), 0, "")


def test_training_and_cross_validation_equal_the_local_ones(workers, registry):
    described = study(name="lda", method="coxen-lda")
    del described["cohorts"]["tuning"]

    def both():
        return registry.train(described).digest, registry.crossvalidate(ridge(), permutations=4)

    (digest, found), (local_digest, expected) = both(), locally(both)
    assert digest == local_digest
    assert found.table.equals(expected.table) and found.scores.equals(expected.scores)


class Marked:
    """A matrix that gets a new mark each time that it arrives somewhere."""

    def __init__(self, x):
        self.x, self.mark = x, uuid4()

    def __reduce__(self):
        return Marked, (self.x,)


def look(shared, row, _):
    time.sleep(0.1)
    return os.getpid(), shared.mark, shared.x[row].sum()


def test_a_large_matrix_is_not_sent_again_with_each_task(workers):
    x = np.random.default_rng(0).normal(size=(100, 50_000))
    with all_cores():
        places, marks, sums = zip(*run_tasks(look, Marked(x), range(100), 0, ""), strict=True)
    assert set(places) == {worker.pid for worker in workers}
    # Dask may drop a worker's copy and fetch it again, but never for each of the 100 tasks.
    assert len(set(marks)) <= 20
    assert list(sums) == [row.sum() for row in x]


def blas_threads(_, number, rng):
    time.sleep(rng.uniform(0.1, 0.3))
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_keeps_to_one_thread_while_a_workers_tasks_overlap(workers):
    with all_cores():
        assert run_tasks(blas_threads, None, range(20), 0, "") == [{1}] * 20


def refuse(*_):
    raise FitError("No model.", "Add samples.")


def die(*_):
    os._exit(1)


def test_a_tasks_refusal_is_passed_on(workers):
    with pytest.raises(FitError, match="No model"), all_cores():
        run_tasks(refuse, None, range(4), 0, "")


def test_a_worker_with_another_release_is_refused(cluster, workers, tmp_path):
    (tmp_path / "numpy-0.1.dist-info").mkdir()
    (tmp_path / "numpy-0.1.dist-info" / "METADATA").write_text("Name: numpy\nVersion: 0.1\n")
    cluster.client.run(exec, f"import sys; sys.path.insert(0, {str(tmp_path)!r})")
    try:
        with pytest.raises(RefusedError, match=r"has 0\.1, so results could differ"):
            Registry().screen(SCREEN)
    finally:
        cluster.client.run(exec, "import sys; del sys.path[0]")


def test_work_that_the_cluster_gives_up_or_loses_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    monkeypatch.setattr("concord_stats.cluster.CONNECT_SECONDS", 2)
    with dask_cluster(tmp_path) as own:
        own.staff(2)
        monkeypatch.setenv("CONCORD_DASK_SCHEDULER", own.address)
        with pytest.raises(RefusedError, match="killed"), all_cores():
            run_tasks(die, None, [0], 0, "")
        own.client.close()
        at_third_result(monkeypatch, lambda: kill(own.scheduler))
        with pytest.raises(RefusedError, match="dropped the work"), all_cores():
            run_tasks(stall, None, range(4), 0, "")
        with pytest.raises(RefusedError, match="Cannot use the Dask cluster"):
            Registry().screen(SCREEN)
