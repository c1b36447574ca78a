"""Outcomes as trials, portals and statistics packages lay them out."""

import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

from concord_contracts.errors import InputError
from concord_registry.cohorts.description import CohortDescription
from concord_registry.cohorts.load import load_cohort
from concord_registry.documents import parse
from concord_registry.readers.tables import read_table
from tests.readers.support import GENES, write

IDS = ["P1", "P2", "P3", "P4"]
MONTHS, DIED = [1.6, 27.4, 22.5, 33.5], [1, 1, 0, 0]
TABLE = pd.DataFrame({"sample": IDS, "months": MONTHS, "died": DIED})
SURVIVAL = {"time": "months", "event": "died"}
PATIENTS = pd.DataFrame({"PATIENT_ID": [*"abcd"], "months": MONTHS, "died": DIED})[::-1]
SAMPLES = pd.DataFrame({"PATIENT_ID": [*"abcd"], "SAMPLE_ID": IDS, "kind": "primary"})


def loaded(clinical, outcome=SURVIVAL, ids=IDS, **keys):
    values = np.arange(len(ids) * len(GENES)).reshape(len(ids), -1) / 7
    expression = pd.DataFrame(values, pd.Index(ids, name="sample"), GENES)
    described = {"expression": expression, "clinical": clinical, "outcome": outcome, **keys}
    return load_cohort(parse(CohortDescription, described, "the cohort"))


def assert_right(cohort):
    assert (cohort.y.values.tolist(), cohort.y.event.tolist()) == (MONTHS, DIED)


def series_matrix(folder, *characteristics):
    rows = [["!Sample_geo_accession", *IDS]]
    rows += [["!Sample_characteristics_ch1", *cells] for cells in characteristics]
    return write(folder, "".join("\t".join(row) + "\n" for row in rows))


def test_where_picks_one_of_a_patients_endpoints():
    overall = {"STUDYID": "SIM", "USUBJID": IDS, "PARAMCD": "OS", "AVAL": MONTHS}
    overall = pd.DataFrame(overall | {"CNSR": [0, 0, 1, 1]})
    table = pd.concat([overall.assign(PARAMCD="PFS", AVAL=1), overall], ignore_index=True)
    outcome = {"time": "AVAL", "event": "CNSR", "positive": "0"}
    assert_right(loaded(table, outcome, where={"PARAMCD": "OS"}))
    with pytest.raises(InputError, match=r"(?s)repeats samples: P1.*`where`.*'USUBJID'"):
        loaded(table, outcome)


@pytest.mark.parametrize(
    ("name", "event", "censored"),
    [
        ("CNSR", "0", "1"),
        ("censored", "no", "yes"),
        ("alive", "FALSE", "TRUE"),
        ("os_cens", "0", "1"),
        ("cens_os", "0", "1"),
        ("Survival", "0", "1"),
        ("relapse-free", "N", "Y"),
        ("status (dead=0, alive=1)", "0", "1"),
    ],
)
def test_a_censoring_flag_is_not_taken_for_an_event(name, event, censored):
    table = TABLE.assign(**{name: [event, event, censored, censored]})
    with pytest.raises(InputError, match="named like a censoring flag"):
        loaded(table, {"time": "months", "event": name})
    assert_right(loaded(table, {"time": "months", "event": name, "positive": event}))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("drfs_1_event_0_censored", DIED),
        ("status (0=alive, 1=dead)", DIED),
        ("alive or dead", ["dead", "dead", "alive", "alive"]),
        ("status", ["0:DEAD", "0:DEAD", "1:ALIVE", "1:ALIVE"]),
    ],
)
def test_a_name_or_cells_that_say_which_is_the_event_are_believed(name, cells):
    assert_right(loaded(TABLE.assign(**{name: cells}), {"time": "months", "event": name}))


@pytest.mark.parametrize(
    ("months", "who"),
    [([1, 2, "--", "--"], "who are censored"), ([None, None, 3, 4], "with an event")],
)
def test_times_that_are_blank_by_status_are_refused(months, who):
    with pytest.raises(InputError, match=f"'months' is blank for 2 of the 2 patients {who}"):
        loaded(TABLE.assign(months=months))


@pytest.mark.parametrize("first", ["patient_id", "subject", "record_id"])
def test_two_columns_that_number_the_samples_are_refused(first):
    table = pd.DataFrame({first: [3, 1, 4, 2], "array_id": [1, 2, 3, 4]}).join(TABLE.iloc[:, 1:])
    with pytest.raises(InputError, match="first column or 'array_id'"):
        loaded(table, ids=[*"1234"])
    for name in ("sample", "sample_id"):
        assert_right(loaded(table.rename(columns={"array_id": name}), ids=[*"1234"]))


def test_a_geo_key_may_hold_a_legend(tmp_path):
    died = "died (1: yes, 0: no)"
    rows = [f"{died}: {n}" for n in DIED], [f"months: {n}" for n in MONTHS], ["at: 12:30"] * 4
    outcome = {"time": "months", "event": died}
    assert_right(loaded(series_matrix(tmp_path, *rows), outcome, where={"at": "12:30"}))


def test_a_geo_key_may_repeat_but_not_contradict_itself(tmp_path):
    first, outcome = ["r: pCR", "r: pCR", "r: RD", "r: RD"], {"response": "r", "positive": "pCR"}
    file = series_matrix(tmp_path, first, ["r: pCR", "r: NA", "r: RD", ""])
    assert loaded(file, outcome).y.values.tolist() == [1, 1, 0, 0]
    with pytest.raises(InputError, match="sample P3 has several values of 'r': 'RD; pCR'"):
        loaded(series_matrix(tmp_path, first, ["", "", "r: pCR", ""]), outcome)


def test_tables_are_joined_in_any_order():
    tubes = pd.DataFrame({"Sample Id": IDS, "rin": [7, 8, 9, 6]})
    for tables in ([PATIENTS, SAMPLES, tubes], [tubes, PATIENTS, SAMPLES]):
        cohort = loaded(tables, covariates="rin")
        assert_right(cohort)
        assert cohort.covariates["rin"].tolist() == [7, 8, 9, 6]
    with pytest.raises(InputError, match="add a second clinical table"):
        loaded(PATIENTS)


def test_a_join_matches_no_blank_id_and_counts_no_patient_twice():
    blank = {"PATIENT_ID": {"d": None}}
    cohort = loaded([PATIENTS.replace(blank), SAMPLES.replace(blank)])
    np.testing.assert_array_equal(cohort.y.values, [*MONTHS[:3], np.nan])
    relapse = pd.DataFrame({"PATIENT_ID": ["a"], "SAMPLE_ID": "P5", "kind": "relapse"})
    tables, ids = [PATIENTS, pd.concat([SAMPLES, relapse], ignore_index=True)], [*IDS, "P5"]
    with pytest.raises(InputError, match=r"several samples share one 'PATIENT_ID'.*P1, P5"):
        loaded(tables, ids=ids)
    assert_right(loaded(tables, ids=ids, where={"kind": "primary"}))


def test_a_column_that_two_tables_have_must_agree():
    assert_right(loaded([TABLE, TABLE[::-1]]))
    tables = [TABLE, TABLE.assign(months=1)]
    with pytest.raises(InputError, match="no column 'months'"):
        loaded(tables)
    assert_right(loaded(tables, {"time": "months (before table 2)", "event": "died"}))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([PATIENTS, SAMPLES.rename(columns={"PATIENT_ID": "who"})], "shares no id column"),
        ([PATIENTS, SAMPLES.assign(PATIENT_ID=[*"wxyz"])], "No 'PATIENT_ID' of"),
        ([SAMPLES, SAMPLES.assign(PATIENT_ID=[*"abdc"])], "different 'PATIENT_ID' for P3, P4"),
    ],
)
def test_tables_that_cannot_be_joined(tables, message):
    with pytest.raises(InputError, match=message):
        loaded(tables)


def test_the_command_line_and_python_take_several_tables(concord, registry, new_patients, tmp_path):
    table = new_patients.clinical
    links = pd.DataFrame({"sample": table.index, "patient": [f"pt-{s[::-1]}" for s in table.index]})
    outcomes = table.set_axis(links["patient"])[::-1]
    files = [tmp_path / name for name in ("expression.csv", "outcomes.csv", "links.csv")]
    for frame, file in zip((new_patients.expression, outcomes, links), files, strict=True):
        frame.to_csv(file)
    options = ("--clinical", files[1], "--clinical", files[2], "--response", "response")
    ran = concord("validate", "sim:1", files[0], *options)
    one, two = (
        registry.validate("sim:1", files[0], clinical, response="response").headline.figure
        for clinical in (table, [outcomes, links])
    )
    assert one == two
    assert f"AUC {one}" in ran.err


WRITERS = {
    "SAS transport 5": lambda frame, path: pyreadstat.write_xport(
        frame, path, file_format_version=5
    ),
    "SAS transport 8": pyreadstat.write_xport,
    "SPSS": pyreadstat.write_sav,
    "SPSS, compressed": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "Stata 114": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "Stata 118": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "rds": lambda frame, path: rdata.write_rds(path, frame),
    "rds with row names": lambda frame, path: rdata.write_rds(path, frame.set_index("sample")),
    "rda": lambda frame, path: rdata.write_rda(path, {"t": frame, "n": 1}, compression="xz"),
}


@pytest.mark.parametrize("form", WRITERS)
def test_the_statistics_packages_formats(tmp_path, form):
    WRITERS[form](TABLE, path := tmp_path / "table")
    assert_right(loaded(path))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])
    with pytest.raises(InputError, match="truncated or damaged"):
        loaded(path)


@pytest.mark.parametrize("writer", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_codes_go_by_their_labels(tmp_path, writer):
    labels = {"died": {0: "Dead", 1: "Alive"}}
    writer(TABLE.assign(died=[0, 0, 1, 1]), tmp_path / "table", variable_value_labels=labels)
    assert_right(loaded(tmp_path / "table"))


def test_a_file_of_several_tables_or_of_none_is_refused(tmp_path):
    path = tmp_path / "file"
    for objects, message in [
        ({"a": TABLE, "b": TABLE}, "several data frames: a, b"),
        ({"n": 1}, "no data frame"),
    ]:
        rdata.write_rda(path, objects)
        with pytest.raises(InputError, match=message):
            loaded(path)
    pyreadstat.write_xport(TABLE, path, file_format_version=5)
    with pytest.raises(InputError, match="holds 2 data sets"):
        loaded(write(tmp_path, path.read_bytes() + path.read_bytes()[240:]))
    with pytest.raises(InputError, match="compressed SAS transport file"):
        loaded(write(tmp_path, gzip.compress(path.read_bytes())))


def test_a_small_file_that_stands_for_too_many_rows_is_refused(tmp_path):
    rdata.write_rds(path := tmp_path / "file", pd.RangeIndex(1, 2_000_001))
    assert path.stat().st_size < 200
    with pytest.raises(InputError, match="past Concord's limits"):
        loaded(path)
    pyreadstat.write_sav(TABLE, path)
    content = path.read_bytes()
    # Bytes 80 to 83 of an SPSS file hold its number of rows.
    with pytest.raises(InputError, match="past Concord's limits"):
        loaded(write(tmp_path, content[:80] + (10**9).to_bytes(4, "little") + content[84:]))


def test_a_column_is_found_however_its_accents_are_stored():
    table = TABLE.rename(columns={"died": "de\u0301ce\u0300s"})
    assert_right(loaded(table, {"time": "months", "event": "d\u00e9c\u00e8s"}))


def test_an_r_file_has_a_limit_on_its_values(tmp_path):
    rdata.write_rds(path := tmp_path / "file", [pd.RangeIndex(1, 900_001)] * 30)
    with pytest.raises(InputError, match="25,000,000 values"):
        read_table(path)
