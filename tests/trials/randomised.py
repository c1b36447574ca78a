"""A store that can open every example protocol, on simulated signatures."""

import shutil

import pandas as pd
import pytest

from concord_contracts.simulation import patients
from concord_registry import Registry
from concord_registry.documents import read_yaml
from tests.support import study
from tests.trials.test_design import EXAMPLES

LEVELS = {
    "site": ["north", "south"],
    "menopause": ["pre", "post", "post"],
    "size_mm": [8, 19.5, 20, 45, 31],
    "er": ["positive", "negative", "negative"],
}
PATIENTS = patients(120, seed=3, prefix="NEW").expression


def example(name, **changes):
    """An example protocol, as the trial R. Its risk signature has three calls from version 2."""
    protocol = read_yaml(EXAMPLES / f"{name}.yaml")
    if "risk" in protocol["signatures"]:
        protocol["signatures"] = {"risk": "endorse-metabric:2"}
    return protocol | {"trial": "R", "blind": False} | changes


def run(start, stop):
    """Samples that are named after their subjects, from P-000."""
    return PATIENTS.iloc[start:stop].set_axis([f"P-{n:03}" for n in range(start, stop)])


def subjects(frame):
    """A table for `--subjects` or `trial enrol`, with the variables of every example."""
    numbers = [int(sample[-3:]) for sample in frame.index]
    variables = {name: [each[n % len(each)] for n in numbers] for name, each in LEVELS.items()}
    return pd.DataFrame({"sample": frame.index, "subject": frame.index, **variables})


def assign(registry, frame, trial="R"):
    return registry.trial_assign(trial, frame, subjects(frame))


@pytest.fixture(scope="session")
def pinned(once, staffed, keys):
    def build(folder):
        shutil.copytree(staffed, folder, dirs_exist_ok=True)
        owner, approver = Registry(folder), Registry(folder, keys / "approver")
        tops = {"paclitaxel-gem": 60, "doxorubicin-gem": 25, "paclitaxel-breast": 40}
        refs = [
            owner.train(study(name=name, params={"top": top})).ref for name, top in tops.items()
        ]
        risk = owner.train(study(name="endorse-metabric")).ref
        calls = ["low", "medium", "high"]
        refs.append(owner.rethreshold(risk, [0.3, 0.7], "bands", calls=calls).ref)
        for ref in refs:
            owner.lock(ref, "ready")
            approver.approve(ref, "reviewed", accept_cautions=True)
        owner.close()
        approver.close()

    return once("pinned", build)


@pytest.fixture
def store(pinned, copy_of):
    return copy_of(pinned)
