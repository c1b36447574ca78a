"""Each value goes to its own sample and gene, or the file is refused."""

import gzip

import pandas as pd
import pytest

from concord_contracts.errors import InputError
from concord_registry.cohorts.clinical import Clinical
from concord_registry.cohorts.expression import read_values
from concord_registry.documents import parse
from concord_registry.signatures.panel import Panel, Preprocessor
from concord_registry.training.roles import read_cohorts
from concord_registry.training.study import Roles
from tests.readers.support import CLEAN, assert_same, index, needs, values, write
from tests.readers.test_forms import STAR, workbook, zipped

pytestmark = pytest.mark.fast

PAIR = {"Control": [1, 3], "Case": [2, 4]}
READ = {
    "counts of a sample called Case": ("gene,Control,Case\nTP53,1,2\nESR1,3,4\nX,5,6\n", PAIR),
    "the same from R": (",Control,Case\nTP53,1,2\nESR1,3,4\nX,5,6\n", PAIR),
    "the same with ties": (",Control,Case\nTP53,1,2\nESR1,3,4\nX,5,4\n", PAIR),
    "long, one numbered sample": ("gene,case,x\nTP53,7,1\nESR1,7,3\n", {"7": [1, 3]}),
    "long, numbered samples": (
        "Marker,case,x\nTP53,7,1\nESR1,7,3\nTP53,8,2\nESR1,8,4\n",
        {"7": [1, 3], "8": [2, 4]},
    ),
    "a first value that is blank": (",P1\nX,\nY,\nTP53,1\nESR1,3\n", {"P1": [1, 3]}),
    "the same under a short header": ("P1\nX\t\nTP53\t1\nESR1\t3\n", {"P1": [1, 3]}),
    "lists within cells, as featureCounts writes": (
        "Geneid\tChr\tStart\tEnd\tP1\nTP53\t7;7;7\t1;2;3;4\t5;6;7;8\t1\nESR1\t6;6;6\t1;2;3\t4;5;6\t3\n",
        {"P1": [1, 3]},
    ),
    "no header": ("A1BG,1001\nTP53,1\nESR1,3\n", {"file": [1, 3]}),
    "no header, fractions": ("AARS,10.5\nTP53,1\nESR1,3\n", {"file": [1, 3]}),
    "counts without an id": ("A1BG,TP53,ESR1\n12,1,3\n", {"file": [1, 3]}),
    "a batch's id": ("tube,Batch ID,TP53,ESR1\nT1,B7,1,3\n", {"T1": [1, 3]}),
    "row names beside patients": (",patient,TP53,ESR1\nS1,P1,1,3\n", {"S1": [1, 3]}),
    "a kind of sample": ("patient,sample,TP53,ESR1\nP1,tumour,1,3\n", {"P1": [1, 3]}),
    "a patient's sample": ("patient,sample,TP53,ESR1\nP1,S1,1,3\n", {"S1": [1, 3]}),
    "numbered, with a type": (",type,TP53,ESR1\n1001,tumour,1,3\n", {"1001": [1, 3]}),
}
VISITS = "sample,visit,gene,value\n" + "".join(
    f"P1,{visit},{gene},1.5\n" for visit in ("pre", "post") for gene in CLEAN.columns
)
REFUSED = {
    "a sample's number, or a count": ("Marker,1001\nTP53,1\nESR1,3\n", "header or a feature"),
    "a sample called NA": ("Marker,NA\nTP53,1\nESR1,3\n", "header or a feature"),
    "a first gene named like a unit": ("CPM,2.5\nTP53,1\nESR1,3\n", "no header"),
    "a name, or a blank gene": ("KRT5,\nTP53,1\nESR1,3\n", "sample or a feature"),
    "a short header, or a stray tab": ("X\tTP53\tESR1\nP1\t1\t3\t\n", "one cell more"),
    "a unit beside other columns": ("ID_REF,VALUE,Detection\nTP53,1,0.01\n", "VALUE.*Detection"),
    "two columns of ids": (",site,TP53\n1001,Leeds,1\n1007,York,2\n", "first column or 'site'"),
    "a mean": ("gene,P1,P2,Mean\nTP53,1,3,2\n", "called 'Mean'"),
    "two visits, one gene short": (VISITS.removesuffix("P1,post,MKI67,1.5\n"), "several runs"),
    "a page break alone": ("\f\n", "is empty"),
    "packed Parquet": (gzip.compress(CLEAN.to_parquet()), "compressed Parquet.*Unpack"),
    "packed workbook": (zipped(workbook(CLEAN)), "compressed workbook.*Unpack"),
}


@pytest.mark.parametrize("case", READ)
def test_samples_keep_their_names_and_values(tmp_path, case):
    content, expected = READ[case]
    assert values(write(tmp_path, content), ["TP53", "ESR1"]).T.to_dict("list") == expected


@pytest.mark.parametrize("case", REFUSED)
def test_what_could_be_read_two_ways_is_refused(tmp_path, case):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        values(write(tmp_path, content))


def test_parquet_keeps_ids_that_pandas_stored_as_a_range(tmp_path):
    frame = CLEAN.iloc[:1].set_axis(pd.RangeIndex(1001, 1002))
    assert list(values(write(tmp_path, frame.to_parquet())).index) == ["1001"]


def test_a_long_table_gives_a_mapped_signature_its_probes(tmp_path):
    preprocessor = Preprocessor(Panel(features=["A"], sources={"A": ["p1"]}))
    path = write(tmp_path, "sample,symbol,probe,value\nP1,A,p1,1\nP1,A,p2,9\n")
    assert preprocessor.measure(read_values([path], preprocessor).x).x.tolist() == [[1]]


def test_row_numbers_do_not_pass_for_a_clinical_tables_numbered_samples(tmp_path):
    clinical = Clinical(write(tmp_path, ",tube,y\n1,3,yes\n2,1,no\n3,2,no\n"))
    with pytest.raises(InputError, match="first column or 'tube'"):
        clinical.key_to(index("123"))


def test_joined_signatures_keep_a_unit_only_if_they_share_it(tmp_path):
    def read(a, b):
        return read_values([write(tmp_path, STAR)], needs("A", a), needs("B", b)).x.tolist()

    assert read("log-cpm", "log-cpm") == [[10, 20]]
    assert read("log2", None) == [[1.5, 2.5]]
    with pytest.raises(InputError, match="several columns of values"):
        read("log-cpm", "log2")


@pytest.mark.parametrize("turned", [False, True])
def test_a_reference_from_r_is_oriented_by_the_cohorts_before_it(tmp_path, turned):
    clean = CLEAN.add_prefix("G").sort_index().sort_index(axis=1)
    path = write(tmp_path, (clean.T if turned else clean).rename_axis(None).to_csv())
    roles = {"training": [{"expression": clean}], "reference": {"expression": path}}
    assert_same(read_cohorts(parse(Roles, roles, "it")).reference.cohort.frame(), clean)
