"""The loader of a version's MLflow model. It scores through Registry, locked and recorded."""

import json
from collections.abc import Callable
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import pandas as pd
from mlflow.pyfunc import scoring_server

from concord_registry import Registry
from concord_registry.export import to_records
from concord_registry.store.databases.sqlite import FILE

CSV_TEXT = "concord_csv"
_parse_csv: Callable[..., pd.DataFrame] = scoring_server.parse_csv_input
_write_json: Callable[..., None] = scoring_server.predictions_to_json


class RegisteredModel:
    """Holds only a name and a digest, so editing MLflow's copy of the signature moves no score."""

    def __init__(self, folder: Path) -> None:
        pointer = json.loads((folder / "pointer.json").read_bytes())
        self._name, self._digest = pointer["name"], pointer["digest"]
        around = (parent for parent in folder.resolve().parents if (parent / FILE).is_file())
        self._registry = Registry(next(around, None))

    def predict(self, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        """Give what `Registry.score` gives. A CSV request is read as `concord score` reads it."""
        text = getattr(model_input, "attrs", {}).get(CSV_TEXT)
        if text is None:
            return self._registry.score(self._name, model_input, expect=self._digest)
        with TemporaryDirectory(prefix="concord-") as folder:
            file = Path(folder, "request.csv")
            file.write_text(text, encoding="utf-8", newline="")
            return self._registry.score(self._name, file, expect=self._digest)


def _parse_csv_and_keep_text(csv_input: str | TextIO, schema: Any = None) -> pd.DataFrame:
    """MLflow's parser turns the id 001 into 1 and misrounds values, so the text goes along."""
    text = Path(csv_input).read_text("utf-8") if isinstance(csv_input, str) else csv_input.read()
    frame = _parse_csv(StringIO(text), schema)
    frame.attrs[CSV_TEXT] = text
    return frame


def _write_valid_json(raw_predictions: Any, output: TextIO, metadata: Any = None) -> None:
    """MLflow would write a no-call's score as NaN, which is not JSON."""
    if isinstance(raw_predictions, pd.DataFrame) and "entry" in raw_predictions.attrs:
        raw_predictions = to_records(raw_predictions)
    _write_json(raw_predictions, output, metadata)


def _load_pyfunc(data_path: str) -> RegisteredModel:
    # MLflow gives a model no say in how requests are parsed or answers written. These wrappers
    # leave the values that other models get and give as they were.
    scoring_server.parse_csv_input = _parse_csv_and_keep_text
    scoring_server.predictions_to_json = _write_valid_json
    return RegisteredModel(Path(data_path))
