"""The folder in which the demo runs, and what a step can do there."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from concord_contracts.errors import InputError
from concord_contracts.simulation import write_cohorts

STORE = "registry_store"
SERVERS = ("CONCORD_DATABASE_URL", "CONCORD_MLFLOW_URI", "CONCORD_DASK_SCHEDULER")
LABEL = "SIMULATED. No real patient, cell line or drug stands behind this."


@dataclass(frozen=True)
class Workspace:
    folder: Path
    command_line: Callable[[list[str]], None]
    say: Callable[[str], None]

    @contextmanager
    def enter(self) -> Iterator[None]:
        """Make the folder, write the cohorts, and work there."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise InputError(f"{self.folder} is not empty.", "Give the demo a new folder.")
            write_cohorts(self.folder / "simulated")
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}.", "Give the demo another folder."
            ) from None
        # Simulated entries must never reach a real ledger.
        hidden = {name: os.environ.pop(name) for name in SERVERS if name in os.environ}
        try:
            with chdir(self.folder):
                Path("README.txt").write_text(f"{LABEL}\n`concord demo` wrote every file here.\n")
                self.say(LABEL)
                yield
        finally:
            os.environ.update(hidden)

    def heading(self, text: str) -> None:
        self.say(f"\n== {text}")

    def write(self, name: str, text: str) -> None:
        """Write a YAML file, under the label."""
        Path(name).write_text(f"# {LABEL}\n{text}")

    def run(self, command: str) -> None:
        self.say(f"\n$ concord {command}")
        self.command_line(["--store", STORE, *shlex.split(command)])
