"""NanoString's RCC: one sample's counts, as CSV between tags."""

import io
from pathlib import Path

import pandas as pd

from concord_contracts import InputError, Reader


def _read(path: Path) -> pd.DataFrame:
    rest = path.read_text(encoding="utf-8").partition("<Code_Summary>")[2]
    counts, end, _ = rest.partition("</Code_Summary>")
    if not end:
        raise InputError(f"{path.name} has no whole Code_Summary.", "Export it again.")
    table = pd.read_csv(io.StringIO(counts), dtype={"Name": str}, keep_default_na=False)
    genes = table[table["CodeClass"].isin(["Endogenous", "Housekeeping"])]
    return pd.DataFrame({"feature": genes["Name"], path.stem: genes["Count"]})


RCC = Reader("NanoString RCC", lambda path, head: head.startswith(b"<Header>"), _read)
