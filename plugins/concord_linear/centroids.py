"""`imported-centroids`: calls the class whose centroid a sample correlates with most.

Each value becomes `offset + slope * value` first. That centres it on the reference if the study
asks, and after a bridge it also puts it on the old scale.
"""

import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from concord_contracts.cohort import Cohort, Cohorts, Floats, Positions
from concord_contracts.errors import FitError, InputError, some
from concord_contracts.method import NO_CALL, Fit, Meaning, Spec, State, Thresholds
from concord_contracts.params import InputFile, Params
from concord_linear.author_files import named_rows, number_column
from concord_linear.terms import match_reference
from concord_stats.scaling import moments
from concord_stats.sums import ordered_dot, ordered_sum

FEWEST_FEATURES = 3
MOST_CLASSES = 30
RANKED_DECIMALS = 10
ID_COLUMN = re.compile(r"entrez|probe|unnamed|(^|[\W_]|gene)id$", re.IGNORECASE)
NOT_CENTRED = (
    "The samples are centred on the reference, but the centroids seem not to be centred, so the "
    "calls may not be the author's."
)


class CentroidParams(Params):
    centroids: InputFile = Field(description="A row for each feature, and a column for each class")
    correlation: Literal["spearman", "pearson"] = Field(
        default="spearman", description="How a sample is compared with a centroid"
    )
    centre: Literal["none", "median", "mean", "z-score"] | None = Field(
        default=None, description="How each feature is first centred on the reference"
    )
    feature_column: str | None = Field(default=None, description="Default: the first")
    classes: list[str] | None = Field(
        default=None, description="The columns of the classes. Default: all the others"
    )


class ImportedCentroids:
    """A nearest-centroid classifier from its table of centroids."""

    spec = Spec(
        name="imported-centroids",
        summary="Locks a nearest-centroid classifier from its table of centroids",
        meaning=Meaning(text="correlation with the nearest centroid", higher="a closer match"),
        params=CentroidParams,
        input="raw",
        classes=True,
    )

    def fit(self, cohorts: Cohorts, params: CentroidParams, seed: int) -> Fit:
        table = _read_centroids(params)
        features = match_reference(list(table.index), cohorts.reference).features
        x, centroids = cohorts.reference.select(features).x, table.to_numpy().T
        profiles = _profiles(centroids, params.correlation)
        _check_distinct(profiles, list(table.columns))
        if params.centre is None and _is_centred(centroids) and not _is_centred(x):
            raise FitError(
                "The centroids are centred on zero and the reference is not, so each gene's usual "
                "level would decide the calls.",
                "Set `centre` to median, mean or z-score, as the author did. To use the values as "
                "they are, set it to none.",
            )
        mean, sd = moments(x)
        centres = {"median": np.median(x, axis=0), "mean": mean, "z-score": mean}
        slope = 1 / sd if params.centre == "z-score" else np.ones_like(sd)
        state = {
            "correlation": params.correlation,
            "centroids": centroids.tolist(),
            "offset": (-slope * centres.get(str(params.centre), 0)).tolist(),
            "slope": slope.tolist(),
            "mean": mean.tolist(),
            "sd": sd.tolist(),
        }
        # A feature matters as far as the classes differ in it, and as far as it varies.
        weights = np.ptp(profiles, axis=0) * slope * sd
        return Fit(
            state=state,
            features=features,
            weights=dict(zip(features, weights.tolist(), strict=True)),
            thresholds=Thresholds(calls=list(table.columns), scale="highest"),
            cautions=[NOT_CENTRED]
            if params.centre in centres and not _is_centred(centroids)
            else [],
        )

    def score(self, state: State, x: Floats) -> Floats:
        kind = state["correlation"]
        samples = _profiles(x * state["slope"] + state["offset"], kind)
        centroids = _profiles(np.array(state["centroids"]), kind)
        return np.column_stack([ordered_dot(samples, centroid) for centroid in centroids])

    def adapt(self, state: State, reference: Cohort, kept: Positions) -> State:
        """Drop absent features from the centroids, and give the others their old mean and SD."""
        old = {key: np.array(state[key])[kept] for key in ("offset", "slope", "mean", "sd")}
        mean, sd = moments(reference.x)
        slope = old["slope"] * old["sd"] / sd
        offset = old["offset"] + old["slope"] * old["mean"] - slope * mean
        centroids = np.array(state["centroids"])[:, kept]
        changed = {"centroids": centroids, "offset": offset, "slope": slope, "mean": mean, "sd": sd}
        return state | {key: values.tolist() for key, values in changed.items()}

    def example_params(self, planted: Cohort, folder: Path) -> dict[str, Any]:
        """Write centroids, so that the conformance checks have a model to import."""
        centred = planted.frame() - planted.frame().mean()
        classes = np.where(planted.y.values > planted.y.values.mean(), "good", "poor")
        centred.groupby(classes).mean().T.to_csv(folder / "centroids.csv", index_label="feature")
        return {"centroids": folder / "centroids.csv", "centre": "median"}


def _profiles(x: Floats, correlation: str) -> Floats:
    """Centre each row and give it length 1, so that a dot product is a correlation.

    A constant row becomes zeros. It then ties with every class, and gets no call.
    """
    if correlation == "spearman":
        # Otherwise the last bit of a logarithm, which varies by machine, could break a tie.
        x = pd.DataFrame(x.round(RANKED_DECIMALS)).rank(axis=1).to_numpy()
    # Subtracting the first value makes a constant row exactly zero, which its mean might not.
    x = x - x[:, :1]
    x = x - ordered_sum(x)[:, None] / x.shape[1]
    length = np.sqrt(ordered_sum(x * x))
    profiles: Floats = x / np.where(length > 0, length, np.inf)[:, None]
    return profiles


def _is_centred(x: Floats) -> bool:
    """Tell whether most columns have values on both sides of zero."""
    return bool(np.mean((x.min(axis=0) < 0) & (x.max(axis=0) > 0)) > 0.5)


def _check_distinct(profiles: Floats, classes: list[str]) -> None:
    flat = [name for name, profile in zip(classes, profiles, strict=True) if not profile.any()]
    if flat:
        raise FitError(f"The centroid of {some(flat)} is constant.", "Check the table.")
    for first, second in np.argwhere(np.triu(profiles @ profiles.T > 1 - 1e-12, 1)):
        raise FitError(
            f"The centroids of {classes[first]} and {classes[second]} correlate perfectly, so "
            "the two classes cannot be distinguished.",
            "Check the table.",
        )


def _read_centroids(params: CentroidParams) -> pd.DataFrame:
    table, name = params.centroids.table(), params.centroids.path.name
    feature = params.feature_column or table.columns[0]
    table = named_rows(table, feature, name)
    classes = params.classes or [column for column in table.columns if column != feature]
    remedy = "Give a column for each class, under its name, or list those columns in `classes`."
    ids = [column for column in classes if ID_COLUMN.search(column)]
    if ids and not params.classes:
        raise InputError(f"The column {some(ids)} of {name} seems to hold ids.", remedy)
    if not 2 <= len(classes) <= MOST_CLASSES or len(table) < FEWEST_FEATURES:
        raise InputError(
            f"{name} has {len(classes)} class(es) and {len(table)} feature(s). It needs 2 to "
            f"{MOST_CLASSES} classes, and at least {FEWEST_FEATURES} features.",
            remedy,
        )
    if len(set(classes) - {NO_CALL, ""}) < len(classes):
        raise InputError(f"A class of {name} is repeated, blank or '{NO_CALL}'.", remedy)
    columns = {column: number_column(table, column, name) for column in classes}
    return pd.DataFrame(columns, table.index)
