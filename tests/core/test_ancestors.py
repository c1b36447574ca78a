"""What a version descends from: parents, components, and the relatives of an imported version."""

import pytest

from concord_registry import Registry
from concord_registry.ledger.lineage import ancestors, components, parents
from concord_registry.store.store import Store
from tests.support import cohort, study


@pytest.fixture(scope="module")
def versions(tmp_path_factory, discovery, environment):
    """a:3 is a:2's child, and a:2 is a:1's. pair:1 embeds a:2 and b:1. Two are imported again."""
    folder = tmp_path_factory.mktemp("family")
    registry = Registry(folder / "store")
    cohorts = {"training": study()["cohorts"]["training"], "reference": cohort(discovery)}
    for seed, name in enumerate("ab"):
        registry.train(study(name=name, method="coxen-lda", cohorts=cohorts, seed=seed))
    registry.lock(registry.rethreshold("a:1", [0.6], "test").ref, "test")
    registry.rethreshold("a:2", [0.7], "test")
    registry.lock("b:1", "test")
    pair = {"method": "combination-independence", "components": ["a:2", "b:1"]}
    registry.train(study(name="pair", cohorts={"reference": cohort(discovery)}, **pair))
    registry.lock("pair:1", "test")
    registry.lock(registry.rethreshold("pair:1", [0.6], "test").ref, "test")
    for ref, name in {"b:1": "b-again", "pair:2": "pair-again"}.items():
        registry.export(ref, folder / name)
        registry.import_(folder / name, registry.people_key(), name=name)
    registry.close()
    store = Store(folder / "store")
    yield store.state().versions
    store.records.close()


def refs(found):
    return [version.ref for version in found]


def test_a_child_descends_from_its_parents_nearest_first(versions):
    assert refs(parents(versions["a:3"], versions)) == ["a:2", "a:1"]
    assert refs(ancestors(versions["a:3"], versions)) == ["a:2", "a:1"]
    assert ancestors(versions["a:1"], versions) == []


def test_a_combination_descends_from_its_components_and_their_parents(versions):
    assert refs(ancestors(versions["pair:2"], versions)) == ["pair:1", "a:2", "b:1", "a:1"]
    assert set(refs(components(versions["pair:2"], versions))) == {"a:2", "b:1"}


def test_an_imported_version_descends_from_the_versions_with_its_digests(versions):
    assert refs(ancestors(versions["b-again:1"], versions)) == ["b:1"]
    imported = versions["pair-again:1"]
    assert set(refs(components(imported, versions))) == {"a:2", "b:1", "b-again:1"}
    expected = {"pair:1", "pair:2", "a:1", "a:2", "b:1", "b-again:1"}
    assert sorted(refs(ancestors(imported, versions))) == sorted(expected)


def test_a_caller_can_add_the_digests_that_only_a_signature_names(versions):
    found = ancestors(versions["b-again:1"], versions, lambda _: [versions["a:2"].digest])
    assert set(refs(found)) == {"b:1", "a:2", "a:1"}
