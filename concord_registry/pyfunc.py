"""The loader of a version's MLflow model.

The model calls `Registry.score`, so only a locked version scores, and every result is recorded.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import pandas as pd
from mlflow.pyfunc import scoring_server

from concord_registry import Registry
from concord_registry.store.sqlite import FILE

_parse_csv: Callable[..., pd.DataFrame] = scoring_server.parse_csv_input
# The path or the text of the CSV that MLflow parsed for the present request.
_request_csv: ContextVar[str | StringIO | None] = ContextVar("request_csv", default=None)


class Predictions(pd.DataFrame):
    """Results whose `to_dict` has None for a blank. MLflow would write NaN, which is not JSON."""

    def to_dict(self, *args: Any, **kwargs: Any) -> Any:
        return pd.DataFrame(self).astype(object).mask(self.isna(), None).to_dict(*args, **kwargs)


class RegisteredModel:
    """Holds only a name and a digest, so editing MLflow's copy of the signature moves no score."""

    def __init__(self, folder: Path) -> None:
        pointer = json.loads((folder / "pointer.json").read_bytes())
        self._name, self._digest = pointer["name"], pointer["digest"]
        stores = (parent for parent in folder.resolve().parents if (parent / FILE).is_file())
        self._registry = Registry(next(stores, None))

    def predict(self, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        """Give what `Registry.score` gives. A CSV request is read as `concord score` reads it.

        MLflow passes one table, so any clinical variables are columns beside the genes.
        """
        with _as_sent(model_input) as source:
            results = self._registry.score(self._name, source, expect=self._digest, clinical=source)
        predictions = Predictions(results)
        predictions.attrs = results.attrs
        return predictions


@contextmanager
def _as_sent(frame: pd.DataFrame) -> Iterator[pd.DataFrame | Path]:
    """Give the CSV file that `frame` was parsed from, or else `frame` itself.

    MLflow's parser turns the id 001 into 1, and misrounds values. A frame that another model has
    changed since then is taken as it is.
    """
    csv = _request_csv.get()
    _request_csv.set(None)
    if isinstance(csv, StringIO):
        csv.seek(0)
    if csv is None or not _parse_csv(csv).equals(frame):
        yield frame
    elif isinstance(csv, str):
        yield Path(csv)
    else:
        with TemporaryDirectory(prefix="concord-") as folder:
            file = Path(folder, "request.csv")
            file.write_text(csv.getvalue(), encoding="utf-8", newline="")
            yield file


def _note_and_parse_csv(csv_input: str | TextIO, schema: Any = None) -> pd.DataFrame:
    """Give exactly what MLflow's parser gives, and note its input for `_as_sent`."""
    csv = csv_input if isinstance(csv_input, str | StringIO) else StringIO(csv_input.read())
    _request_csv.set(csv)
    return _parse_csv(csv, schema)


def _load_pyfunc(data_path: str) -> RegisteredModel:
    # MLflow has no hook that shows a model the text of a request.
    scoring_server.parse_csv_input = _note_and_parse_csv
    return RegisteredModel(Path(data_path))
