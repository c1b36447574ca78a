"""What the benchmarks share: clocks, the result row, and peers' environments."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PEERS = Path(__file__).parent / ".peers"
DATA = Path(os.environ.get("CONCORD_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Row:
    """One job. Seconds are CPU time unless `job` says otherwise.

    `agreement` says how closely the answers agreed; a benchmark raises if they did not.
    """

    job: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    target: str = ""
    agreement: str = ""


def isolate() -> None:
    """Set the environment. Call this before NumPy is imported."""
    # Concord and each peer get one thread, unless a benchmark says otherwise.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = "1"
    # Simulated entries must never reach a real ledger.
    for variable in [name for name in os.environ if name.startswith("CONCORD_")]:
        if variable not in ("CONCORD_DATA", "CONCORD_BENCH_FULL"):
            del os.environ[variable]


def cpu_time() -> float:
    """CPU seconds of this process and its finished children."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def timed(
    job: Callable[[], T], repeats: int = 3, clock: Callable[[], float] = cpu_time
) -> tuple[float, T]:
    """Give the least time of several runs, and the last answer."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        answer = job()
        seconds.append(clock() - start)
    return min(seconds), answer


def peer_python(name: str, *requirements: str) -> Path:
    """Give the interpreter of an environment that holds a peer, installing it on first use."""
    python = PEERS / name / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", PEERS / name], check=True)
    install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python"]
    subprocess.run([*install, str(python), *requirements], check=True)
    return python
