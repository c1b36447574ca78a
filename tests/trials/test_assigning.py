import numpy as np
import pandas as pd
import pytest

from concord_contracts.errors import InputError, IntegrityError, NotFoundError, StateError
from tests.support import read_results, sql
from tests.trials.support import (
    ARMS,
    CONTROL,
    count,
    protocol,
    samples,
    unlogged,
    with_control,
)


def entries(store):
    return sql(store / "records.db", "SELECT count(*) FROM entries")[0][0]


@pytest.fixture
def controlled(registry):
    """The trial C, whose control passes within 0.01 of its usual score."""
    usual = registry.score("sim:1", samples(119, 120))["score"][0]
    controls = {CONTROL: {"low": usual - 0.01, "high": usual + 0.01}}
    registry.trial_open(protocol(trial="C", controls=controls), accept_cautions=True)


def test_arms_follow_the_calls_that_score_gives(concord, registry, tmp_path):
    frame = pd.concat([samples(0, 20), unlogged(samples(20, 21))])
    frame.T.to_csv(tmp_path / "run.csv")
    ran = concord("trial", "assign", "T", tmp_path / "run.csv")
    assigned, scored = read_results(ran.out), registry.score("sim:1", frame)
    assert list(assigned.columns[:4]) == ["subject", "sample", "call", "arm"]
    for column in ("sample", "score", "percentile", "call", "reason"):
        pd.testing.assert_series_equal(assigned[column], scored[column], check_exact=True)
    assert list(assigned["arm"]) == [ARMS[call] for call in scored["call"]]
    assert set(assigned["arm"]) == set(ARMS.values())


def test_the_same_values_return_the_same_assignment_and_add_nothing(registry, store):
    frame = samples().copy()
    frame.iloc[0, 0] = np.nan
    first, before = registry.trial_assign("T", frame), entries(store)
    again = registry.trial_assign("T", frame.iloc[::-1, ::-1])
    pd.testing.assert_frame_equal(again[::-1].reset_index(drop=True), first, check_exact=True)
    assert (first.attrs["new"], again.attrs["new"], entries(store)) == (6, 0, before)
    assert registry.trial_assign("T", pd.concat([frame, samples(6, 8)])).attrs["new"] == 2


@pytest.mark.parametrize("name", ["NEW-001", "new-001", "\uff2eEW-001"])
def test_different_values_are_refused_however_the_subject_is_spelled(registry, store, name):
    registry.trial_assign("T", samples(0, 1))
    with pytest.raises(StateError, match="assigned already"):
        registry.trial_assign("T", samples(1, 3).set_axis([name, "NEW-003"]))
    assert (count(store, "assign"), count(store, "run"), count(store, "refusal")) == (1, 1, 1)


def test_subjects_are_mapped_by_column_name(registry, tmp_path):
    (tmp_path / "map.csv").write_text("Subject,Sample\n007,NEW-002\n008,NEW-001\n009,other\n")
    assigned = registry.trial_assign("T", samples(0, 2), tmp_path / "map.csv")
    assert list(assigned["subject"]) == ["008", "007"]
    with pytest.raises(StateError, match="assigned already"):
        registry.trial_assign("T", samples(2, 3), {"NEW-003": "007"})
    with pytest.raises(StateError, match="on record for the subject 008"):
        registry.trial_assign("T", samples(0, 1))


def test_bad_tables_of_subjects_assign_nobody(registry, store, tmp_path):
    for text, message in [
        ("sample,subject\nNEW-001,A\n", "No subject is given for the samples NEW-002"),
        ("sample,subject\nNEW-001,A\nNEW-002,\n", "No subject is given"),
        ("sample,subject\nNEW-001,A\nNEW-002,a\n", "several samples"),
        ("sample,subject\nNEW-001,A\nNEW-001,C\nNEW-002,B\n", "two subjects"),
        ("tube,patient\nNEW-001,A\nNEW-002,B\n", "no column 'sample'"),
        (f"sample,subject\nNEW-001,A\nNEW-002,{'B' * 201}\n", "cannot identify"),
    ]:
        (tmp_path / "map.csv").write_text(text)
        with pytest.raises(InputError, match=message):
            registry.trial_assign("T", samples(0, 2), tmp_path / "map.csv")
    assert count(store, "assign") == 0


def test_a_run_whose_control_fails_assigns_nobody_and_is_recorded(registry, store, controlled):
    for frame, message in [
        (with_control(samples(), row=50), "outside"),
        (samples(), "is absent"),
        (pd.concat([samples(), unlogged(with_control(samples(0, 0)))]), "is a no-call"),
    ]:
        with pytest.raises(StateError, match=message):
            registry.trial_assign("C", frame)
    assert (count(store, "assign"), count(store, "run")) == (0, 3)
    assert registry.trial_assign("C", with_control(samples(0, 0))).empty
    assigned = registry.trial_assign("C", with_control(samples()))
    assert list(assigned["subject"]) == list(samples().index)
    assert list(registry.trial_status("C").controls["passed"]) == [False] * 3 + [True] * 2


def test_a_no_call_may_be_retested_as_often_as_the_protocol_says(registry):
    registry.trial_open(protocol(trial="R", retests=1), accept_cautions=True)
    bad = unlogged(samples(0, 2))
    assert list(registry.trial_assign("R", bad)["retests_left"]) == [1, 1]
    assert registry.trial_assign("R", bad).attrs["new"] == 0
    retested = registry.trial_assign("R", pd.concat([samples(0, 1), bad[1:] + 1]))
    assert list(retested["attempt"]) == [2, 2]
    assert list(retested["arm"] == "observe") == [False, True]
    assert list(registry.trial_assign("R", bad)["entry"]) == list(retested["entry"])
    for row in (0, 1):
        with pytest.raises(StateError, match="no retest left"):
            registry.trial_assign("R", samples(row, row + 1) + 0.001)
    registry.trial_assign("T", bad)
    with pytest.raises(StateError, match="no retest left"):
        registry.trial_assign("T", samples(0, 2))
    registry.audit_verify()


def test_borderline_is_measured_on_the_scale_of_the_cuts(registry):
    registry.trial_open(
        protocol(trial="B", signature="sim:2", borderline=0.1), accept_cautions=True
    )
    assigned = registry.trial_assign("B", samples(0, 40))
    assert list(assigned["borderline"]) == list(assigned["percentile"].between(0.1, 0.3))
    assert 0 < assigned["borderline"].sum() < 40


def test_retiring_or_closing_stops_new_assignments(registry):
    registry.trial_open(protocol(trial="U", signature="sim:2"), accept_cautions=True)
    for trial, stop, message in [
        ("T", lambda: registry.retire("sim:1", "faulty"), "retired.*trial amend"),
        ("U", lambda: registry.trial_close("U", "done"), "closed"),
    ]:
        first = registry.trial_assign(trial, samples())
        stop()
        with pytest.raises(StateError, match=message):
            registry.trial_assign(trial, samples(6, 7))
        pd.testing.assert_frame_equal(registry.trial_assign(trial, samples()), first)
    assert list(registry.trial_list()["state"]) == ["stopped", "closed"]


@pytest.mark.parametrize("table", ["assignments", "mentions"])
def test_a_lost_lookup_row_does_not_make_a_subject_new(registry, store, table):
    seq = int(registry.trial_assign("T", samples(0, 1))["entry"][0])
    sql(store / "records.db", f"DELETE FROM {table} WHERE seq = ?", seq)
    with pytest.raises(IntegrityError, match=f"entry {seq}"):
        registry.trial_assign("T", samples(0, 1) + 0.01)
    assert count(store, "assign") == 1


def test_a_correction_supersedes_and_the_original_stays(registry, acting):
    first = registry.trial_assign("T", samples(0, 2))
    acting("approver").trial_correct("T", "new-001", "allergy", arm="observe")
    assert registry.trial_assign("T", samples(0, 1))["correction"][0] == "allergy"
    history = registry.trial_status("T").history
    assert list(history["arm"]) == [*first["arm"], "observe"]
    assert list(history["stands"]) == [False, True, True]
    for options, error in [
        ({"arm": "observe"}, StateError),
        ({"arm": "placebo"}, InputError),
        ({}, InputError),
        ({"arm": "drug", "void": True}, InputError),
    ]:
        with pytest.raises(error):
            registry.trial_correct("T", "NEW-001", "why", **options)
    with pytest.raises(InputError, match="blank"):
        registry.trial_correct("T", "NEW-001", " ", void=True)
    with pytest.raises(NotFoundError):
        registry.trial_correct("T", "NEW-099", "why", void=True)


def test_a_sample_swap_is_corrected_from_the_right_values(registry, controlled):
    run = with_control(samples(0, 2))
    first = registry.trial_assign("C", run, {"NEW-001": "A", "NEW-002": "B"})
    with pytest.raises(StateError, match="controls"):
        registry.trial_correct("C", "A", "swap", expression=samples(1, 2))
    registry.trial_correct("C", "A", "swap", expression=run, sample="NEW-002")
    registry.trial_correct("C", "B", "swap", expression=run, sample="NEW-001")
    assert list(registry.trial_status("C").assignments["score"]) == list(first["score"][::-1])
    registry.audit_verify()


def test_voiding_frees_the_sample_but_not_the_subject(registry):
    registry.trial_assign("T", samples(0, 1), {"NEW-001": "typo"})
    registry.trial_correct("T", "typo", "wrong id", void=True)
    with pytest.raises(StateError, match="void"):
        registry.trial_assign("T", samples(1, 2), {"NEW-002": "typo"})
    registry.trial_assign("T", samples(0, 1), {"NEW-001": "right"})
    summary = registry.trial_status("T").summary
    assert (summary["subjects"], summary["void"]) == (1, 1)
