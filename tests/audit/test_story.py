import json
import re

import pytest

from concord_registry.store.keys import load_key
from tests.support import read_results


@pytest.mark.slow
def test_the_whole_story_on_hatzis_validation_with_two_keys(concord, data, keys, tmp_path):
    studies, hatzis = data.parent / "studies", data / "breast_hatzis_validation"
    expression = hatzis / "expression.parquet"

    def run(*arguments, store="statistician", key=None):
        second = ["--key", keys / key] if key else []
        ran = concord("--store", tmp_path / store, *second, *arguments)
        assert ran.code == 0, ran.err
        return ran.out

    run("train", studies / "paclitaxel-breast.yaml")
    run("lock", "paclitaxel-breast:1", "--reason", "frozen")
    outcome = ["--clinical", hatzis / "clinical.csv", "--response", "pcr"]
    run("validate", "paclitaxel-breast", expression, *outcome)
    run("people", "add", "second", keys / "approver.pub", "--role", "approver,auditor")
    run(
        "approve",
        "paclitaxel-breast:1",
        "--reason",
        "reviewed",
        "--accept-cautions",
        key="approver",
    )
    scores = read_results(run("score", "paclitaxel-breast", expression))
    run("export", "paclitaxel-breast", "-o", tmp_path / "version.json")

    lab = {"store": "laboratory", "key": "approver"}
    run("import", tmp_path / "version.json", "--signer", load_key().public, **lab)
    run("trial", "open", studies / "neo-1.protocol.yaml", "--accept-cautions", **lab)
    # Two of this cohort's arrays are near copies, with a correlation of 0.97.
    assigning = ["trial", "assign", "NEO-1", expression]
    held = concord("--store", tmp_path / "laboratory", "--key", keys / "approver", *assigning)
    assert held.code == 2, held.err
    assert "GSM615786 and GSM615787 seem to be one specimen" in held.err
    entry = re.search(r"ledger entry (\d+)", held.err)[1]
    first = run("trial", "release", "NEO-1", entry, "--reason", "as published", **lab)
    assert run(*assigning, **lab) == first
    assigned = read_results(first)
    columns = ["sample", "score", "call", "digest"]
    assert assigned[columns].equals(scores[columns])
    assert list(assigned["arm"] == "taxane") == list(scores["call"] == "sensitive")
    run("trial", "close", "NEO-1", "--reason", "complete", **lab)
    run("audit", "checkpoint", "-o", tmp_path / "head.json", **lab)
    run("audit", "verify", "--checkpoint", tmp_path / "head.json", **lab)
    run("audit", "export", "--trial", "NEO-1", "-o", tmp_path / "neo.zip", **lab)

    checking = ["verify-bundle", tmp_path / "neo.zip", "--owner-key", keys / "approver.pub"]
    found = json.loads(run("audit", *checking, "--json", store="none"))
    assert found["identical"] == found["assignments"] == len(scores) > 150
    assert not (tmp_path / "none").exists()
