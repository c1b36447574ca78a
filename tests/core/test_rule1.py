"""QC rule 1 must stay as release 0.1.0 had it. The expected values are that release's."""

import tarfile

import numpy as np
import pytest

from concord_contracts.errors import InputError
from concord_contracts.simulation import patients
from concord_registry import Registry
from tests.deploy.make_release_store import RELEASES, write_key

pytestmark = pytest.mark.fast

EXPRESSION = patients(60, seed=11).expression


@pytest.fixture(scope="module")
def released(tmp_path_factory, environment):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASES / "0.1.0.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    registry = Registry(folder / "store", write_key(folder, "owner"))
    registry.store_upgrade()
    yield registry
    registry.close()


def test_the_statistics_are_the_released_ones(released):
    scorer = released._context.load("coxen-pcr:1")[1]
    x = EXPRESSION.iloc[:2][scorer.reads].to_numpy().copy()
    x[1] *= 0.9
    x[1, -3:] = np.nan
    found = scorer.rule.statistics(x)
    expected = {
        "feature distance": [0.8252923556035079, 1.1599333949094304],
        "sentinel distance": [1.019723014891527, 1.5431370505055835],
        "structure": [0.19579567606050088, 0.15853893990314108],
        "slope": [0.9988904433644615, 0.8243961922847681],
    }
    for check, values in expected.items():
        assert found[check] == pytest.approx(values, rel=1e-12), check


@pytest.mark.parametrize(
    ("spoil", "no_calls"),
    [
        (lambda x: x, 0),
        (lambda x: x + 0.5, 9),
        (lambda x: x * 0, 60),
        (lambda x: (x - x.mean()) * 0.6 + x.mean(), 58),
        (lambda x: (x - x.mean()) * 1.5 + x.mean(), 48),
    ],
)
def test_the_no_calls_are_the_released_ones(released, spoil, no_calls):
    results = released.score("coxen-pcr:1", spoil(EXPRESSION))
    assert (results["call"] == "no-call").sum() == no_calls


@pytest.mark.parametrize("ref", ["coxen-pcr:1", "combination-independence:1"])
def test_a_file_without_the_sentinels_is_refused(released, ref):
    scorer = released._context.load(ref)[1]
    sentinels = scorer.reads.difference(scorer.feature_reads)
    with pytest.raises(InputError, match="sentinel genes"):
        released.score(ref, EXPRESSION.drop(columns=sentinels))


def test_a_new_threshold_keeps_the_rule_and_a_bridge_takes_the_new_one(released):
    def rule(version):
        return released.show(version.ref)["reference"]["quality"]["rule"]

    moved = released.rethreshold("coxen-pcr:1", [0.3], "a test")
    bridged = released.bridge("coxen-pcr:1", patients().expression, representative=True)
    assert (rule(moved), rule(bridged)) == (1, 2)
    assert "QC rule 1" in " ".join(released.show(moved.ref)["cautions"])
    assert "QC rule 1" not in " ".join(released.show(bridged.ref)["cautions"])
