"""Every part of Concord gives one answer to whether two ids name one sample."""

import numpy as np
import pandas as pd
import pytest

from concord_contracts.cohort import Cohort
from concord_contracts.genes import GeneMatcher
from concord_registry.crossvalidation.duplicates import find_copies
from concord_registry.identity import folded, near_misses, respellings, same_samples
from concord_registry.validation.leakage import UsedCohort, find_leakage

pytestmark = pytest.mark.fast

PAIRS = [
    ("p1", "P1", True),
    ("007", "7", True),
    ("HS 578T", "Hs-578-T", True),
    ("TT", "T.T", False),
    ("P1-11", "P11-1", False),
]
each_pair = pytest.mark.parametrize(("ours", "theirs", "same"), PAIRS)


def cohort(sample):
    """One feature is too few to compare values, so only the id can match."""
    return Cohort(pd.Index([sample]), pd.Index(["TP53"]), np.ones((1, 1)))


@each_pair
def test_the_rule(ours, theirs, same):
    assert same_samples([ours], ["other", theirs]) == [[1] if same else []]
    assert same_samples([theirs], [ours]) == [[0] if same else []]


@each_pair
def test_cross_validation_holds_the_same_samples_out_together(ours, theirs, same):
    cohorts = {("tuning", 0): cohort(ours), ("training", 0): cohort(theirs)}
    rows, _ = find_copies(cohorts, ("tuning", 0))["training", 0]
    assert len(rows) == same


@each_pair
def test_validation_finds_the_same_samples(ours, theirs, same):
    everyone, seen = np.ones(1, dtype=bool), [UsedCohort("v:1", "tuning", cohort(theirs))]
    found = find_leakage(cohort(ours).frame(), "", everyone, everyone, seen)
    assert len(found.leaked) == same


@each_pair
def test_panels_of_cell_lines_join_on_the_same_samples(ours, theirs, same):
    lines = ["MCF7", "HCT116"]
    assert respellings([ours, *lines], [theirs, *lines]) == ({ours: theirs} if same else {})
    assert respellings([ours], [theirs]) == {}


@each_pair
def test_a_trial_never_enrols_one_subject_twice_unasked(ours, theirs, same):
    if folded(ours) == folded(theirs):
        assert same
    elif same:
        assert near_misses([ours], [theirs]) == [(ours, theirs)]


def test_the_stored_keys():
    ids = ["P1", "007", "7.0", "HS  578T", "Hs\u2013578-T", "T.T"]
    assert list(map(folded, ids)) == ["p1", "7", "7", "hs 578t", "hs-578-t", "t.t"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Esr1", "Esr1"),
        ("esr1", None),
        ("tp53", "TP53 (7157)"),
        ("P53|7157", "TP53 (7157)"),
        ("ENSG00000146648.5", "ENSG00000146648"),
        ("DDR1 /// MIR4640", None),
    ],
)
def test_a_gene_is_found_only_if_one_id_is_closest(name, expected):
    known = ["ESR1", "Esr1", "TP53 (7157)", "ENSG00000146648", "DDR1"]
    position = GeneMatcher(known).find(name)
    assert (None if position is None else known[position]) == expected
