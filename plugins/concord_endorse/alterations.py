"""Reads mutations and copy number as samples x genes: 1 altered, 0 not, NaN not known."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pandas as pd

from concord_contracts.commands import Host
from concord_contracts.errors import InputError, some

GENE, SAMPLE, EFFECT = "hugo_symbol", "tumor_sample_barcode", "variant_classification"
# MAF's classes that leave the protein as it is.
SILENT = {"silent", "intron", "igr", "rna", "3'utr", "5'utr", "3'flank", "5'flank"}
# cBioPortal lists every sequenced sample there, as those without a mutation have no row.
SEQUENCED = re.compile(r"^#\s*sequenced_samples:(.*)", re.MULTILINE | re.IGNORECASE)


def read_mutations(host: Host, source: Path, samples: pd.Index[str]) -> pd.DataFrame:
    """The samples of a MAF file are those in its rows and in its `#sequenced_samples:` line."""
    table = host.table(source).rename(columns=str.casefold)
    if SAMPLE not in table.columns:
        counts = _whole_numbers(host, source, samples, "mutations", 0, np.inf)
        return counts.clip(upper=1)
    if repeated := {GENE, SAMPLE, EFFECT} & set(table.columns[table.columns.duplicated()]):
        raise InputError(
            f"The mutations have {some(sorted(repeated))} twice, in different letter case.",
            "Keep one such column.",
        )
    if GENE not in table.columns:
        raise InputError(
            "The mutations have a Tumor_Sample_Barcode column, but no Hugo_Symbol.",
            "Give a MAF file, or a table of genes by samples.",
        )
    effects = table[EFFECT] if EFFECT in table.columns else pd.Series("", table.index)
    # MAF writes `Unknown` for a variant outside any gene.
    counted = table[~effects.fillna("").str.casefold().isin(SILENT) & (table[GENE] != "Unknown")]
    counts = counted.groupby([SAMPLE, GENE]).size().unstack(fill_value=0)
    listed = " ".join(SEQUENCED.findall(table.attrs.get("comments", ""))).split()
    sequenced = list(dict.fromkeys([*table[SAMPLE].dropna(), *listed]))
    return counts.reindex(sequenced, fill_value=0).clip(upper=1).astype(float)


def read_copy_number(host: Host, source: Path, samples: pd.Index[str]) -> dict[str, pd.DataFrame]:
    levels = _whole_numbers(host, source, samples, "copy numbers", -2, 2)
    return {"gain": levels.clip(0, 1), "loss": (-levels).clip(0, 1)}


def _whole_numbers(
    host: Host, source: Path, samples: pd.Index[str], name: str, low: float, high: float
) -> pd.DataFrame:
    frame = host.matrix(source, samples).frame()
    # Columns that are no patient, such as an Entrez id, are not held to the range.
    x = frame[frame.index.isin(samples)].to_numpy()
    wrong = (x < low) | (x > high)
    # Rows that repeat a gene arrive averaged, so a few fractions are no sign of log ratios.
    fractions = np.nan_to_num(x) % 1 != 0
    if wrong.any() or fractions.any(axis=0).sum() * 2 > x.shape[1]:
        limits = f"from {low:g} to {high:g}" if high < np.inf else f"of {low:g} or more"
        raise InputError(
            f"The {name} hold {some(f'{v:g}' for v in np.unique(x[wrong | fractions])[:100])}.",
            f"Give whole numbers {limits}, with 0 where a gene is not altered.",
        )
    return frame.apply(np.sign)
