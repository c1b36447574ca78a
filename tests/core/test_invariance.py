"""A patient's result depends on that patient and the signature alone."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from concord_registry import Registry
from tests.support import read_results

RESULT = ["score", "percentile", "call", "reason"]


@pytest.fixture(scope="module")
def batch(new_patients, scorer):
    """Ordinary samples, ten with a blank, and two that fail QC."""
    frame = new_patients.expression.iloc[:40].copy()
    frame.loc[frame.index[:10], scorer.signature.panel.features[3]] = np.nan
    frame.loc["NEW-003"] = 2 ** frame.loc["NEW-003"]
    frame.loc["NEW-004"] = 0.0
    return frame


@pytest.fixture(scope="module")
def shared(template, tmp_path_factory):
    return Registry(shutil.copytree(template, tmp_path_factory.mktemp("invariance") / "store"))


@pytest.fixture(scope="module")
def expected(shared, batch):
    return shared.score("sim", batch).set_index("sample")[RESULT]


def assert_same(results, expected):
    found = results.set_index("sample")[RESULT]
    pd.testing.assert_frame_equal(found, expected.loc[found.index], check_exact=True)


def test_the_batch_has_every_kind_of_result(expected):
    assert set(expected["call"]) == {"sensitive", "resistant", "no-call"}
    for reason in ("given the reference mean", "the call depends on", "not logged", "identical"):
        assert expected["reason"].str.contains(reason).any(), reason


def test_each_patient_alone(shared, batch, expected):
    for row in range(len(batch)):
        assert_same(shared.score("sim", batch.iloc[[row]]), expected)


@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.booleans())
def test_any_batch_order_orientation_and_other_genes(
    shared, scorer, batch, expected, seed, size, transposed
):
    rng = np.random.default_rng(seed)
    frame = batch.iloc[rng.permutation(len(batch))[:size]]
    unread = frame.columns.difference(scorer.reads)
    frame = frame.drop(columns=unread[rng.random(len(unread)) < 0.5])
    frame = frame.assign(**{f"OTHER{i}": rng.normal(0, 1e3, size) for i in range(rng.integers(9))})
    frame = frame.iloc[:, rng.permutation(frame.shape[1])]
    assert_same(shared.score("sim", frame.T if transposed else frame), expected)


def test_a_batch_that_spans_several_blocks(shared, batch, expected):
    many = pd.concat([batch.add_suffix(f"-{copy}", axis=0) for copy in range(40)] + [batch])
    assert_same(shared.score("sim", many).tail(len(batch)), expected)


def test_a_blank_equals_an_absent_feature(shared, batch, expected):
    assert_same(shared.score("sim", batch.loc[["NEW-002"]].dropna(axis=1)), expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_the_command_line(concord, tmp_path, batch, expected, suffix, transposed):
    frame, file = batch.T if transposed else batch, tmp_path / f"batch.{suffix}"
    if suffix == "parquet":
        frame.to_parquet(file)
    else:
        frame.to_csv(file, sep="," if suffix == "csv" else "\t")
    results = read_results(concord("score", "sim", file).out)
    assert list(results) == ["sample", *RESULT, "signature", "digest"]
    assert len(results) == len(batch)
    assert_same(results, expected)


def test_the_mlflow_model_which_is_recorded_too(registry, load_model, store, batch, expected):
    model = load_model(store, "sim/1")
    assert_same(model.predict(batch), expected)
    assert_same(model.predict(batch.iloc[[7], ::-1]), expected)
    assert registry.audit_log()["kind"].tolist()[-2:] == ["score", "score"]
