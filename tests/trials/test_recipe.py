"""An outside verifier, written from docs/randomisation.md with the standard library alone."""

import json
import zipfile
from collections import defaultdict
from hashlib import sha256

import pytest

from tests.trials.randomised import assign, example, pinned, run, store  # noqa: F401


def read_entries(bundle):
    with zipfile.ZipFile(bundle) as archive:
        lines = [json.loads(line) for line in archive.read("ledger.jsonl").splitlines()]
    entries = defaultdict(list)
    for line in lines:
        if "body" in line:
            body = json.loads(line["body"])
            body = json.loads(body["statement"]) if "statement" in body else body
            entries[line["kind"]].append(body["data"])
    return entries


def slot_of(plan, k, rows, u, v):
    if plan["method"] == "simple":
        return int(v * k)
    if plan["method"] == "blocks":
        (row,) = rows
        if not any(row):
            row[:] = [plan["sizes"][int(u * len(plan["sizes"]))] // k] * k
        places = [slot for slot in range(k) for _ in range(row[slot])]
        slot = places[int(v * len(places))]
        row[slot] -= 1
        return slot
    totals = [sum(column) for column in zip(*rows, strict=True)]
    least = [slot for slot in range(k) if totals[slot] == min(totals)]
    quotient, remainder = divmod(int(u * len(least) * (k - 1)), k - 1)
    others = [slot for slot in range(k) if slot != least[quotient]]
    slot = least[quotient] if v < plan["probability"] else others[remainder]
    for row in rows:
        row[slot] += 1
    return slot


@pytest.mark.parametrize(
    "plan",
    [
        {"method": "simple"},
        {"method": "blocks", "sizes": [3, 6], "by": ["site", "taxane"]},
        {"method": "minimisation", "probability": 0.7, "by": ["site", "taxane"]},
    ],
    ids=lambda plan: plan["method"],
)
def test_the_documented_recipe_gives_every_draw(registry, plan, tmp_path):
    groups = [{"name": "all", "randomise": {"paclitaxel": 2, "doxorubicin": 1}}]
    registry.trial_open(
        example("all-comers", groups=groups, randomisation=plan), accept_cautions=True
    )
    for start in (0, 30):
        assign(registry, run(start, start + 30))
    registry.trial_close("R", "complete")
    registry.audit_export(tmp_path / "bundle.zip", trial="R")

    entries = read_entries(tmp_path / "bundle.zip")
    seed, slots = entries["close"][0]["seed"], ["doxorubicin", "paclitaxel", "paclitaxel"]
    assert sha256(seed.encode()).hexdigest() == entries["open"][0]["seed_hash"]
    order = [
        (entry["run"], sha256(f"{seed}:order:{entry['subject'].casefold()}".encode()).digest())
        for entry in entries["assign"]
    ]
    assert order == sorted(order) and len(order) == 60
    counts = defaultdict(lambda: [0] * len(slots))
    for number, entry in enumerate(entries["assign"], 1):
        digest = sha256(f"{seed}:draw:{number}".encode()).digest()
        u, v = (int.from_bytes(digest[at : at + 4], "big") / 2**32 for at in (0, 4))
        values = entry["factors"] | {each["name"]: each["call"] for each in entry["results"]}
        levels = [(name, values[name]) for name in plan.get("by", [])]
        strata = [tuple(levels)] if plan["method"] == "blocks" else levels
        slot = slot_of(plan, len(slots), [counts[stratum] for stratum in strata], u, v)
        assert (entry["draw"], entry["randomised"]) == (number, slots[slot])
