import shutil

import pandas as pd
import pytest

from concord_contracts.errors import StateError
from concord_registry import Registry
from tests.trials.support import (  # noqa: F401
    CONTROL,
    acting,
    held,
    keys,
    protocol,
    samples,
    staffed,
    unlogged,
    with_control,
)


@pytest.fixture(scope="session")
def eventful(once, staffed, keys):  # noqa: F811
    """A store with a past, in `store`, with its `checkpoint.json` and a bundle of C, `c.zip`.

    C's subjects are S1 to S5, and T's samples start with OTHER.
    """

    def build(folder):
        store = shutil.copytree(staffed, folder / "store")
        owner, approver, operator, auditor = (
            Registry(store, key and keys / key) for key in (None, "approver", "operator", "auditor")
        )
        usual = owner.score("sim:1", samples(119, 120))["score"][0]
        controls = {CONTROL: {"low": usual - 0.01, "high": usual + 0.01}}
        approver.trial_open(protocol(trial="C", controls=controls, retests=1, borderline=0.05))
        subjects = {f"NEW-00{n}": f"S{n}" for n in range(1, 6)}
        with pytest.raises(StateError):
            operator.trial_assign("C", with_control(samples(0, 3), row=50), subjects)
        first = pd.concat([samples(0, 3), unlogged(samples(3, 4))])
        operator.trial_assign("C", with_control(first), subjects)
        operator.trial_assign("T", samples(60, 63, prefix="OTHER"))
        approver.trial_correct("T", "OTHER-061", "another trial's secret", void=True)
        operator.trial_assign("C", with_control(samples(3, 4)), subjects)
        with pytest.raises(StateError):
            operator.trial_assign("C", with_control(samples(0, 1) + 0.01), subjects)
        with held("named like a control"):
            operator.trial_assign("T", samples(70, 71).set_axis(["Blank"]))
        approver.trial_release("T", approver.trial_status("T").holds["entry"][0], "a surname")
        right = with_control(samples(7, 8))
        approver.trial_correct("C", "S2", "wrong tube", expression=right)
        approver.trial_correct("C", "S3", "allergy", arm="observe")
        wider = protocol(trial="C", signature="sim:2", controls=controls)
        approver.trial_amend("C", protocol=wider, reason="wider")
        operator.trial_assign("C", with_control(samples(4, 5)), subjects)
        approver.trial_close("C", "complete")
        for _ in range(2):
            operator.score("sim:1", samples(20, 23, prefix="ROUTINE"))
        auditor.audit_export(folder / "c.zip", trial="C")
        auditor.audit_checkpoint(folder / "checkpoint.json")
        for registry in (owner, approver, operator, auditor):
            registry.close()

    return once("eventful", build)


@pytest.fixture
def store(eventful, copy_of):
    return copy_of(eventful / "store")
