"""Lets MLflow find a store's artifacts beside its database, wherever the folder has been moved.

MLflow records absolute paths, so a copied store would silently read the original's files. It
loads this class through the entry point `mlflow.artifact_repository`.
"""

from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from sqlalchemy import make_url

SCHEME = "concord-store"


class StoreArtifacts(LocalArtifactRepository):
    def __init__(
        self, artifact_uri: str, tracking_uri: str | None = None, registry_uri: str | None = None
    ) -> None:
        uri = registry_uri or tracking_uri or mlflow.get_tracking_uri()
        if not uri.startswith("sqlite:"):
            raise MlflowException("Set the tracking URI to sqlite:///STORE/mlflow.db.")
        folder = Path(make_url(uri).database or "").resolve().parent
        path = (folder / artifact_uri.removeprefix(f"{SCHEME}:").lstrip("/")).resolve()
        if not path.is_relative_to(folder):
            raise MlflowException(f"{artifact_uri} lies outside the store.")
        super().__init__(path.as_uri(), tracking_uri, registry_uri)
