"""RCC files and `nanostring`."""

import numpy as np
import pandas as pd
import pytest

from concord_contracts import Cohort, InputError
from concord_registry.cohorts.expression import read_expression
from concord_registry.plugins import Plugins
from tests.instruments.support import (
    REFERENCES,
    TARGETS,
    WEIGHTS,
    assert_replays,
    code_class,
    counts,
    expression,
    lanes_tar,
    lock_sum,
    rcc,
    relative,
    write_tar,
)

NEW = counts(expression(4, 2))
LANE = NEW.iloc[0]


@pytest.fixture
def locked(registry, tmp_path):
    reference = lanes_tar(tmp_path / "reference.tar", counts(expression(80, 1, "R")))
    lock_sum(registry, tmp_path, reference, "nanostring")
    return registry


def transformed(cohort, **params):
    transform = Plugins().transform("nanostring").item
    state, features = transform.fit(cohort, transform.spec.params(**params))
    fitted = transform.load(state, features)
    result = fitted.apply(cohort.frame().reindex(columns=fitted.reads).to_numpy(), 0)
    faults = pd.Series(result.faults).reindex(range(len(result.x)), fill_value="")
    return pd.DataFrame(result.x, cohort.samples, features), faults.set_axis(cohort.samples)


def test_a_file_a_folder_and_a_tar_give_the_textbook_score_and_replay(locked, tmp_path):
    (tmp_path / "run").mkdir()
    for number, (_, lane) in enumerate(NEW.iterrows()):
        (tmp_path / "run" / f"20270104_cartridge_{number}.RCC").write_text(rcc(lane))
    together = locked.score("sum", lanes_tar(tmp_path / "run.tar", NEW))
    assert together["sample"].tolist() == NEW.index.tolist()
    np.testing.assert_allclose(together["score"], relative(np.log2(NEW)) @ WEIGHTS)
    assert locked.score("sum", tmp_path / "run").equals(together)
    alone = locked.score("sum", tmp_path / "run" / "20270104_cartridge_2.RCC")
    assert alone["score"].item() == together["score"][2]
    assert_replays(locked)


def scaled(prefixes, factor):
    return LANE.mask(LANE.index.str.startswith(prefixes), (LANE * factor).astype(int))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (rcc(LANE, counted=400), "imaging 72.1% (at least 75%)"),
        (rcc(LANE, density=2.4), "binding density 2.4 (limits 0.1 to 2.25)"),
        (rcc(scaled("POS_B", 0.02)), "control linearity"),
        (rcc(scaled("NEG_A", 60)), "detection limit"),
        (rcc(scaled("POS", 0.2)), "positive control factor 5"),
        (rcc(scaled(("GENE", "REF"), 0.02)), "too little RNA"),
        (rcc(scaled("REF1", 0.05)), "the reference gene REF1 is at odds"),
        (rcc(LANE, density=""), "lane QC cannot run without BindingDensity"),
        (rcc(LANE.drop("POS_C(8)")), "lane QC cannot run without POS_C(8)"),
    ],
    ids=lambda value: value[:20] if len(value) < 60 else "",
)
def test_a_failed_lane_is_a_no_call_that_replays(locked, tmp_path, text, reason):
    (tmp_path / "lane.RCC").write_text(text)
    (result,) = locked.score("sum", tmp_path / "lane.RCC").to_dict("records")
    assert result["call"] == "no-call"
    assert reason in result["reason"]
    assert_replays(locked)


def test_a_count_table_names_its_housekeepers_by_code_class(registry, tmp_path):
    table = counts(expression(80, 1, "R")).T.rename_axis("Name").reset_index()
    table.insert(0, "Code Class", table["Name"].map(code_class))
    table.to_csv(tmp_path / "counts.csv", index=False)
    lock_sum(registry, tmp_path, tmp_path / "counts.csv", "nanostring")
    scores = registry.score("sum", NEW)["score"]
    np.testing.assert_allclose(scores, relative(np.log2(NEW)) @ WEIGHTS)
    # The reference had no lane attributes, but those that a file has are still checked.
    (tmp_path / "lane.RCC").write_text(rcc(LANE, counted=10))
    assert "imaging" in registry.score("sum", tmp_path / "lane.RCC")["reason"].item()


def test_background_and_positive_controls():
    lanes = NEW.assign(GENE01=[3, 20, 20, 20]).astype(float)
    lanes.loc["P003", lanes.columns.str.startswith("POS")] *= 2
    cohort = Cohort(lanes.index, lanes.columns, lanes.to_numpy())
    # The negatives' mean is 8.
    expected = {"none": [3, 20, 20, 10], "threshold": [8, 20, 20, 10], "subtract": [1, 12, 12, 6]}
    for background, values in expected.items():
        x, _ = transformed(cohort, housekeepers=[], background=background)
        assert list(x.columns) == TARGETS + REFERENCES
        np.testing.assert_allclose(np.exp2(x["GENE01"]), values)


@pytest.mark.parametrize(
    ("name", "sample", "expected"),
    [("a.RCC", "P7", "P7"), ("GSM12_a.RCC", "P7", "GSM12"), ("a.RCC", "04", "a"), ("a", "", "a")],
)
def test_a_lanes_sample_id(tmp_path, name, sample, expected):
    (tmp_path / name).write_text(rcc(LANE.rename(sample)))
    cohort = read_expression(tmp_path / name)
    assert (list(cohort.samples), list(cohort.features)) == ([expected], list(LANE.index))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.RCC": rcc(LANE)[:600]}, "a.RCC.gz is truncated"),
        ({"a.RCC": rcc(LANE) * 2}, "holds several RCC files"),
        ({"a.RCC": rcc(LANE), "b.RCC": rcc(LANE)}, "has the sample P000 twice"),
        ({"a.RCC": rcc(LANE.replace(5, -5))}, r"NEG_A\(0\) is '-5'"),
        ({"a.RCC": "<Header>\n" * 200_000}, "past Concord's limits"),
        ({"a.RCC": rcc(LANE).replace("32008", "32.008")}, "is '32.008'"),
        ({"a.CEL": "[CEL]"}, "a tar archive without RCC files"),
    ],
)
def test_a_doubtful_archive_is_refused(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_expression(write_tar(tmp_path / "run.tar", files))


def test_an_archive_cut_between_its_files_is_refused(tmp_path):
    path = lanes_tar(tmp_path / "run.tar", NEW)
    path.write_bytes(path.read_bytes()[:2048])
    with pytest.raises(InputError, match="truncated"):
        read_expression(path)


def test_real_specimens(data):
    lane = read_expression(data / "specimens" / "example.RCC", units={"instrument"}).frame()
    values = lane.loc["TAOC00241-N1", ["COL1A1", "SDHA", "FovCounted [lane]"]]
    assert values.tolist() == [47179, 110, 542]
    with pytest.raises(InputError, match="is a NanoString PlexSet RCC file"):
        read_expression(data / "specimens" / "plexset_01_01.RCC")


def test_the_calgb_lanes_are_read_exactly_and_flagged_as_by_nacho(data):
    folder = data / "calgb9741_rcc"
    cohort = read_expression(folder / "GSE74821_RAW.tar", units={"instrument"})
    expected = pd.read_parquet(folder / "expression.parquet").set_index("feature").T
    np.testing.assert_array_equal(cohort.frame().loc[expected.index, expected.columns], expected)
    _, faults = transformed(cohort)
    nacho = pd.read_csv(data.parent / "oracle/nanostring/nacho_all_qc.csv", index_col="sample")
    flags = {
        "imaging": nacho["FoV"] < 75,
        "binding density": ~nacho["BD"].between(0.1, 2.25),
        "control linearity": nacho["PCL"] < 0.95,
        "detection limit": nacho["LoD"] < 2,
    }
    for check, flagged in flags.items():
        assert set(faults.index[faults.str.contains(check)]) == set(nacho.index[flagged]), check
    assert (faults[nacho.index[nacho["is_outlier"]]] != "").all()


def test_housekeeper_normalisation_matches_nanostringr(data):
    cohort = read_expression(data / "nanostring_lots_hodgkin" / "expression.parquet")
    ours, _ = transformed(cohort, housekeepers=["ACTB", "CLTC", "RPLP0"], background="none")
    path = data.parent / "oracle/nanostring/nanostringr_hodgkin_hknorm.csv"
    theirs = pd.read_csv(path, index_col="feature").T.loc[ours.index, ours.columns]
    # nanostringr adds 0.0001 to each count, where Concord raises a zero to 1.
    raw = cohort.frame()[ours.columns]
    difference = (ours + np.log2(1 + 1e-4 / raw[raw > 0]) - theirs).abs()
    assert difference.max().max() < 2e-6
