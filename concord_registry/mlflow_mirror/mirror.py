"""MLflow's half of a store: it numbers versions, and shows each as a pickle-free pyfunc model.

Anyone can overwrite what MLflow holds, so nothing here decides a score or a state.
"""

from __future__ import annotations

import concord_registry.mlflow_mirror.settings  # noqa: F401

# isort: split

import json
import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import mlflow.pyfunc
import sqlalchemy as sa
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from concord_contracts.errors import InputError, StoreError
from concord_registry.canonical import digest_of
from concord_registry.ledger.versions import Version
from concord_registry.mlflow_mirror.artifacts import SCHEME
from concord_registry.mlflow_mirror.database import ARTIFACTS, CatalogueFile

VARIABLE = "CONCORD_MLFLOW_URI"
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


@dataclass(frozen=True)
class Holding:
    """What MLflow holds of a version, bar its files, with nothing that ties it to one server."""

    description: str
    tags: Mapping[str, str]
    params: Mapping[str, str]
    metrics: Mapping[str, float]
    source: str = "model"


class Catalogue:
    """The server at `uri`, else at CONCORD_MLFLOW_URI. If that is empty, the folder's own."""

    def __init__(self, folder: Path, uri: str | None = None) -> None:
        self.file = CatalogueFile(folder)
        self.server = os.environ.get(VARIABLE, "").strip() if uri is None else uri
        if not re.fullmatch(r"(https?://[^\s@?#]+)?", self.server):
            # MLflow repeats its address in errors, so that must hold no password.
            raise InputError(
                f"{VARIABLE} is not the plain http:// or https:// address of an MLflow server.",
                "Give any login in MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.",
            )
        if self.server and self.file.exists():
            raise StoreError(
                f"{VARIABLE} is set, and {folder} has an {self.file.path.name} of its own.",
                "Unset the variable to use that, or give another folder to use the server.",
            )
        self._uri = self.server or self.file.uri
        self.place = self.server or str(self.file.path)

    def exists(self) -> bool:
        return bool(self.server) or self.file.exists()

    def upgrade(self) -> Path | None:
        """Migrate the embedded database, and give the copy that is kept. A server has its own."""
        with self._errors():
            return self.file.upgrade()

    def register(self, listing: Listing) -> int:
        """Give the signature's version number. An attempt that was cut short is taken up again."""
        name, digest = listing.name, digest_of(listing.content)
        for (found, number), tags in self.versions(name).items():
            if found == name and tags.get(DIGEST) == digest:
                return number
        # MLflow would cut a long value silently; the signature has it whole.
        params = {
            key: value if len(value) <= PARAM_LIMIT else "(see signature.json)"
            for key, value in listing.params.items()
        }
        tags = {**listing.tags, DIGEST: digest, STATE: "draft"}
        with self._errors(), tempfile.TemporaryDirectory() as scratch:
            files = _save_model(listing, Path(scratch))
            return self.add(
                name, Holding(listing.description, tags, params, listing.metrics), files
            )

    def add(self, name: str, holding: Holding, files: Path) -> int:
        """Make the next version of a name. It is listed only once its run is complete."""
        with self._errors():
            if not self.server:
                self.file.create()
            client = self._client
            if not client.search_registered_models(f"name = '{name}'"):
                client.create_registered_model(name, description=holding.description)
            title = holding.tags.get(DIGEST, "")[:12]
            run = client.create_run(self._experiment(name), run_name=title).info
            params = [Param(*item) for item in holding.params.items()]
            client.log_batch(run.run_id, metrics=_metrics(holding.metrics), params=params)
            self._artifacts(run.run_id).log_artifacts(str(files))
            client.set_terminated(run.run_id)
            source, tags = f"{run.artifact_uri}/{holding.source}", dict(holding.tags)
            created = client.create_model_version(
                name, source, run.run_id, tags, description=holding.description
            )
            return int(created.version)

    def fetch(self, name: str, number: int, files: Path) -> Holding:
        """Give a version, and put its run's files in a folder."""
        with self._errors():
            client = self._client
            version = client.get_model_version(name, str(number))
            run = client.get_run(version.run_id or "")
            self._artifacts(run.info.run_id).download_artifacts("", str(files))
            source = client.get_model_version_download_uri(name, str(number))
        holding = Holding(
            version.description or "", version.tags, run.data.params, run.data.metrics
        )
        return replace(holding, source=source.removeprefix(f"{run.info.artifact_uri}/"))

    def discard(self, name: str, number: int) -> None:
        """Delete a version. MLflow never gives out its number again."""
        with self._errors():
            self._client.delete_model_version(name, str(number))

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
            run = self._client.get_model_version(version.name, str(version.number)).run_id or ""
            _write(Path(scratch), files)
            self._artifacts(run).log_artifacts(scratch)
            self._client.log_batch(run, metrics=_metrics(metrics))

    def versions(self, name: str | None = None) -> dict[tuple[str, int], dict[str, str]]:
        """Give each version's tags."""
        found: dict[tuple[str, int], dict[str, str]] = {}
        token = None
        with self._errors():
            while self.exists():
                page = self._client.search_model_versions(
                    name and f"name = '{name}'", page_token=token
                )
                found |= {(v.name, int(v.version)): v.tags for v in page}
                if not (token := page.token):
                    break
        return found

    def require_own(self, versions: Collection[Version]) -> None:
        """Refuse a catalogue that is not this ledger's, as a machine set up wrongly would have."""
        listed = self.versions()
        if not versions and any(ENTRY in tags for tags in listed.values()):
            raise StoreError(
                f"MLflow at {self.place} has another store's signed versions.",
                "Give each store a catalogue of its own.",
            )
        if versions and not any(
            listed.get((v.name, v.number), {}).get(DIGEST) == v.digest for v in versions
        ):
            raise StoreError(
                f"MLflow at {self.place} has none of this store's versions.",
                f"Give the store's own folder or {VARIABLE}, or restore it from a backup.",
            )

    def snapshot(self, name: str, number: int) -> dict[str, str]:
        """Give what MLflow holds of a version, bar its state, for the ledger to pin."""
        with self._errors(), tempfile.TemporaryDirectory() as scratch:
            held = self.fetch(name, number, Path(scratch))
            files = (path for path in Path(scratch).rglob("*") if path.is_file())
            return {
                "description": held.description,
                "source": held.source,
                **{f"tag {k}": v for k, v in held.tags.items() if k not in (STATE, ENTRY)},
                **{f"parameter {k}": v for k, v in held.params.items()},
                **{f"metric {k}": repr(v) for k, v in held.metrics.items()},
                **{
                    f"file {p.relative_to(scratch).as_posix()}": digest_of(p.read_bytes())
                    for p in files
                },
            }

    @cached_property
    def _client(self) -> MlflowClient:
        if not self.server:
            self.file.require_current()
        return MlflowClient(self._uri, self._uri)

    def _artifacts(self, run: str) -> ArtifactRepository:
        # The client caches these by run id alone, which a copy of the store shares.
        uri = self._client.get_run(run).info.artifact_uri
        return get_artifact_repository(uri, tracking_uri=self._uri, registry_uri=self._uri)

    def _experiment(self, name: str) -> str:
        if experiment := self._client.get_experiment_by_name(name):
            return str(experiment.experiment_id)
        # A server decides where its artifacts go.
        location = None if self.server else f"{SCHEME}:/{ARTIFACTS}"
        return self._client.create_experiment(name, location)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, sa.exc.SQLAlchemyError, sqlite3.Error, OSError) as error:
            need = "the server is up" if self.server else "it is there and writable"
            raise StoreError(
                f"MLflow at {self.place} failed: {_reason(error)}.",
                f"Check that {need}, then run the command again.",
            ) from error


def _reason(error: BaseException) -> str:
    """Give the system's own word, such as "Connection refused", from under the HTTP libraries'."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ConnectionError | TimeoutError):
        cause = cause.__cause__ or cause.__context__
    text = getattr(cause, "strerror", None) or str(cause or error)
    return text.partition("\n")[0][:300].rstrip(".")


def _save_model(listing: Listing, scratch: Path) -> Path:
    """Write the files of a version's run, and give their folder."""
    data, files = scratch / "signature", scratch / "files"
    pointer = json.dumps({"name": listing.name, "digest": digest_of(listing.content)}).encode()
    _write(data, {"signature.json": listing.content, "pointer.json": pointer})
    _write(files, listing.files)
    mlflow.pyfunc.save_model(
        str(files / "model"),
        loader_module="concord_registry.pyfunc",
        data_path=str(data),
        pip_requirements=listing.requirements,
    )
    return files


def _metrics(values: Mapping[str, float]) -> list[Metric]:
    return [Metric(key, value, int(time.time() * 1000), 0) for key, value in values.items()]


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
