"""The faults that distance cannot see: another log base, and shifts in a file sorted by level."""

import numpy as np
import pandas as pd
import pytest

from concord_registry.signatures.limits import blind_spots, freeze_quality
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


def admits_missing_shifts(reference):
    return any("shifted" in spot for spot in blind_spots(freeze_quality(reference, 50)))


def test_a_shift_between_genes_of_one_level_shows_in_their_spreads():
    rng = np.random.default_rng(0)
    x = np.linspace(4, 12, 350) + rng.normal(size=(300, 350)) * rng.lognormal(-0.5, 0.5, 350)
    check, new = inspector(x[:100]), x[100:]
    new[:, 3::7] = np.nan
    assert len(check.faults(new)) <= 2
    shifted = np.roll(new, 1, axis=1)
    shifted[:, 0] = np.nan
    assert len(check.faults(shifted)) == len(new)
    assert not admits_missing_shifts(x[:100])


def test_a_small_batch_effect_on_quiet_genes_is_not_taken_for_a_shift():
    rng = np.random.default_rng(0)
    sd = rng.choice([0.1, 0.6, 1], 350)
    x = np.linspace(4, 12, 350) + rng.normal(size=(300, 350)) * sd * rng.lognormal(0, 0.2, (300, 1))
    check, new = inspector(x[:100]), x[100:]
    assert len(check.faults(new + np.median(sd) / 2)) <= 0.04 * len(new)


def test_a_reference_that_would_miss_such_a_shift_says_so_and_passes_real_samples():
    rng = np.random.default_rng(0)
    x = rng.uniform(4, 12, 350) + rng.normal(0, 0.5, (500, 350))
    check, new = inspector(x[:100]), x[100:]
    assert len(check.faults(new)) <= 4
    assert len(check.faults(np.roll(new, 1, axis=1))) == len(new)
    assert admits_missing_shifts(x[:100])


@pytest.mark.parametrize("first", [0, 11, 22])
def test_shifts_in_the_sorted_file_of_triple_negative_tumours(data, first):
    """Arrays of Hatzis 2011."""
    frame = pd.read_parquet(data / "breast_hatzis_tnbc" / "expression.parquet").set_index("feature")
    whole = frame.dropna().to_numpy(float).T
    genes = np.random.default_rng(0).permutation(np.arange(first, whole.shape[1], 35))
    x, shifted = whole[:, genes], whole[:, genes - 1]
    refused, caught = 0, 0
    for held in np.arange(len(x)) % 6 == np.arange(6)[:, None]:
        check = inspector(x[~held])
        refused += len(check.faults(x[held]))
        caught += len(check.faults(shifted[held]))
    assert refused <= 1 and caught >= 0.75 * len(x)
    assert caught == len(x) or admits_missing_shifts(x)
