"""The activity table, in each layout."""

import pandas as pd

from concord_contracts.diagnostics import Table
from concord_doses.activity import LEVELS
from concord_doses.options import Layout

MEASURES = [
    *(f"gi{level}{suffix}" for level in LEVELS for suffix in ("", "_censored")),
    *("log10_gi50", "area", "class", "sensitive", "unit"),
]


def activity_table(measures: pd.DataFrame, layout: Layout) -> Table:
    measures = measures.assign(unit=measures["unit"].mask(measures["unit"] == ""))
    if layout == "long":
        table = measures[["sample", "drug", *MEASURES, "doses", "lowest", "highest"]]
    else:
        drugs = [
            curves[MEASURES].add_prefix(f"{drug}_")
            if layout == "wide"
            else curves[layout].rename(str(drug))
            for drug, curves in measures.set_index("sample").groupby("drug")
        ]
        table = pd.concat(drugs, axis=1, sort=True).reset_index(allow_duplicates=True)
    censored = (measures["gi50_censored"] != "no").sum()
    note = (
        f"A low GI value or a high area is sensitive. {censored:,} of {len(measures):,} GI50 "
        "values are censored: they lie beyond the tested dose that stands in their place."
    )
    return Table.of("Activity", table, note)
