import os

import numpy as np
import pytest

from concord_contracts.method import Meaning, Thresholds
from concord_registry import Registry
from concord_registry.reports.card import signature_card
from concord_registry.reports.distribution import call_table, distribution
from concord_registry.signatures.card import score_cuts
from concord_registry.signatures.model import Ranking, calls
from concord_registry.store.keys import create_key
from tests.reports.support import MARKUP, Page, resized, signature_of


def test_the_card_has_lineage_signings_and_every_weight(concord, registry, tmp_path):
    plots = ["--plots", tmp_path / "plots", "--plot-format", "png"]
    assert concord("report", "sim:3", "-o", tmp_path / "card.html", *plots).code == 0
    page, card = Page((tmp_path / "card.html").read_text()), registry.show("sim:3")
    lineage = ["sim:1 train locked", "sim:2 rethreshold draft", "sim:3 bridge draft"]
    for text in (*lineage, card["digest"], card["history"][0]["key"], "no record of a validation"):
        assert text in page.text
    assert all(f"{name} {weight:.4g}" in page.text for name, weight in card["weights"].items())
    assert all(found.title in page.text for found in registry.diagnostics("sim:3"))
    training = page.text.split("Training of sim:1")[1]
    assert all(found.title in training for found in registry.diagnostics("sim:1"))
    assert "tuning_auc" in training
    assert (tmp_path / "plots" / "largest-weights.png").read_bytes().startswith(b"\x89PNG")


def test_a_combination_names_its_components_and_says_when_one_stops_it(registry):
    registry.retire("other", "superseded")
    page = Page(registry.report("both").html())
    assert "both:1 embeds other:1, which is retired" in page.text
    assert registry.show("sim:1")["digest"][:12] in page.text
    assert page.text.count(MARKUP) == 2
    assert not {"script", "b"} & set(page.tags)


def test_a_card_that_cannot_be_made_leaves_no_file(concord, tmp_path):
    assert (
        concord("report", "sim:9", "-o", tmp_path / "x.html", "--plots", tmp_path / "p").code == 2
    )
    assert "-o FILE.html" in concord("report", "sim:1").err
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@pytest.mark.parametrize("count", [3, 20_000])
def test_the_printed_card_does_not_grow_with_the_features(registry, count):
    signature, card = resized(registry, "sim:1", count)
    report = signature_card(card, signature, [], [])
    assert len(report.figures()["largest-weights"].axes[0].patches) == min(count, 20)
    html = report.html()
    assert html.count(">feature-") == count
    assert html.split("<details>")[0].count(">feature-") == min(count, 15)


@pytest.mark.parametrize("scores", [np.linspace(0.2, 9, 41), np.repeat([1.0, 2.0, 5.0], 7)])
def test_the_drawn_threshold_is_where_the_call_changes(registry, scores):
    signature = signature_of(registry, "sim:1")
    thresholds = Thresholds(cuts=[0.31, 0.77], calls=["a", "b", "c"], scale="percentile")
    changes = {
        "reference": signature.reference.model_copy(update={"scores": scores.tolist()}),
        "thresholds": thresholds,
        "meaning": Meaning(text="risk", higher="worse", favourable="low", unit="ratio"),
    }
    signature = signature.model_copy(update=changes)
    cuts = score_cuts(signature)
    near = np.add.outer(cuts, [-1e-9, 1e-9]).ravel()
    assert calls(thresholds, near, Ranking(scores).percentile(near)).tolist() == [*"abbc"]
    axes = distribution(signature, 30.0).axes[0]
    assert [line.get_xdata()[0] for line in axes.lines] == [*cuts, 30.0]
    assert axes.get_xlim()[1] > 30
    assert axes.patches[0].get_data().values.sum() == len(scores)
    assert sum(int(row[-1].split()[0]) for row in call_table(signature).rows) == len(scores)


def test_validations_are_listed_on_their_own_version_and_counted_in_the_lineage(
    concord, registry, new_patients
):
    expression, clinical = new_patients.expression, new_patients.clinical
    auc = registry.validate("sim:2", expression, clinical, response="response").headline
    registry.validate("sim:2", expression, clinical, response="response", where={"response": 0})
    worded = f"{auc.estimate:.3f} ({auc.low:.3f} to {auc.high:.3f})"
    shown, card = concord("show", "sim:2").out, Page(registry.report("sim:2").html()).text
    assert "validations,2\n" in shown
    assert all(
        f"AUC {text}" in where for text in (worded, "not computable") for where in (shown, card)
    )
    assert all(where.count("selected by response") == 1 for where in (shown, card))
    assert registry.show("sim:1")["validations"] == []
    features = len(registry.show("sim:2")["features"])
    child = Page(registry.report("sim:3").html()).text
    assert f"sim:2 rethreshold draft {features} 2 " in child
    assert worded in child.split("Other versions of sim")[1]


def test_an_imported_version_keeps_the_other_store_s_signings_apart(registry, tmp_path):
    registry.export("both", tmp_path / "both.concord")
    create_key(tmp_path / "key")
    there = Registry(tmp_path / "there", tmp_path / "key")
    there.import_(tmp_path / "both.concord", os.environ["CONCORD_KEY"] + ".pub", reason="site two")
    text = Page(there.report("both").html()).text
    there.close()
    abroad, here = text.split("Made in another store")[1].split("Made in this store")
    assert MARKUP in abroad
    assert "site two" in here
    assert "site two" not in abroad
    assert "diagnostics stay in the store that made it" in text


def test_a_report_is_not_written_over_the_store(concord, store):
    for command in (["report", "sim:1", "-o"], ["diff", "sim:1", "sim:2", "--report"]):
        ran = concord(*command, next(store.glob("records.*")))
        assert ran.code == 2
        assert "is a file in the store" in ran.err
