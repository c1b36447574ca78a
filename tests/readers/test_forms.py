"""Every ordinary form of one matrix gives the same bits."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from concord_contracts.errors import InputError
from concord_registry.cohorts.expression import read_expression, read_records
from tests.readers.support import CLEAN, GENES, SAMPLES, assert_same, needs, values, write


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", content)
    return buffer.getvalue()


def workbook(frame, **options):
    buffer = io.BytesIO()
    frame.to_excel(buffer, **options)
    return buffer.getvalue()


def annotated(frame):
    described = frame.copy()
    described.insert(0, "Notes", ['a, "b"\nc'] + ["x; y"] * (len(frame) - 1))
    return described.assign(group="g")


FORMS = {
    "csv": lambda f: f.to_csv(),
    "tsv": lambda f: f.to_csv(sep="\t"),
    "pipes": lambda f: f.to_csv(sep="|"),
    "no corner": lambda f: f.rename_axis(None).to_csv(),
    "decimal commas": lambda f: f.to_csv(sep=";", decimal=","),
    "quoted decimal commas": lambda f: f.to_csv(decimal=","),
    "tabs and decimal commas": lambda f: f.to_csv(sep="\t", decimal=","),
    "excel's hint": lambda f: "sep=;\n" + f.to_csv(sep=";"),
    "bom and crlf": lambda f: "\ufeff" + f.to_csv(lineterminator="\r\n"),
    "cr": lambda f: f.to_csv(lineterminator="\r"),
    "no last newline": lambda f: f.to_csv().rstrip(),
    "all quoted": lambda f: f.to_csv(quoting=csv.QUOTE_ALL),
    "write.csv": lambda f: f.rename_axis(None).to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "write.table": lambda f: f.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "short header": lambda f: f.to_csv(sep="\t", index_label=False),
    "titles": lambda f: "Run 12, batch 4\nExported:,2024-05-01\n\n" + f.to_csv(),
    "padded title": lambda f: "Results" + "," * f.shape[1] + "\n" + f.rename_axis(None).to_csv(),
    "group row": lambda f: "".join(f",g{n}" for n in range(f.shape[1])) + "\n" + f.to_csv(),
    "comments": lambda f: "# made by a tool\n" + f.to_csv() + "# the end\n",
    "commented header": lambda f: "#" + f.to_csv(sep="\t"),
    "blank rows": lambda f: f.to_csv().replace("\n", "\n\n,,\n"),
    "trailing commas": lambda f: f.to_csv().replace("\n", ",\n"),
    "leading blank column": lambda f: "," + f.to_csv().rstrip().replace("\n", "\n,"),
    "padded cells": lambda f: f.to_csv().replace(",", " , "),
    "row numbers": lambda f: f.reset_index().to_csv(),
    "ids last": lambda f: f.assign(**{f.index.name: f.index}).to_csv(index=False),
    "annotation": lambda f: annotated(f).to_csv(),
    "exponents": lambda f: f.to_csv(float_format="%.17E"),
    "gzip": lambda f: gzip.compress(f.to_csv().encode()),
    "bzip2": lambda f: bz2.compress(f.to_csv().encode()),
    "xz": lambda f: lzma.compress(f.to_csv().encode()),
    "zstd": lambda f: pa.compress(f.to_csv().encode(), "zstd", asbytes=True),
    "zip": lambda f: zipped(f.to_csv()),
    "parquet": lambda f: f.to_parquet(),
    "parquet without index": lambda f: f.reset_index().to_parquet(),
    "parquet with unnamed index": lambda f: f.rename_axis(None).to_parquet(),
    "xlsx of text": lambda f: workbook(f.map(repr), startrow=2, startcol=1),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("turned", [False, True], ids=["samples as rows", "genes as rows"])
@pytest.mark.parametrize("samples", [SAMPLES, ["007"]], ids=["three", "one"])
def test_every_form_reads_the_same_whatever_the_file_is_called(tmp_path, form, turned, samples):
    clean = CLEAN.loc[samples]
    path = write(tmp_path, FORMS[form](clean.T if turned else clean), "upload")
    assert_same(values(path), clean)
    assert_same(read_expression(path).frame(), clean)


@pytest.mark.parametrize(
    "frame",
    [
        CLEAN,
        CLEAN.T,
        CLEAN.reset_index(),
        CLEAN.T.reset_index(),
        CLEAN.rename_axis(index=None, columns=None).reset_index(),
        CLEAN.reset_index().iloc[[2, 0, 1]],
        CLEAN.astype(object),
        CLEAN.map(repr),
        CLEAN.astype("Float64"),
        CLEAN.stack().rename("value").reset_index(),
        CLEAN.T.stack().rename("log2 ratio").reset_index().iloc[::-1, ::-1],
        CLEAN.stack(),
        CLEAN.rename_axis(index=None, columns=None).stack(),
        CLEAN.reset_index().melt("sample", var_name="variable"),
        CLEAN.reset_index(names="tube"),
        CLEAN.T.reset_index().melt("gene", var_name="patient", value_name="level"),
        CLEAN.stack().rename("level").reset_index().assign(batch="a"),
    ],
)
def test_frames(frame):
    assert_same(values(frame))


def test_a_frame_without_ids_has_numbered_samples_even_if_it_starts_with_counts():
    frame = CLEAN.reset_index(drop=True).assign(TP53=[5, 6, 7])
    assert_same(values(frame), frame.set_axis(["0", "1", "2"]))


def test_a_long_table_is_known_by_its_content_and_not_averaged():
    clean = CLEAN.set_axis(["a", "b", "c"])
    assert_same(values(clean.T.reset_index().melt("gene", var_name="v", value_name="x")), clean)


def test_a_workbook_keeps_its_numbers_and_whole_ids(tmp_path):
    frame = pd.DataFrame({"P1": [7.25, 0.1]}, pd.Index([7157, 2099], name="Entrez"))
    found = values(write(tmp_path, workbook(frame)), ["2099", "7157"])
    assert found.loc["P1"].tolist() == [0.1, 7.25]


def test_anndata_dense_sparse_and_on_disk(tmp_path):
    from anndata import AnnData
    from scipy import sparse

    var = pd.DataFrame({"gene_symbols": GENES}, [f"ENSG0000000000{i}" for i in range(5)])
    obs = pd.DataFrame({"pcr": [1, 0, 1]}, SAMPLES)
    for x in (CLEAN.to_numpy(), sparse.csr_matrix(CLEAN), sparse.csc_matrix(CLEAN)):
        data = AnnData(x, obs, var)
        data.write_h5ad(tmp_path / "data.h5ad")
        assert_same(values(data))
        assert_same(values(tmp_path / "data.h5ad"))
    assert list(read_expression(data).features) == list(var.index)


def test_a_long_file_and_records(tmp_path):
    assert_same(values(write(tmp_path, CLEAN.stack().rename("tpm").to_csv())))
    assert_same(read_records(CLEAN.to_dict("index"), needs()).frame())


STAR = (
    "# gene-model: GENCODE v36\n"
    "gene_id\tgene_name\tgene_type\tunstranded\tstranded_first\tstranded_second\ttpm_unstranded"
    "\tfpkm_unstranded\nN_unmapped\t\t\t9\t9\t9\t\t\n"
    "ENSG01.5\tA\tprotein_coding\t10\t1\t2\t1.5\t7\nENSG02.1\tB\tlncRNA\t20\t1\t2\t2.5\t7\n"
    "ENSG02.1_PAR_Y\tB\tlncRNA\t0\t0\t0\t0\t0\n"
)
QUANTIFIED = {
    "P1.rna_seq.augmented_star_gene_counts.tsv": STAR,
    "P1/quant.sf": "Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
    "ENSG01.5\t900\t750.2\t1.5\t10\nENSG02.1\t800\t650.1\t2.5\t20\n",
    "P1.genes.results": "gene_id\ttranscript_id(s)\tlength\teffective_length\texpected_count\tTPM"
    "\tFPKM\nENSG01\tT1,T2\t900\t750\t10.00\t1.5\t7\nENSG02\tT3\t800\t650\t20.00\t2.5\t7\n",
    "P1/abundance.tsv": "target_id\tlength\teff_length\test_counts\ttpm\n"
    "ENSG01\t9\t7\t10\t1.5\nENSG02\t8\t6\t20\t2.5\n",
}


@pytest.mark.parametrize("name", QUANTIFIED)
def test_a_quantifier_gives_counts_to_log_cpm_and_otherwise_tpm(tmp_path, name):
    path, ids = write(tmp_path, QUANTIFIED[name], name), ["ENSG01", "ENSG02"]
    assert values(path, ids, "log-cpm").T.to_dict("list") == {"P1": [10, 20]}
    assert values(path, ids).T.to_dict("list") == {"P1": [1.5, 2.5]}


def test_the_empty_y_copy_of_a_gene_does_not_halve_it(tmp_path):
    assert values(write(tmp_path, STAR), "AB", "log-cpm").iloc[0].tolist() == [10, 20]


def test_a_folder_of_one_file_per_patient(tmp_path):
    write(tmp_path, "A\t1\nB\t2\n__no_feature\t9\n", "P1.counts.txt")
    write(tmp_path, "gene,count\nB,4\nA,3\n", "P2.v2.csv")
    write(tmp_path, "N_unmapped\t9\t9\t9\nA\t5\t0\t0\nB\t6\t0\t0\n", "P3_ReadsPerGene.out.tab")
    write(tmp_path, "gene,P4\nA,7\nB,8\n", "whatever.csv")
    expected = pd.DataFrame(np.arange(1, 9).reshape(4, 2), ["P1", "P2.v2", "P3", "P4"], ["A", "B"])
    assert_same(values(tmp_path, "AB", "log-cpm"), expected)
    assert_same(read_expression(tmp_path).frame(), expected)


def test_a_corner_that_says_sample_over_genes_does_not_turn_the_file(tmp_path):
    path = write(tmp_path, CLEAN.T.rename_axis("sample").to_csv())
    assert_same(values(path))
    assert_same(read_expression(path).frame())
    entrez = pd.DataFrame({"P1": np.arange(12.0)}, [str(7000 + n) for n in range(12)])
    assert_same(values(entrez.rename_axis("sample"), entrez.index), entrez.T)


def test_numbered_samples_are_not_taken_for_entrez_ids():
    wanted = ["2", "9", "10"]
    frame = pd.DataFrame(np.arange(60.0).reshape(20, 3), [str(n) for n in range(1, 21)], wanted)
    assert_same(values(frame.rename_axis("sample"), wanted), frame)
    assert_same(values(frame.T.rename_axis("gene"), wanted), frame)
    with pytest.raises(InputError, match="Cannot tell whether"):
        values(frame.T, wanted)
    with pytest.raises(InputError, match="none of the signature's features"):
        values(frame.set_axis(["A", "B", "C"], axis=1), wanted)


NAMES = st.text('abXY019 ,;"=é_.', max_size=6).map(lambda name: f"s{name}z")


@given(st.data(), st.lists(NAMES, min_size=1, max_size=4, unique=True), st.sampled_from(",;\t"))
def test_any_doubles_and_ids_survive_any_order(tmp_path_factory, data, samples, separator):
    cell = st.floats(allow_nan=False, allow_infinity=False).map(lambda x: x + 0.0)
    rows = [data.draw(st.lists(cell, min_size=5, max_size=5)) for _ in samples]
    clean = pd.DataFrame(rows, pd.Index(samples, name="sample"), CLEAN.columns)
    others = {f"other{n}": 0.25 for n in range(data.draw(st.sampled_from([0, 400])))}
    frame = clean.join(pd.DataFrame(others, clean.index))
    frame = frame.sample(frac=1, axis=1, random_state=data.draw(st.integers(0, 99)))
    frame = frame.T if data.draw(st.booleans()) else frame
    assert_same(values(write(tmp_path_factory.mktemp("f"), frame.to_csv(sep=separator))), clean)
