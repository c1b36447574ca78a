"""Folds, and parallel tasks whose results do not depend on the number of workers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Literal, TypeVar

import joblib
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is limited too)
from threadpoolctl import ThreadpoolController

from concord_contracts.cohort import Outcome, Positions
from concord_contracts.errors import RefusedError
from concord_contracts.progress import track, tracking

if TYPE_CHECKING:
    from concord_stats.cluster import Cluster

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def folds(outcome: Outcome, count: int, rng: np.random.Generator) -> Positions:
    """Assign each sample a fold from 0 to `count - 1`.

    The folds are stratified by class for a response, by event for survival, and by rank for an
    activity.
    """
    n = len(outcome.values)
    order = rng.permutation(n)
    strata = outcome.values if outcome.event is None else outcome.event
    order = order[np.argsort(strata[order], kind="stable")]
    if outcome.kind == "activity":
        for start in range(0, n, count):
            rng.shuffle(order[start : start + count])
    fold = np.empty(n, dtype=np.intp)
    fold[order] = np.arange(n) % count
    return fold


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS to one thread, because the last bits of its results depend on the number."""
    with _pools().limit(limits=1, user_api="blas"):
        yield


def cores() -> int:
    """Return the number of cores to use: CONCORD_JOBS if it is set, and otherwise all."""
    jobs = os.environ.get("CONCORD_JOBS", "")
    return int(jobs) if jobs.isdecimal() and int(jobs) else int(joblib.cpu_count())


@contextmanager
def all_cores() -> Iterator[None]:
    """Let `run_tasks` use CONCORD_DASK_SCHEDULER's cluster, else this machine's `cores`."""
    with ExitStack() as stack:
        if address := os.environ.get("CONCORD_DASK_SCHEDULER"):
            try:
                from concord_stats.cluster import connected
            except ImportError:
                raise RefusedError(
                    "CONCORD_DASK_SCHEDULER is set, and Dask is not installed.",
                    "In Concord's source folder, run `pip install '.[dask]'`.",
                ) from None
            stack.callback(_cluster.reset, _cluster.set(stack.enter_context(connected(address))))
        with joblib.parallel_config(n_jobs=cores()):
            yield


def run_tasks(
    task: Callable[[Shared, Item, np.random.Generator], Result],
    shared: Shared,
    items: Sequence[Item],
    seed: int,
    label: str,
    prefer: Literal["threads", "processes"] = "threads",
) -> list[Result]:
    """Run `task(shared, item, rng)` for each item on joblib's workers, each with its own seed.

    Threads suit tasks that spend their time in NumPy or in numba without the GIL.
    """
    seeds = np.random.SeedSequence(seed).spawn(len(items))
    calls = [partial(_run, task, *pair) for pair in zip(items, seeds, strict=True)]
    with one_thread():
        if cluster := _cluster.get():
            results = cluster.run(calls, shared)
        else:
            # Left to itself, joblib forgets the configured number when it turns to threads.
            jobs = joblib.effective_n_jobs(None)
            parallel = joblib.Parallel(jobs, return_as="generator", prefer=prefer)
            results = parallel(joblib.delayed(call)(shared) for call in calls)
        return list(track(results, len(items), label))


def _run(
    task: Callable[[Shared, Item, np.random.Generator], Result],
    item: Item,
    seed: np.random.SeedSequence,
    shared: Shared,
) -> Result:
    # The outer loop has the cores and the progress bar.
    with one_thread(), tracking(None), joblib.parallel_config(backend="sequential"):
        return task(shared, item, np.random.default_rng(seed))
