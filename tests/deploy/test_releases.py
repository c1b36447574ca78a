"""Stores that releases have made. One that fails here means that users' stores would too."""

import tarfile
from importlib.metadata import version

import pytest

from concord_contracts.simulation import patients
from concord_registry import Registry
from tests.deploy.make_release_store import RELEASES, write_key

THIS = f"{version('concord-registry')}.tar.xz"


@pytest.mark.parametrize("archive", sorted({THIS, *(path.name for path in RELEASES.glob("*.xz"))}))
def test_a_released_store_opens_verifies_and_replays(archive, tmp_path):
    with tarfile.open(RELEASES / archive) as tar:
        tar.extractall(tmp_path, filter="data")
    registry = Registry(tmp_path / "store", write_key(tmp_path, "owner"))
    registry.store_upgrade()
    assert registry.audit_verify(tmp_path / "checkpoint.json").notes == []
    versions = registry._store.state().versions.values()
    locked = [version.ref for version in versions if version.state == "locked"]
    for ref in locked:
        assert registry.audit_replay(version=ref).results >= 6
    assert registry.audit_replay().results > 6 * len(locked)
    assert len(registry.trial_assign("SIM-1", patients(2, prefix="LATER").expression)) == 2
    if archive == THIS:
        methods = {registry.show(ref)["method"] for ref in locked}
        assert methods == {method["name"] for method in registry.methods()}
    registry.close()
