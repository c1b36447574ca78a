"""Helpers for the imported models. Fitting a study without a store is quicker."""

from concord_registry import Registry
from concord_registry.plugins import Plugins
from concord_registry.store.keys import create_key
from concord_registry.training.fit import fit_signature
from concord_registry.training.roles import read_cohorts
from concord_registry.training.study import read_study


def imported(description):
    plugins = Plugins()
    study = read_study(description, plugins)
    return fit_signature(study, read_cohorts(study.file.cohorts), plugins).scorer


def signature_of(description):
    return imported(description).signature


def reference_scores(description, x):
    """Score every row of `x`, whatever QC says."""
    scorer = imported(description)
    return scorer.model.score(x[scorer.signature.panel.features].to_numpy())


def approve(registry, store, ref, folder):
    """Have a second person approve a version, so that a trial can open on it."""
    create_key(folder / "second")
    registry.people_add("second", folder / "second.pub", "approver")
    Registry(store, folder / "second").approve(ref, "reviewed", accept_cautions=True)
