"""Ways in which one patient could get a second arm, or another's."""

import pandas as pd
import pytest

from concord_contracts.errors import InputError, StateError
from tests.trials.support import ARMS, CONTROL, protocol, samples, with_control


def test_no_respelling_makes_a_second_subject(registry):
    registry.trial_assign(
        "T", samples(0, 3), {"NEW-001": "P 1", "NEW-002": "P-2", "NEW-003": "007"}
    )
    for subject in ("p  1", "P\N{EN DASH}2", "7", 7.0):
        with pytest.raises(StateError, match="assigned already"):
            registry.trial_assign("T", samples(3, 4), {"NEW-004": subject})


def test_what_a_spreadsheet_leaves_of_an_id_enrols_nobody(registry, tmp_path):
    for cell in ("#N/A", "NA", "#REF!", "1.23457E+11"):
        (tmp_path / "map.csv").write_text(f"sample,subject\nNEW-001,A\nNEW-002,{cell}\n")
        with pytest.raises(InputError, match="is no id"):
            registry.trial_assign("T", samples(0, 2), tmp_path / "map.csv")


def test_a_slip_of_case_makes_no_further_arm(registry):
    with pytest.raises(InputError, match="two arms"):
        registry.trial_open(
            protocol(trial="U", arms=ARMS | {"no-call": "Standard"}), accept_cautions=True
        )


def test_a_control_that_an_amendment_dropped_is_not_enrolled(registry):
    registry.trial_open(
        protocol(trial="C", controls={CONTROL: {"low": -99, "high": 99}}), accept_cautions=True
    )
    registry.trial_amend(
        "C", protocol=protocol(trial="C"), reason="no more of it", accept_cautions=True
    )
    assigned = registry.trial_assign("C", with_control(samples(0, 1)))
    assert list(assigned["subject"]) == ["NEW-001"]
    assert CONTROL in assigned.attrs["warnings"][0]


def test_no_correction_takes_another_subjects_sample_unasked(registry):
    registry.trial_assign("T", samples(0, 2), {"NEW-001": "typo", "NEW-002": "B"})
    registry.trial_correct("T", "typo", "wrong id", void=True)
    registry.trial_assign("T", samples(0, 1), {"NEW-001": "A"})
    with pytest.raises(StateError, match="on record for A"):
        registry.trial_correct("T", "typo", "restored", arm="drug")
    with pytest.raises(StateError, match="on record for B"):
        registry.trial_correct("T", "A", "wrong file", expression=samples(1, 2))
    half = registry.trial_correct("T", "A", "swap", expression=samples(0, 2), sample="NEW-002")
    assert "identical values" in half.attrs["warnings"][0]
    whole = registry.trial_correct("T", "B", "swap", expression=samples(0, 2), sample="NEW-001")
    assert whole.attrs["warnings"] == registry.trial_status("T").summary["warnings"] == []


def test_one_samples_values_under_two_subjects_are_named(registry):
    assert registry.trial_assign("T", samples(0, 2)).attrs["warnings"] == []
    again = registry.trial_assign("T", pd.concat([samples(0, 1).set_axis(["X"]), samples(2, 3)]))
    assert "NEW-001 = X" in again.attrs["warnings"][0]
    assert registry.trial_status("T").summary["warnings"] == again.attrs["warnings"]
