"""Made 0.1.0.tar.xz in this folder: a running trial, and the files that left its store.

It runs only in a checkout of Concord 0.1.0, and need not be run again. The data are simulated.
"""

import os
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from concord_contracts.errors import StateError
from concord_contracts.simulation import cell_lines, patients
from concord_registry import Registry
from tests.deploy.make_release_store import GENES, anonymous, cohort, write_key

os.environ["LOGNAME"] = "owner"
folder = Path(tempfile.mkdtemp())
owner, approver, lost = (
    Registry(folder / "live", write_key(folder, name)) for name in ("owner", "approver", "lost")
)
later = patients(30, seed=3, prefix="NEW")
new = later.expression.iloc[:, :GENES]


def run(start, stop):
    return pd.concat([new[start:stop], new[29:].set_axis(["CTRL"])])


training = cohort(cell_lines(), activity="simulatin", sensitive="high")
study = {"name": "sim", "method": "ridge", "intended_use": "SIMULATED, for tests"}
study["cohorts"] = {"training": training, "reference": cohort(patients(150))}
owner.lock(owner.train(study).ref, "fixture")
owner.people_add("approver", lost.people_key(), "approver")
owner.people_revoke("approver")
owner.people_add("approver", approver.people_key(), "approver")
# The token must outlast the tests, and be no secret.
with (
    patch("concord_registry.people.MOST_DAYS", 10**5),
    patch("secrets.token_urlsafe", return_value="simulated"),
):
    lims = owner.as_token(owner.people_token("lims", "operator", 10**5).secret)
approver.approve("sim", "fixture")
owner.validate("sim", new, later.clinical, response="response")
owner.export("sim", folder / "sim.json")
owner.import_(folder / "sim.json", owner.people_key(), name="copy")
owner.diff("sim:1", "copy:1", new)
owner.retire("copy:1", "fixture")

arms = {"sensitive": "drug", "resistant": "standard", "no-call": "standard"}
protocol = {"trial": "SIM-1", "signature": "sim:1", "arms": arms}
protocol["controls"] = {"CTRL": {"low": -100, "high": 100}}
approver.trial_open(protocol)
lims.assign_request("SIM-1", run(0, 4).to_dict("index"), key="run-1")
lims.score_many([lims.request("sim:1", new[20:21].to_dict("index"), key="score-1")])
for refused in (run(0, 1) + 0.01, new[5:6]):
    with suppress(StateError):
        owner.trial_assign("SIM-1", refused)
approver.trial_correct("SIM-1", "NEW-002", "wrong tube", expression=run(10, 11))
approver.trial_amend("SIM-1", protocol=protocol | {"retests": 1}, reason="fixture")
approver.trial_open(protocol | {"trial": "SIM-0"})
approver.trial_close("SIM-0", "fixture")
owner.audit_export(folder / "bundle.zip", trial="SIM-1")
owner.audit_checkpoint(folder / "checkpoint.json")
owner.store_backup(folder / "store")

with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz"), "w:xz") as tar:
    for name in ("store/records.db", "sim.json", "bundle.zip", "checkpoint.json"):
        tar.add(folder / name, name, filter=anonymous)
