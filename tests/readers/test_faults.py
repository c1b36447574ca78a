"""What cannot be read for certain is refused, with its place and cause."""

import gzip
import io
import resource
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from concord_contracts.errors import InputError, TooLargeError
from concord_registry.cohorts.expression import read_expression, read_records, read_values
from concord_registry.outputs import to_csv
from concord_registry.readers.tables import read_table
from tests.readers.support import CLEAN, GENES, needs, values, write
from tests.readers.test_forms import FORMS, STAR, workbook
from tests.support import start

TOP = "gene,P1,P2\nTP53,1.5,2.5\n"
GCT = "#1.2\n2\t2\nName\tDescription\tP1\tP2\nTP53\tna\t1.5\t2.5\nESR1\tna\t3.5\t4.5\n"
GEO = (
    '!Series_title\t"A"\n!Sample_geo_accession\t"G1"\t"G2"\n!series_matrix_table_begin\n'
    '"ID_REF"\t"G1"\t"G2"\n"TP53"\t1.5\t2.5\n!series_matrix_table_end\n'
)
FAULTS = {
    "short row": (TOP + "OTHER,1\n", r"row 3 \(OTHER\) has 2 cell.*ends at column P1"),
    "long row": (TOP + "ESR1,1,2,3\n", r"row 3 \(ESR1\) has 4 cell.*runs past column P2"),
    "stray comma before a blank": (TOP + "ESR1,,1,\n", r"row 3 \(ESR1\) has 4 cell"),
    "a name too few": ("gene,P1\nTP53,1.5,2.5\nESR1,1.5,2.5\n", "row 2 .* has 3 cell"),
    "one patient, one cell over": ("sample,TP53,ESR1\nP1,1.5,2,5\n", "row 2 .* has 4 cell"),
    "text": (TOP + "\nESR1,1,oops\n", r"'oops' .* row 4 \(ESR1\), column P2"),
    "text in a lone patient": ("sample,TP53,ESR1\nP1,1.5,low\n", r"row 2 \(P1\), column ESR1"),
    "python's digits": (TOP + "ESR1,1_0,2\n", "'1_0'"),
    "a failed sample": ("gene,P1,P2,P3\nTP53,1,failed,2\n", "'failed' .* column P2"),
    "infinity": (TOP + "ESR1,-Inf,2\n", r"infinite.*row 3 \(ESR1\), column P1"),
    "overflow": ("sample,TP53\nP1,1e999\n", r"infinite.*row 2 \(P1\), column TP53"),
    "repeated column": ("gene,P1,P2,P1\nTP53,1,2,3\n", r"P1 \(column 2 and column 4\)"),
    "repeated row": ("sample,TP53\nP1,1\n P1,2\n", r"P1 \(row 2 and row 3\)"),
    "repeated in a long table": (
        "sample,gene,value\n" + "P1,TP53,1\nP1,ESR1,2\n" * 2,
        r"several values of TP53 for the sample P1 \(again in row 4",
    ),
    "unnamed sample": ("gene,P1,,P3\nTP53,1.5,2.5,3.5\n", "column 3 has no sample id"),
    "no sample ids": ("TP53,ESR1\n1.5,2.5\n3.5,4.5\n", "no column of sample ids"),
    "no header": ("TP53,1.5,2.5\nESR1,3.5,4.5\nKRT5,1,2\nFOXA1,1,2\nMKI67,1,2\n", "no header"),
    "stacked tables": (TOP + TOP, "repeats its header in row 3"),
    "stacked without a corner": (
        ",P1\nTP53,1\nESR1,2\n,P2\nTP53,3\nESR1,4\n",
        "repeats its header",
    ),
    "two headers": ("Study A, site B, run C\nMarker,P1,P2\nTP53,1,2\n", "two rows that could be"),
    "long, with numbered samples": (
        "gene,tube,level\nTP53,1,1.5\nESR1,1,2.5\nTP53,2,3.5\nESR1,2,4.5\n",
        "told apart by its column 'tube'",
    ),
    "a short row of sample #2": ("sample,TP53,ESR1\nP1,1,2\n#2,1\n", "row 3"),
    "text in the first sample": (",P1,P2\nTP53,1,2\nESR1,oops,3\n", "'oops' .* column P1"),
    "a total": ("sample,TP53\nP1,1\nTotal,1\n", "row 3 is called 'Total'"),
    "thousands or decimals": ('gene,P1\nTP53,"1,234"\nESR1,987\n', "decimals or thousands"),
    "the same with points": ("gene;P1\nTP53;1.234\nESR1;987\n", "decimals or thousands"),
    "both marks": ("gene;P1\nTP53;1.234\nESR1;9,5\n", "mixes commas and points"),
    "open quote": (TOP + '"ESR1,1,2\n', "row 3 opens a quotation mark"),
    "empty": ("\n\n", "is empty"),
    "header alone": ("gene,P1\n", "holds no values"),
    "long, without values": ("feature,sample\nTP53,7.3\nESR1,7.3\nKRT5,x\n", "holds no values"),
    "utf-16 without its mark": (TOP.encode("utf-16-le"), "not text in.*Save it as UTF-8"),
    "no encoding": (TOP.encode() + b"\x81,1,2\n", "not text in"),
    "cut gzip": (gzip.compress(TOP.encode())[:-6], "truncated"),
    "cut parquet": (CLEAN.to_parquet()[:-20], "truncated"),
    "cut workbook": (workbook(CLEAN)[:-200], "truncated"),
    "cut h5ad": (b"\x89HDF\r\n\x1a\n\0\0", "truncated"),
    "cut gct": (GCT.rsplit("ESR1")[0], "promises 2 features, but it has 1"),
    "gct with a sample less": (GCT.replace("2\t2\n", "2\t3\n"), "promises 3 samples"),
    "cut series matrix": (GEO.replace("!series_matrix_table_end\n", ""), "truncated"),
    "series matrix without header": (GEO.replace("ID_REF", "ESR1"), "ID_REF"),
    "other ids": ("gene,P1\nENSG00000141510,1\n", "such as TP53.*found ENSG00000141510.*--map"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(tmp_path, fault):
    content, message = FAULTS[fault]
    with pytest.raises(InputError, match=message):
        values(write(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    [
        "gene,P1\nTP53,7.31337x\n",
        "gene;P1\nTP53;1.31337\nESR1;9,31337\n",
        "TP53,31337,31337\nESR1,1,1\n",
        "TP53,ESR1\n7.31337,oops\n",
        "TP53,ESR1\n7.31337,inf\n",
        "gene,31337\nTP53,inf\n",
        "gene,31337\nTP53,1\nESR1,oops\n",
        "gene,31337,31337\nTP53,1,2\n",
        "gene,31337,level\nTP53,1,1.5\nESR1,1,2.5\nTP53,2,3.5\nESR1,2,4.5\n",
        ",31337,TP53\n1001,Leeds,1\n1007,York,2\n",
    ],
)
def test_a_refusal_can_be_kept_from_quoting_numbers(tmp_path, content):
    with pytest.raises(InputError) as refusal:
        values(write(tmp_path, content))
    refusal.value.mask(GENES)
    assert "31337" not in str(refusal.value)


def test_samples_are_counted_over_all_files_before_they_are_read(tmp_path):
    sources = [CLEAN, write(tmp_path, "gene,P1\nTP53,oops\n")]
    assert len(read_values(sources[:1], needs(), most=3).samples) == 3
    with pytest.raises(TooLargeError, match="more than 3 samples"):
        read_values(sources, needs(), most=3)
    with pytest.raises(TooLargeError, match="more than 2 samples"):
        read_records(CLEAN.to_dict("index"), needs(), most=2)


@pytest.mark.parametrize(
    "content",
    [
        'gene,P1\nTP53,"1,234.5"\nESR1,0.5\nKRT5,NA\n',
        "gene;P1\nTP53;1.234,5\nESR1;0,5\nKRT5;#N/A\n",
        "gene\tP1\nTP53\t1\xa0234,5\nESR1\t+,5\nKRT5\t-\n",
    ],
)
def test_plainly_grouped_thousands_and_blanks(tmp_path, content):
    found = values(write(tmp_path, content), GENES[:3]).loc["P1"]
    np.testing.assert_array_equal(found, [1234.5, 0.5, np.nan])


def test_only_the_cells_that_are_read_are_converted(tmp_path):
    path = write(tmp_path, TOP + "OTHER,oops,inf\n")
    assert values(path)["TP53"].tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match="oops"):
        read_expression(path)


def test_a_bug_of_our_own_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("concord_registry.readers.delimited.find_table", lambda *_: [][0])
    with pytest.raises(IndexError):
        values(write(tmp_path, TOP))


def test_faults_in_frames_and_records():
    with pytest.raises(InputError, match=r"'high' .* row 2 \(NA\), column ESR1"):
        values(CLEAN.assign(ESR1=[1, "high", 2]))
    with pytest.raises(InputError, match="The batch repeats samples: 007"):
        values([CLEAN, CLEAN.iloc[:1]])
    with pytest.raises(InputError, match="Cannot read a ndarray"):
        values(np.ones((2, 2)))
    for value in ("7", True, float("inf"), 10**400, [1]):
        with pytest.raises(InputError, match="TP53 of sample P1"):
            read_records({"P1": {"TP53": value}}, needs())


def test_text_that_a_spreadsheet_would_run_stays_text():
    ids = ["=1+1", " @x", "+cmd", "-2", "P1", ""]
    for kind in (object, "string", "category"):
        frame = pd.DataFrame({"=id": pd.Series(ids, dtype=kind), "score": -1.5})
        assert to_csv(frame) == "'=id,score\n" + "".join(
            f"{cell},-1.5\n" for cell in ["'=1+1", "' @x", "'+cmd", "'-2", "P1", ""]
        )


def test_our_own_output_reads_back_with_its_ids(tmp_path):
    frame = CLEAN.set_axis(pd.Index(["=1+1", "-2", "'quoted"], name="sample"))
    for table in (frame, frame.T):
        path = write(tmp_path, to_csv(table.reset_index()))
        assert list(values(path).index) == list(frame.index)
        assert list(read_table(path).iloc[:, 0]) == list(table.index)


def far_corner():
    """A workbook of a few kilobytes that spans a whole sheet."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook(CLEAN))) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'r="F4"', b'r="XFD1048576"'))
    return buffer.getvalue()


def bomb(top, unit):
    """Gzip members join, so 10 GB costs one block's compression."""
    return gzip.compress(top) + gzip.compress(unit * (10**7 // len(unit))) * 1000


PAST_LIMITS = {
    "bomb of one line": lambda: bomb(b"gene,P1\n", b"7"),
    "bomb of blank lines": lambda: bomb(b"gene,P1\nTP53,1\n", b"\n"),
    "bomb of rows": lambda: bomb(b"gene,P1\n", b"TP53,1\n"),
    "bomb of wide rows": lambda: bomb(b"gene" + b",P" * 999 + b"\n", b"A" + b",0" * 999 + b"\n"),
    "endless line": lambda: b"gene," + b"P" * 40_000_000,
    "endless header": lambda: b"gene" + b",P" * 5_000_000 + b"\n",
    "far corner": far_corner,
}


@pytest.mark.parametrize("kind", PAST_LIMITS)
def test_a_file_past_the_limits_is_refused(tmp_path, kind):
    with pytest.raises(InputError, match="past Concord's limits"):
        values(write(tmp_path, PAST_LIMITS[kind]()))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bomb of rows", "endless line", "endless header", "far corner"])
def test_it_is_refused_within_2_gb(tmp_path, store, kind):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    path = write(tmp_path, PAST_LIMITS[kind]())
    process = start("--store", store, "score", "sim", path, preexec_fn=cap)
    message = process.communicate()[1]
    assert process.returncode == 2 and "past Concord's limits" in message


SEEDS = [
    *(text.encode() for text in (GCT, GEO, STAR, "3 2 1\n# A B\n0 0 1\n")),
    GCT.replace("#1.2\n2\t2", "#1.3\n1\t2\t1\t1").encode(),
    CLEAN.round(2).stack().rename("value").to_csv().encode(),
    *(
        text.encode()
        for form in FORMS.values()
        for frame in (CLEAN.round(2), CLEAN.round(2).T)
        if isinstance(text := form(frame), str)
    ),
]
PIECES = [
    *(bytes([byte]) for byte in b',;\t\n\r "#!.-0\xff'),
    b"",
    b"sample",
    b"gene",
    b"NA",
    b"tpm",
]
EDITS = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 30), st.sampled_from(PIECES)))


@settings(max_examples=150)
@given(st.sampled_from(SEEDS), EDITS)
def test_a_mangled_file_is_read_or_refused_and_never_crashes(tmp_path_factory, content, edits):
    for at, length, piece in edits:
        content = content[:at] + piece + content[at + length :]
    path = write(tmp_path_factory.getbasetemp(), content, "mangled")
    for read in (values, lambda source: read_expression(source).frame(), read_table):
        try:
            frame = read(path)
        except InputError as error:
            assert error.remedy
        else:
            assert frame.size and frame.index.is_unique and frame.columns.is_unique
