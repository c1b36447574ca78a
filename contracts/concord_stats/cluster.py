"""Runs joblib's tasks on a Dask cluster. This is imported only when one is configured."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from threading import Event, Lock, Thread
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import joblib
from distributed import Client, KilledWorker
from joblib._dask import DaskDistributedBackend
from threadpoolctl import threadpool_limits

from concord_contracts.errors import RefusedError

CONNECT_SECONDS, WORKER_SECONDS = 10, 60
# Other releases of these could give other numbers.
ALIKE = ("concord-registry", "numpy", "scipy", "pandas", "scikit-learn", "numba")
REMEDY = "Check the cluster, or unset CONCORD_DASK_SCHEDULER to run on this machine."
_limiting = Lock()


class Opaque:
    """Wraps a value so that joblib does not scatter it: scattered data dies with its workers."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self, shared: "Opaque") -> Any:
        # The limit is never lifted, as the worker's other tasks may still be running.
        with _limiting:
            threadpool_limits(1, "blas")
        return self.value(shared.value)


class Backend(DaskDistributedBackend):  # type: ignore[misc]
    """joblib's backend, except that work which cannot finish raises an error.

    On its own it waits for ever when a task kills its workers, or when no worker is left.
    """

    def __init__(self, client: Client) -> None:
        super().__init__(client=client, wait_for_workers_timeout=0)
        self._submitted: list[Future[Any]] = []

    def fail(self, error: Exception) -> None:
        for future in self._submitted:
            with suppress(InvalidStateError):
                future.set_exception(error)

    def effective_n_jobs(self, n_jobs: int) -> int:
        # Report at least two workers, because with one joblib runs the tasks on this machine.
        return max(int(super().effective_n_jobs(n_jobs)), 2)

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Any:
        def report(done: Future[Any]) -> None:
            if error := done.exception():
                callback(error)

        future = super().submit(func, callback)
        future.add_done_callback(report)
        self._submitted.append(future)
        return future


class Cluster:
    def __init__(self, client: Client, address: str) -> None:
        self._client, self._address = client, address

    def run(self, calls: Sequence[Callable[[Any], Any]], shared: Any) -> Iterator[Any]:
        """Yield `call(shared)` for each call, in order. `shared` is uploaded once."""
        with _errors(self._address):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                # As a task's result, it can be made again. With joblib's `scatter`, restarting the
                # workers cancels the whole command.
                sent = self._client.submit(
                    pickle.loads, cloudpickle.dumps(Opaque(shared)), pure=False
                )
            backend = Backend(self._client)
            # Work that is all known at once can move to new workers.
            parallel = joblib.Parallel(-1, backend, return_as="generator", pre_dispatch="all")
            with self._watched(backend):
                yield from parallel(joblib.delayed(Opaque(call))(sent) for call in calls)

    @contextmanager
    def _watched(self, backend: Backend) -> Iterator[None]:
        """Fail the work once the cluster has been without workers for long, as Dask never does."""

        def watch() -> None:
            idle = 0
            # The tasks themselves report a scheduler that has gone.
            with suppress(Exception):
                while not finished.wait(1):
                    staffed = self._client.nthreads()  # type: ignore[no-untyped-call]
                    idle = 0 if staffed else idle + 1
                    if idle >= WORKER_SECONDS:
                        backend.fail(OSError(f"it has had no worker for {idle} s"))

        finished = Event()
        Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    # The client logs a traceback for each failure that it then raises.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
    with _errors(address):
        try:
            client = Client(  # type: ignore[no-untyped-call]
                address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except ValueError:
            raise RefusedError(
                f"'{address}' is not a Dask scheduler's address.", "Write it as tcp://HOST:PORT."
            ) from None
    with client:
        with _errors(address):
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
            _require_alike(client)
        yield Cluster(client, address)


def _require_alike(client: Client) -> None:
    for name in ALIKE:
        for worker, found in client.run(version, name, on_error="return").items():
            found = "none" if isinstance(found, PackageNotFoundError) else found
            # Any other error is that of a worker which has just gone.
            if isinstance(found, str) and found != version(name):
                raise RefusedError(
                    f"This machine has {name} {version(name)}, and the Dask worker at {worker} "
                    f"has {found}, so results could differ.",
                    "Install the same releases on every machine.",
                )


@contextmanager
def _errors(address: str) -> Iterator[None]:
    try:
        yield
    except KilledWorker:
        raise RefusedError(
            f"One task killed several workers of the Dask cluster at {address}.",
            "Give the workers more memory.",
        ) from None
    except CancelledError:
        raise RefusedError(f"The Dask cluster at {address} dropped the work.", REMEDY) from None
    except OSError as error:
        cause = f"Cannot use the Dask cluster at {address}: {str(error).rstrip('.')}."
        raise RefusedError(cause, REMEDY) from None
