"""Another log base gets a no-call, even where genes vary too widely for distance to see it."""

import numpy as np
import pandas as pd

from concord_registry.signatures.limits import freeze_quality
from concord_registry.signatures.quality import Inspector
from concord_stats.scaling import moments


def inspector(reference):
    return Inspector(freeze_quality(reference, 50), *moments(reference), 50)


def test_natural_logs_against_log2():
    rng = np.random.default_rng(0)
    x = rng.normal(1, 2, 350) + rng.normal(0, 1.3, (300, 350))
    check, new = inspector(x[:200]), x[200:]
    new[:, 7::40] = np.nan
    assert not check.faults(new)
    faults = check.faults(new * np.log(2))
    assert len(faults) == len(new)
    assert faults[0] == check.faults(new[:1] * np.log(2))[0]
    assert any("another base" in reason for reason in faults.values())


def test_natural_logs_against_log2_in_scan_b(data):
    """RNA-seq of Brueffer 2018."""
    frame = pd.read_parquet(data / "scanb_400" / "expression.parquet").set_index("feature")
    x = frame.iloc[::28].to_numpy(float).T
    check, new = inspector(x[:270]), x[270:]
    assert len(check.faults(new)) <= 0.02 * len(new)
    assert len(check.faults(new * np.log(2))) >= 0.9 * len(new)
