"""GEO's SOFT file of one sample (GSM): a table of ids and values between two marker lines."""

import io
from pathlib import Path

import pandas as pd

from concord_contracts import InputError, Reader


def _read(path: Path) -> pd.DataFrame:
    top, _, rest = path.read_text(encoding="utf-8").partition("!sample_table_begin")
    body, end, _ = rest.partition("!sample_table_end")
    if not end:
        raise InputError(f"{path.name} has no whole table of values.", "Download it again.")
    sample = top.splitlines()[0].partition("=")[2].strip()
    table = pd.read_csv(io.StringIO(body), sep="\t", dtype=str, keep_default_na=False)
    return pd.DataFrame({"feature": table["ID_REF"], sample: table["VALUE"]})


GSM = Reader("GEO sample", lambda path, head: head.startswith(b"^SAMPLE"), _read)
