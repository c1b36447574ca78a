"""The examples on the public cohorts. Credits are in the example files."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.combination.support import locked
from tests.coxen.support import table

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def public(data, monkeypatch):
    monkeypatch.setenv("CONCORD_DATA", str(data))


@pytest.fixture(params=["examples", "studies"])
def studies(request, data):
    folder = EXAMPLES if request.param == "examples" else data.parent / "studies"
    if not folder.is_dir():
        pytest.skip("needs the study files that come with the public cohorts")
    return folder


def validation_auc(registry, name, data):
    folder = data / "breast_hatzis_validation"
    results = registry.score(name, folder / "expression.parquet").set_index("sample")
    both = results.join(pd.read_csv(folder / "clinical.csv", index_col=0).pcr)[["pcr", "score"]]
    assert len(both.dropna()) >= 180
    return roc_auc_score(*both.dropna().to_numpy().T)


def test_three_drugs_apart_and_together(registry, studies, data):
    for name in ("paclitaxel-gem", "fluorouracil-gem", "doxorubicin-gem", "tfa-breast"):
        locked(registry, studies / f"{name}.yaml")
    assert validation_auc(registry, "paclitaxel-gem", data) > 0.7
    assert validation_auc(registry, "tfa-breast", data) > 0.65


def test_paclitaxel_moves_from_breast_to_ovary(registry, studies, data):
    locked(registry, studies / "paclitaxel-concord.yaml")
    assert validation_auc(registry, "paclitaxel-concord", data) > 0.68
    ovary = data / "ovarian_gse14764/expression.parquet"
    assert set(registry.score("paclitaxel-concord", ovary).call) == {"no-call"}
    registry.lock(registry.bridge("paclitaxel-concord", ovary, name="ovary").ref, "bridged")
    calls = registry.score("ovary", ovary).call
    assert (calls != "no-call").sum() >= 40 and {"sensitive", "resistant"} <= set(calls)


def test_transfer_from_breast_to_ovary_and_bladder(registry):
    files = EXAMPLES / "paclitaxel-concord.yaml", EXAMPLES / "transfer/from-breast.yaml"
    result = table(registry.run("transfer", *files, bootstraps=50), "Transfer")
    assert dict(zip(result.cohort, result.samples, strict=True)) == {"ovarian": 41, "bladder": 40}
    assert "no better than chance" not in set(result.verdict)


def test_the_almanac_regression_says_what_it_is(registry, data):
    for name in ("vorinostat-lines", "bortezomib-lines", "vorinostat-bortezomib"):
        version = locked(registry, EXAMPLES / f"{name}.yaml")
    cautions = " ".join(registry.show(version.ref)["cautions"])
    assert "predicts a synergy score" in cautions and "also trained" in cautions
    results = registry.score(version.ref, data / "nci60_u133a/expression.parquet")
    assert results.score.count() >= 55 and "synergy" in results.attrs["meaning"]
