"""Files as their publishers ship them, against their cells as a plain split finds them."""

import gzip

import numpy as np
import pandas as pd
import pytest

from concord_contracts.errors import InputError
from concord_registry.cohorts.clinical import Clinical
from concord_registry.cohorts.description import CohortDescription, MapColumns, OutcomeColumns
from concord_registry.cohorts.expression import read_expression
from concord_registry.cohorts.load import load_cohort
from concord_registry.cohorts.maps import read_map
from concord_registry.documents import parse
from concord_registry.identity import respellings
from concord_registry.readers.tables import read_table
from tests.readers.support import needs, values


@pytest.fixture
def specimens(data):
    return data / "specimens"


def cells(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [line.replace('"', "").split("\t") for line in content.decode().splitlines()]


@pytest.mark.parametrize(
    ("name", "corner", "skip", "first", "shape"),
    [
        ("GSE11440_series_matrix.txt", "ID_REF", 0, 1, (6, 54675)),
        ("Leukemia_hgu95av2.gct", "NAME", 0, 2, (48, 12564)),
        ("test_l1000.gct", "id", 35, 12, (377, 978)),
        ("data_expression_median.txt", "Hugo_Symbol", 0, 2, (526, 6)),
    ],
)
def test_every_value_of_a_matrix(specimens, name, corner, skip, first, shape):
    rows = cells(specimens / name)
    top = next(at for at, row in enumerate(rows) if row[0] == corner)
    body = rows[top + 1 + skip :][: shape[1]]
    cohort = read_expression(specimens / name)
    assert cohort.x.shape == shape
    assert list(cohort.samples) == rows[top][first:]
    assert list(cohort.features) == [row[0] for row in body]
    expected = [
        [np.nan if cell in ("NA", "null") else float(cell) for cell in row[first:]] for row in body
    ]
    np.testing.assert_array_equal(cohort.x.T, expected)


def test_cbioportal_by_entrez_id(specimens):
    path = specimens / "data_expression_median.txt"
    row = cells(path)[1]
    assert values(path, [row[1]]).iloc[0, 0] == float(row[2])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_cellminer(specimens):
    from python_calamine import CalamineWorkbook

    path = specimens / "Protein__Lysate_Array_log2.xls"
    book = CalamineWorkbook.from_path(path)
    header, *body = book.get_sheet_by_index(0).to_python()[10:]
    cohort = read_expression(path)
    assert list(cohort.samples) == header[9:] and cohort.x.shape == (60, 162)
    expected = [[cell if isinstance(cell, float) else np.nan for cell in row[9:]] for row in body]
    np.testing.assert_array_equal(cohort.x.T, expected)
    probes = [row[9] for row in body if row[1] == "JAK1"]
    assert values(path, ["JAK1"]).iloc[0, 0] == pytest.approx(np.mean(probes))


@pytest.mark.parametrize(("transform", "column"), [("log-cpm", 3), (None, 6)])
def test_star(specimens, transform, column):
    path = specimens / "gdc_star_gene_counts_96genes.tsv.gz"
    body = cells(path)[6:]
    expected = [[float(row[column]) for row in body]]
    assert read_expression(path, units=needs((), transform).units).x.tolist() == expected
    body = [row for row in body if not row[0].endswith("_PAR_Y")]
    for ids in ([row[0].split(".")[0] for row in body], [row[1] for row in body]):
        assert values(path, ids, transform).iloc[0].tolist() == [float(row[column]) for row in body]


def test_an_empty_series_matrix_is_refused_and_still_describes_its_samples(specimens):
    path = specimens / "GSE99709_series_matrix.txt.gz"
    with pytest.raises(InputError, match=r"is empty.*supplementary files"):
        read_expression(path)
    assert len(Clinical(path).samples) == 12


def test_samples_described_by_geo_cls_and_gct(specimens):
    geo = Clinical(specimens / "GSE11440_series_matrix.txt")
    assert geo.table["methotrexate sensitivity"].tolist() == ["sensitive"] * 3 + ["resistant"] * 3
    keys = {
        "expression": "Leukemia_hgu95av2.gct",
        "clinical": "Leukemia.cls",
        "outcome": {"response": "class", "positive": "AML"},
    }
    cohort = load_cohort(parse(CohortDescription, keys, "it", specimens))
    assert cohort.y.values.tolist() == cohort.samples.str.startswith("AML").tolist()
    slopes = cells(specimens / "test_l1000.gct")[3]
    assert Clinical(specimens / "test_l1000.gct").table[slopes[0]].tolist() == slopes[12:]


def test_cbioportal_clinical(specimens):
    body = cells(specimens / "data_clinical_patient.txt")[5:]
    patients = Clinical(specimens / "data_clinical_patient.txt")
    outcome = patients.outcome(
        OutcomeColumns(time="OS_MONTHS", event="OS_STATUS"), patients.samples
    )
    assert list(patients.samples) == [row[0] for row in body]
    assert outcome.values[0] == float(body[0][1])
    assert np.nansum(outcome.event) == sum(row[2] == "DECEASED" for row in body) > 0
    negative = [row[0] for row in cells(specimens / "data_clinical_sample.txt") if row[5] == "-"]
    samples = Clinical(specimens / "data_clinical_sample.txt")
    assert list(samples.select({"ER_STATUS": ["-"]}, {})) == negative


def test_the_ccle_drug_file(specimens):
    path = specimens / "CCLE_NP24.2009_Drug_data_2015.02.24.csv"
    expected = pd.read_csv(path, dtype=str)
    assert read_table(path).fillna("").equals(expected.fillna(""))


def test_nci60_lines_meet_their_own_in_gdsc(data):
    known = pd.read_csv(data / "gdsc" / "samples.csv", index_col="sample")["nci60_sample"]
    names = pd.read_csv(data / "nci60_genes" / "activity.csv", usecols=[0])["sample"].tolist()
    found = respellings(names, list(known.index))
    assert len(found) > 35 and all(known[theirs] == ours for ours, theirs in found.items())


def test_the_hgnc_table(data):
    keys = {"file": "hgnc.csv", "from": "previous_symbols", "to": "symbol"}
    sources = read_map(parse(MapColumns, keys, "the map", data / "annotation"))
    assert {"KMT2A", "MLL"} <= set(sources["KMT2A"]) and sources["TP53"] == ["TP53"]
