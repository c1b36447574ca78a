"""MLflow's half of a store: it numbers versions, and shows each as a pickle-free pyfunc model.

Anyone can overwrite what MLflow holds, so nothing here decides a score or a state.
"""

from __future__ import annotations

import concord_registry.store.offline  # noqa: F401

# isort: split

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import mlflow.pyfunc
import sqlalchemy as sa
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.db.utils import _initialize_tables

from concord_contracts.errors import StoreError
from concord_registry.canonical import digest_of
from concord_registry.store.artifacts import SCHEME
from concord_registry.store.versions import Version

FILE = "mlflow.db"
SIGNATURE = "model/data/signature/signature.json"
DIGEST, STATE, ENTRY = "concord.digest", "concord.state", "concord.entry"
PARAM_LIMIT = 6000


@dataclass(frozen=True)
class Listing:
    """What MLflow shows of a signature."""

    name: str
    content: bytes
    description: str
    requirements: list[str]
    params: Mapping[str, str]
    metrics: Mapping[str, float]
    tags: Mapping[str, str]
    files: Mapping[str, bytes]


class Catalogue:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.uri = _uri(folder / FILE)

    def exists(self) -> bool:
        return (self._folder / FILE).is_file()

    def register(self, listing: Listing) -> int:
        """Give the signature's version number. An attempt that was cut short is taken up again."""
        name, digest = listing.name, digest_of(listing.content)
        with self._errors():
            self._create()
            for (found, number), tags in self.versions(name).items():
                if found == name and tags.get(DIGEST) == digest:
                    return number
            client = self._client
            if not client.search_registered_models(f"name = '{name}'"):
                client.create_registered_model(name, description=listing.description)
            run = self._log_run(listing, digest)
            source = f"{client.get_run(run).info.artifact_uri}/model"
            tags = {**listing.tags, DIGEST: digest, STATE: "draft"}
            created = client.create_model_version(
                name, source, run, tags, description=listing.description
            )
            return int(created.version)

    def mirror(self, versions: Iterable[Version]) -> None:
        """Copy the state of each version that lags, then the entry up to which it is current."""
        listed = self.versions()
        for version in versions:
            tags, seq = listed.get((version.name, version.number)), str(version.history[-1].seq)
            if len(version.history) == 1 or tags is None or tags.get(ENTRY) == seq:
                continue
            with self._errors():
                for tag in ((STATE, version.state), (ENTRY, seq)):
                    self._client.set_model_version_tag(version.name, str(version.number), *tag)

    def attach(
        self, version: Version, files: Mapping[str, bytes], metrics: Mapping[str, float]
    ) -> None:
        """Add reports and figures to a version's run."""
        with self._errors(), tempfile.TemporaryDirectory() as scratch:
            run = version.registration.data["catalogue"]["run"]
            _write(Path(scratch), files)
            self._artifacts(run).log_artifacts(scratch)
            self._client.log_batch(run, metrics=_metrics(metrics))

    def versions(self, name: str | None = None) -> dict[tuple[str, int], dict[str, str]]:
        """Give each version's tags."""
        found: dict[tuple[str, int], dict[str, str]] = {}
        token = None
        with self._errors():
            while True:
                page = self._client.search_model_versions(
                    name and f"name = '{name}'", page_token=token
                )
                found |= {(v.name, int(v.version)): v.tags for v in page}
                if not (token := page.token):
                    return found

    def snapshot(self, name: str, number: int) -> dict[str, str]:
        """Give what MLflow holds of a version, bar its state, for the ledger to pin."""
        with self._errors(), tempfile.TemporaryDirectory() as scratch:
            client = self._client
            version = client.get_model_version(name, str(number))
            run = client.get_run(version.run_id or "")
            self._artifacts(run.info.run_id).download_artifacts("", scratch)
            files = (path for path in Path(scratch).rglob("*") if path.is_file())
            return {
                "run": run.info.run_id,
                "description": version.description or "",
                "source": client.get_model_version_download_uri(name, str(number)),
                **{f"tag {k}": v for k, v in version.tags.items() if k not in (STATE, ENTRY)},
                **{f"parameter {k}": v for k, v in run.data.params.items()},
                **{f"metric {k}": repr(v) for k, v in run.data.metrics.items()},
                **{
                    f"file {p.relative_to(scratch).as_posix()}": digest_of(p.read_bytes())
                    for p in files
                },
            }

    @cached_property
    def _client(self) -> MlflowClient:
        # Opening a path that is not there would make a new, empty database.
        if not self.exists():
            raise StoreError(f"{self._folder / FILE} is missing.", "Restore it from a backup.")
        return MlflowClient(self.uri, self.uri)

    def _artifacts(self, run: str) -> ArtifactRepository:
        # The client caches these by run id alone, which a copy of the store shares.
        uri = self._client.get_run(run).info.artifact_uri
        return get_artifact_repository(uri, tracking_uri=self.uri, registry_uri=self.uri)

    def _create(self) -> None:
        """Build the database under another name: MLflow's own creation survives no race or kill."""
        with FileLock(self._folder / ".mlflow.lock"):
            if self.exists():
                return
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=".new-") as scratch:
                draft = Path(scratch, FILE)
                engine = sa.create_engine(_uri(draft))
                # One flush at the end does for the hundreds that the migrations would make.
                sa.event.listen(
                    engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF")
                )
                _initialize_tables(engine)
                engine.dispose()
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
                draft.rename(self._folder / FILE)

    def _log_run(self, listing: Listing, digest: str) -> str:
        client = self._client
        if experiment := client.get_experiment_by_name(listing.name):
            experiment_id = experiment.experiment_id
        else:
            experiment_id = client.create_experiment(listing.name, f"{SCHEME}:/artifacts")
        run: str = client.create_run(experiment_id, run_name=digest[:12]).info.run_id
        # MLflow would cut a long value silently; the signature has it whole.
        params = [
            Param(key, value if len(value) <= PARAM_LIMIT else "(see signature.json)")
            for key, value in listing.params.items()
        ]
        client.log_batch(run, metrics=_metrics(listing.metrics), params=params)
        with tempfile.TemporaryDirectory() as scratch:
            data, artifacts = Path(scratch, "signature"), Path(scratch, "artifacts")
            pointer = json.dumps({"name": listing.name, "digest": digest}).encode()
            _write(data, {"signature.json": listing.content, "pointer.json": pointer})
            _write(artifacts, listing.files)
            mlflow.pyfunc.save_model(
                str(artifacts / "model"),
                loader_module="concord_registry.pyfunc",
                data_path=str(data),
                pip_requirements=listing.requirements,
            )
            self._artifacts(run).log_artifacts(str(artifacts))
        client.set_terminated(run)
        return run

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, sa.exc.SQLAlchemyError, OSError) as error:
            raise StoreError(
                f"MLflow failed: {str(error).splitlines()[0].rstrip('.')}.",
                "Check that its store is there and writable, then run the command again.",
            ) from error


def _uri(file: Path) -> str:
    return sa.URL.create("sqlite", database=str(file)).render_as_string()


def _metrics(values: Mapping[str, float]) -> list[Metric]:
    return [Metric(key, value, int(time.time() * 1000), 0) for key, value in values.items()]


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
