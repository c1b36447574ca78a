"""Files from instruments, pipelines and portals give the right values, or the true cause."""

import gzip
import hashlib
import io

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from anndata import AnnData
from scipy import sparse

from concord_contracts.errors import InputError
from concord_registry.cohorts.expression import read_expression, read_records, read_values
from concord_registry.cohorts.summary import COUNTS, UNLOGGED, survey
from concord_registry.readers.text import CHUNK
from tests.readers.support import CLEAN, GENES, assert_same, needs, values, write
from tests.readers.test_faults import GCT, GEO

TWO = ["TP53", "ESR1"]
E1, E2, E3 = (f"ENSG0000000000{n}" for n in (1, 2, 3))
ONE, BOTH = {"P1": [1, 3]}, {"P1": [1, 3], "P2": [2, 4]}
UNITS = "gene,P1_FPKM,P1_TPM,P1_count\nTP53,9,1,10\nESR1,9,3,30\n"
# Each case has a file's text, the signature's transform, and each sample's TP53 and ESR1.
READ = {
    "nSolver's summaries": (
        "Probe Name,Accession #,Class Name,% Samples above Threshold,Avg Count,Min Count,Max Count,"
        "P1,P2\nTP53,NM_1.1,Endogenous,100,9,9,9,1,2\nESR1,NM_2.1,Endogenous,100,9,9,9,3,4\n",
        None,
        BOTH,
    ),
    "detection p-values": (
        "ID_REF,P1,P1.Detection Pval,P2,Detection Pval\nTP53,1,0.1,2,0.1\nESR1,3,0.1,4,0.1\n",
        None,
        BOTH,
    ),
    "the statistics of limma and DESeq2": (
        "gene,P1,logFC,AveExpr,adj.P.Val,baseMean,padj,StDev\nTP53,1,9,9,0.1,9,0.1,9\n"
        "ESR1,3,9,9,0.1,9,0.1,9\n",
        None,
        ONE,
    ),
    "normalised counts beside TPM": (UNITS.replace("_count", "_normalized_count"), "log2", ONE),
    "several units, for TPM": (UNITS, "log2", ONE),
    "several units, for counts": (UNITS, "log-cpm", {"P1": [10, 30]}),
    "units first": ("gene,TPM.P1,TPM.P2,FPKM.P1,FPKM.P2\nTP53,1,2,9,9\nESR1,3,4,9,9\n", None, BOTH),
    "CellMiner as text": (
        "Probe id,Chromosome,RefSeq(mRNA),miRNA Accession #,P1,P2\n"
        "TP53,1,-,MI01,1,2\nESR1,1,-,MI02,3,4\n",
        None,
        BOTH,
    ),
    "CellMiner's footnotes, without its title": (
        "Probe id,Start f,Cytoband f,BR:A,CO:B,LE:C\nTP53,7,1p36,1,2,5\nESR1,8,1p35,3,4,6\n",
        None,
        {"BR:A": [1, 3], "CO:B": [2, 4], "LE:C": [5, 6]},
    ),
    "HTSeq with gene names": (
        f"{E3}\tTSPAN6\t148\n{E1}\tTP53\t1\n{E2}\tESR1\t3\n__no_feature\t\t500\n",
        "log2",
        ONE,
    ),
    "RSEM's isoforms": (
        "transcript_id,gene_id,length,expected_count,TPM,FPKM,IsoPct\nT1,TP53,9,9,0.25,9,25\n"
        "T2,TP53,9,9,0.75,9,75\nT3,ESR1,9,9,1,9,33\nT4,ESR1,9,9,2,9,67\n",
        "log2",
        ONE,
    ),
    "StringTie": (
        "Gene ID,Gene Name,Reference,Strand,Start,End,Coverage,FPKM,TPM\n"
        f"{E1},TP53,chr1,+,1,9,9,9,1\n{E2},ESR1,chr1,-,1,9,9,9,3\n",
        "log2",
        ONE,
    ),
    "a gene's X and Y copies": (
        f"gene_id,gene_name,P1\n{E1},TP53,1\n{E2},ESR1,1.5\n{E3},ESR1,1.5\n",
        "log2",
        ONE,
    ),
    **{
        f"an empty Y copy, symbols first, {transform}": (
            f"gene_name,gene_id,P1\nTP53,{E1}.3,1\nESR1,{E2}.3,3\nESR1,{E2}.3_PAR_Y,0\n",
            transform,
            ONE,
        )
        for transform in (None, "log2")
    },
    "probes beside their genes": (
        "id,gene,P1\n1_at,TP53,0.5\n2_at,TP53,1.5\n3_at,ESR1,2\n4_at,ESR1,4\n",
        None,
        ONE,
    ),
    "DepMap's default entries": (
        ",SequencingID,ModelID,IsDefaultEntryForModel,TP53 (7157),ESR1 (2099)\n"
        "0,CDS-a,ACH-000001,No,9,9\n1,CDS-b,ACH-000001,Yes,1,3\n2,CDS-c,ACH-000002,Yes,2,4\n",
        None,
        {"ACH-000001": [1, 3], "ACH-000002": [2, 4]},
    ),
    "repeats in a column of FPKM": ("gene,FPKM\nTP53,1\nESR1,1\nESR1,2\n", "log2", ONE),
    "R's short header over genes": ("EGFR,TP53,ESR1\nP1,9,1,3\nP2,9,2,4\n", None, BOTH),
    "R's short header over two groups": (
        "N1,N2,T1,T2\nTP53,1,2,3,4\nESR1,5,6,7,8\n",
        None,
        {"N1": [1, 5], "N2": [2, 6], "T1": [3, 7], "T2": [4, 8]},
    ),
    "R's short header": ("P1\tP2\nTP53\t1\t2\nESR1\t3\t4\n", None, BOTH),
}
WELLS = [f"P1,{gene},{ct}\n" for gene in TWO for ct in (27.5, 27.6, 27.7)]
REFUSED = {
    **{
        f"a header from {first} that lost its last name": (
            f"{first}\tP1\tP2\nTP53\t1\t2\t5\nESR1\t3\t4\t6\n",
            "one name fewer",
        )
        for first in ("Hybridization REF", "X", "V1", "marker", "Assay", "Molecule")
    },
    **{
        f"the header {header} that lost its last name": (
            f"{header}\nTP53,1,2,5,7\nESR1,3,4,6,8\n",
            "one name fewer",
        )
        for header in ("GPL570,GSM1,GSM2,GSM3", "hg19,P1,P2,P3", "Molecule,t47d,mcf-7,bt20")
    },
    "repeats that may be TPM or an array's intensities": (
        "gene,P1\nTP53,100\nESR1,300\nESR1,500\n",
        "several rows for ESR1",
    ),
    "the same beside their gene's Ensembl id": (
        f"gene_id,gene,P1\n{E1},TP53,100\n{E2},ESR1,300\n{E2},ESR1,500\n",
        "several rows for ESR1",
    ),
    "the same with samples as rows": ("tube,TP53,KRT5\nP1,1,2,3\nP2,4,5,6\n", "one name fewer"),
    "two runs, pasted": ("probe,P1\nTP53,1\nESR1,3\nESR1,4\nTP53,2\n", "several runs"),
    "two samples' counts without a header": (
        "AARS\t148\t211\nTP53\t1\t2\nESR1\t3\t4\n",
        "no header",
    ),
    "units that do not fit": ("gene,P1_FPKM,P1_CPM\nTP53,1,2\nESR1,3,4\n", "several units"),
    "replicates that are not Cts": (
        "sample,gene,value\n" + "".join(WELLS),
        "TP53 for the sample P1",
    ),
    "GDS": ("^DATABASE = Geo\n!Database_name = A\n^DATASET = GDS0\n", r"is a GEO dataset \(GDS\)"),
    "GSM": ("^SAMPLE = P1\n!sample_table_begin\nID_REF\tVALUE\n", r"is a GEO sample \(GSM\)"),
    "Matrix Market": ("%%MatrixMarket matrix coordinate real general\n", "is a Matrix Market"),
    "a long sample id": (f"gene,{'P' * 201}\nTP53,1\n", "sample id of 201 characters"),
}


@pytest.mark.parametrize("case", READ)
def test_a_layout_gives_its_right_values(tmp_path, case):
    content, transform, expected = READ[case]
    assert values(write(tmp_path, content, "P1.txt"), TWO, transform).T.to_dict("list") == expected


@pytest.mark.parametrize("case", REFUSED)
@pytest.mark.parametrize("transform", [None, "log2"])
def test_a_refusal_names_the_true_cause(tmp_path, case, transform):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        values(write(tmp_path, content), TWO, transform)


def test_a_long_sample_id_is_refused_in_a_request_too():
    with pytest.raises(InputError, match="sample id of 5,000 characters"):
        read_records({"P" * 5000: {"TP53": 1.0}}, needs())


def test_salmons_folders_are_samples(tmp_path):
    top = "Name\tLength\tEffectiveLength\tTPM\tNumReads\n"
    for sample, (a, b) in BOTH.items():
        write(
            tmp_path, f"{top}TP53\t9\t9\t{a}\t7\nESR1\t9\t9\t{b}\t7\n", f"{sample}/quant.genes.sf"
        )
        write(tmp_path, f"{top}T1\t9\t9\t5\t7\n", f"{sample}/quant.sf")
    assert values(tmp_path, TWO, "log2").T.to_dict("list") == BOTH


def test_a_column_of_classes_is_not_taken_for_the_ids(tmp_path):
    frame = CLEAN.T.reset_index(names="Name")
    frame.insert(0, "Kind", "Endogenous")
    assert_same(read_expression(write(tmp_path, frame.to_csv(index=False))).frame())
    classes = write(tmp_path, frame.drop(columns="Name").to_csv(index=False))
    with pytest.raises(InputError, match="no column of feature ids: 'Kind'"):
        read_expression(classes, samples=CLEAN.index)


def test_barcodes_show_the_samples_whatever_the_corner_says(tmp_path):
    frame = CLEAN.add_prefix("G").set_axis([f"TCGA-AA-000{n}-01" for n in range(3)])
    path = write(tmp_path, frame.T.rename_axis("sample").to_csv())
    assert_same(read_expression(path).frame(), frame)


def test_the_scale_is_judged_by_the_unit_and_without_the_zeros(tmp_path):
    def scale(**columns):
        frame = pd.DataFrame(columns).rename(index="G{}".format).rename_axis("gene")
        return survey(write(tmp_path, frame.to_csv())).facts["scale"]

    tpm = [428.97, 31.5, *[0] * 98]
    assert scale(expected_count=[5] * 100, TPM=tpm) == scale(P1=tpm) == UNLOGGED
    assert scale(P1=[1189, 1287.812, 3110, 19344.745]) == COUNTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("padding", [0, CHUNK - 10, CHUNK - 9, CHUNK // 2 - 10])
def test_three_encodings_give_the_same_ids(tmp_path, encoding, padding):
    frame = CLEAN.set_axis(["Zoë", "Müller \u2013 2", "µ"]).T
    text = f"#{'x' * padding}\n{frame.to_csv()}"
    for content in (text.encode(encoding), gzip.compress(text.encode(encoding))):
        assert_same(values(write(tmp_path, content)), frame.T)


def test_formats_are_recognised_in_any_encoding(tmp_path):
    latin = write(tmp_path, GEO.replace('"A"', '"5 µg"').encode("latin-1"))
    assert values(latin, ["TP53"])["TP53"].tolist() == [1.5, 2.5]
    assert read_values([write(tmp_path, GCT.encode("utf-16"))], needs()).readings[0].format == "GCT"


def test_a_sheet_that_describes_the_genes_is_not_taken_for_values(tmp_path):
    genes = pd.DataFrame({"Entrez": 7157, "Length": 2512}, CLEAN.columns)
    clean = CLEAN.round(2)
    assert_same(values(book(tmp_path, {"Genes": genes, "Data": clean.T})), clean)


def book(folder, sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name)
    return write(folder, buffer.getvalue())


def test_a_workbook_gives_the_sheet_that_has_the_features(tmp_path):
    clean, ages = CLEAN.round(2), pd.DataFrame({"age": [50, 60, 70]}, CLEAN.index)
    listed = pd.DataFrame({"role": "marker"}, GENES)
    path = book(tmp_path, {"Samples": ages, "Genes": listed, "Values": clean.T})
    cohort = read_values([path], needs())
    assert_same(cohort.frame(), clean)
    assert cohort.readings[0].sheet == 3 and "'Values', and not Samples" in cohort.notes[0]
    with pytest.raises(InputError, match=r"several sheets .*: Samples, Values"):
        read_expression(path)


def test_a_workbook_with_the_features_on_two_sheets_is_refused(tmp_path):
    path = book(tmp_path, {"Plate 1": CLEAN.iloc[:2].T, "Plate 2": CLEAN.iloc[2:].T})
    with pytest.raises(InputError, match=r"several sheets .*: Plate 1, Plate 2"):
        values(path)


@pytest.mark.parametrize("length", [10**5, 3 * 10**7])
def test_a_small_parquet_file_of_vast_text_is_refused(tmp_path, length):
    ids = pa.DictionaryArray.from_arrays(np.zeros(30_000, np.int32), ["x" * length])
    table = pa.table({"sample": ids, "TP53": np.ones(len(ids))})
    pq.write_table(table, tmp_path / "a", compression="zstd", store_schema=False)
    with pytest.raises(InputError, match="past Concord's limits"):
        values(tmp_path / "a")


def test_parquet_text_that_shares_its_prefixes_is_read_within_the_same_limit(tmp_path):
    options = {"use_dictionary": False, "column_encoding": {"sample": "DELTA_BYTE_ARRAY"}}
    assert_same(values(write(tmp_path, CLEAN.to_parquet(**options))))
    vast = pd.DataFrame({"sample": ["x" * 10**4] * 3000, "TP53": 1.0})
    with pytest.raises(InputError, match="past Concord's limits"):
        values(write(tmp_path, vast.to_parquet(**options)))


def test_a_small_h5ad_file_of_a_vast_matrix_is_refused(tmp_path):
    AnnData(sparse.csr_matrix((50_000, 400))).write_h5ad(tmp_path / "a.h5ad", compression="gzip")
    with pytest.raises(InputError, match="past Concord's limits"):
        values(tmp_path / "a.h5ad")


def test_other_hdf5_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["matrix"] = np.ones((2, 2))
    with pytest.raises(InputError, match="HDF5 file other than h5ad"):
        values(tmp_path / "a.h5")


def test_a_scoring_records_how_its_file_was_read_and_not_its_name(registry, new_patients, tmp_path):
    frame = new_patients.expression.iloc[:2].T.rename_axis("probe")
    repeated = frame.loc[registry.show("sim")["features"][:1]]
    path = write(
        tmp_path, pd.concat([frame, repeated]).assign(Notes="a").to_csv(sep=";"), "Jane.csv"
    )
    registry.score("sim", path)
    detail = registry.audit_log()["detail"].iloc[-1]
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert detail.endswith(
        f"file {digest[:12]} (delimited text, separator ';', "
        "features as rows, ids in column 1, 1 feature(s) averaged, 1 column(s) dropped)"
    )
    # A warning names its file, so it is kept in an object, which can be erased.
    assert "Jane.csv: averaged" in detail
    assert b"Jane" not in registry.results(int(registry.audit_log()["seq"].max())).entry.body
