"""The loader of a version's MLflow model. It scores through Registry, locked and recorded."""

import json
from pathlib import Path

import pandas as pd

from concord_registry import Registry
from concord_registry.store.databases.sqlite import FILE


class RegisteredModel:
    """Holds only a name and a digest, so editing MLflow's copy of the signature moves no score."""

    def __init__(self, folder: Path) -> None:
        pointer = json.loads((folder / "pointer.json").read_bytes())
        self._name, self._digest = pointer["name"], pointer["digest"]
        around = (parent for parent in folder.resolve().parents if (parent / FILE).is_file())
        self._registry = Registry(next(around, None))

    def predict(self, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        return self._registry.score(self._name, model_input, expect=self._digest)


def _load_pyfunc(data_path: str) -> RegisteredModel:
    return RegisteredModel(Path(data_path))
