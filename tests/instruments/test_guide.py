import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tests.docs.reference import DOCS
from tests.manual import follow


def test_the_guide_takes_a_formula_and_a_plate_to_patients_pages(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CONCORD_STORE": ""}
    follow(DOCS / "guides" / "published-signature.md", tmp_path, environment)

    plate = pd.read_csv(tmp_path / "plate.txt", sep="\t", skiprows=3, na_values="Undetermined")
    cts = plate.pivot_table("CT", "Sample Name", "Target Name")
    x = cts.rsub(cts.filter(like="REF").mean(axis=1), axis=0) + 10
    growth = x.filter(like="PRO").mean(axis=1).clip(lower=6.5)
    expected = 10 * growth - 6 * (0.6 * x["HOR1"] + 0.4 * x["HOR2"]) + 20
    results = pd.read_csv(tmp_path / "results.csv", index_col="sample")
    np.testing.assert_allclose(results["score"], expected.clip(0, 100))
    assert results["reason"]["P01"] == "with a stray well left out: PRO1"
    (page,) = (tmp_path / "pages").glob("*P01.html")
    assert results["call"]["P01"] in page.read_text()
