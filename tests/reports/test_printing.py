"""Prints pages with Chromium."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from concord_contracts.diagnostics import Table
from concord_registry.cohorts.details import FIELDS
from concord_registry.reports import Report
from tests.reports.support import MARKUP

pytestmark = pytest.mark.slow
PRINTED_PIXELS = 680


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_viewport_size({"width": PRINTED_PIXELS, "height": 900})
        page.emulate_media(media="print")
        yield page


def printed(browser, report):
    """Give the most sheets that it takes, once nothing is found to pass the margin."""
    browser.set_content(report.html())
    assert browser.evaluate("document.documentElement.scrollWidth") <= PRINTED_PIXELS
    return max(len(re.findall(rb"/Type /Page\b", browser.pdf(format=f))) for f in ("A4", "Letter"))


def test_a_patient_takes_one_sheet(browser, registry, new_patients):
    ids = ["P1", MARKUP.ljust(200, "W"), "failed " * 27 + "sample"]
    batch = new_patients.expression.iloc[:3].set_axis(ids)
    batch.loc[ids[1], registry.show("other")["features"][0]] = np.nan
    batch.iloc[2] *= 50
    for ref in ("sim:1", "both"):
        results = registry.score(ref, batch)
        for warnings in ([], ["A very long warning about this batch. " * 60]):
            results.attrs["warnings"] = warnings
            assert [printed(browser, p) for p in registry.patient_pages(results).values()] == [
                1
            ] * 3


def test_a_page_with_every_detail_takes_one_sheet(browser, registry, new_patients):
    results = registry.score("both", new_patients.expression.iloc[:1])
    for text in ("Some words", "Some words " * 45):
        details = registry.page_details(results[["sample"]].assign(**dict.fromkeys(FIELDS, text)))
        assert printed(browser, registry.patient_pages(results, details)["NEW-001"]) == 1


def test_nothing_passes_the_margin(browser, registry):
    row = ["x" * 90, *[-1.2345e-7] * 20, *["a phrase of some words"] * 6]
    wide = Table(title="Wide", columns=[f"column_{n}" for n in range(len(row))], rows=[row])
    assert printed(browser, Report.of("Wide", [wide])) == 1
    for report in (registry.report("sim:3"), registry.diff("sim:1", "both").report()):
        assert printed(browser, report) > 1
