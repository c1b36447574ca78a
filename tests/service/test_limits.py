"""Limits, and what errors and logs leave unsaid."""

import json
import logging
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from concord_contracts.errors import InputError, StoreError
from concord_registry import Registry
from concord_registry.store.records import Records
from concord_stats.linear import Linear
from tests.service.support import SCORE, bearer, body, entries, upload
from tests.trials.support import samples


@pytest.mark.parametrize("address", [SCORE, "/v1/trials/T/assign"])
def test_too_many_bytes_or_samples_are_refused(replica, store, address):
    client = replica(max_body=400_000, max_samples=2)
    text = json.dumps(body(10, 11)).encode()
    padded = text + b" " * 50_000
    for sent in [
        {"content": padded},
        {"content": iter([padded])},
        {"content": text, "headers": {"Content-Length": "9999999999"}},
        {"files": {"file": ("big.csv", b"0" * 400_001)}},
        {"json": body(10, 13)},
        {"files": upload(samples(10, 13))},
        {"files": [("file", (f"{name}.csv", b"GENE001,7")) for name in "ABCD"]},
    ]:
        assert client.post(address, **sent).status_code == 413
    assert not entries(store, "score")
    assert client.post(address, json=body(10, 12)).status_code == 200


@pytest.fixture
def hold(monkeypatch):
    """Scoring sets the first event, and waits for the second."""
    entered, leave = threading.Event(), threading.Event()

    def held(self, requests, score=Registry.score_many):
        entered.set()
        assert leave.wait(60)
        return score(self, requests)

    monkeypatch.setattr(Registry, "score_many", held)
    return entered, leave


def test_a_full_queue_is_refused_without_waiting(replica, hold):
    client, (entered, leave) = replica(max_queue=1), hold
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, SCORE, json=body())
        assert entered.wait(60)
        second, alive = client.post(SCORE, json=body()), client.get("/v1/health/ready")
        leave.set()
    assert (second.status_code, second.headers["Retry-After"]) == (429, "1")
    assert (first.result().status_code, alive.status_code) == (200, 200)
    assert client.post(SCORE, json=body()).status_code == 200


def test_a_replica_whose_threads_are_all_busy_is_still_ready(replica, hold, monkeypatch):
    monkeypatch.setattr("concord_registry.service.app.THREADS", 1)
    client, (entered, leave) = replica(), hold
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client.post, SCORE, files=upload(samples(0, 1)))
        assert entered.wait(60)
        ready = client.get("/v1/health/ready")
        leave.set()
    assert (ready.status_code, slow.result().status_code) == (200, 200)


def test_the_service_outlasts_its_database(client, monkeypatch):
    def down(_):
        raise StoreError("Cannot reach db.internal.", "Wait.")

    client.get("/v1/me")
    with monkeypatch.context() as patch:
        patch.setattr(Records, "reading", down)
        answers = [client.get("/v1/health/ready"), client.post(SCORE, json=body())]
        answers.append(client.get("/v1/me", headers=bearer("stranger")))
        assert {(a.status_code, "db.internal" in a.text) for a in answers} == {(503, False)}
        assert [client.get(path).status_code for path in ("/v1/health", "/v1/metrics")] == [200] * 2
    assert client.get("/v1/health/ready").status_code == 200
    assert client.post(SCORE, json=body()).status_code == 200


@pytest.mark.parametrize("address", [SCORE, "/v1/trials/T/assign"])
def test_no_error_or_log_repeats_a_value_or_a_token(client, tokens, store, caplog, address):
    caplog.set_level(logging.INFO, "concord")
    genes = client.get("/v1/signatures/sim:1").json()["features"]
    rows = "".join(f"{gene};7.31337\n" for gene in genes[1:])
    files = [
        f"id;P\n{genes[0]};7.31337x\n{rows}",
        f"id;P\n{genes[0]};about 31337\n{rows}",
        f"id;P\n{genes[0]};8,31337\n{rows}",
        "".join(f"{gene},31337,31337\n" for gene in genes),
        "7.31337,8.31337\n9.31337,1.31337\n",
    ]
    answers = [client.post(address, files={"file": ("a.csv", text.encode())}) for text in files]
    for value in ['"7.31337"', "[7.31337]", "7.31337x", "1.731337e308"]:
        answers.append(client.post(address, content=f'{{"samples":{{"P":{{"GENE001":{value}}}}}}}'))
    answers.append(client.post(address, json=body(), headers=bearer(tokens["expired"])))
    assert [answer.status_code for answer in answers] == [422] * 9 + [401]
    refusals = [entry["data"] for entry in entries(store, "refusal").values()]
    said = "".join(a.text for a in answers) + caplog.text + str(refusals)
    assert "31337" not in said
    assert not any(token in said for token in tokens.values())


def test_values_sent_as_the_table_of_subjects_are_not_repeated(client, store):
    run, said = upload(samples(10, 12)), ""
    for text in [b"7.31337,8.31337\n9.31337,1.31337\n", b"P,Q\n7.31337,8\n9.31337\n1,2\n"]:
        answer = client.post("/v1/trials/T/assign", files=run | {"subjects": ("a.csv", text)})
        assert answer.status_code == 422
        said += answer.text
    assert "31337" not in said + str([e["data"] for e in entries(store, "refusal").values()])


def test_no_message_repeats_a_value_however_a_file_is_mangled(registry, tokens, store, tmp_path):
    genes, rng = registry.show("sim:1")["features"][:4], random.Random(0)
    values = ["31337", "7.31337", "7,31337", "-3.1337e3", "31337x", "about 31337", "1,031,337.5"]
    junk = [*values, "", "inf", '"', "Total", "TPM", "sample", "feature", "value", genes[0]]
    wide = [["id", "P", "Q"], *([gene, "7.31337", "31337"] for gene in genes)]
    long = [["sample", "feature", "value"], *(["P", gene, "7.31337"] for gene in genes)]
    file, refusals = tmp_path / "a.txt", set()
    request = registry.as_token(tokens["all"]).request("sim:1", [file])
    for _ in range(200):
        rows = [list(row) for row in rng.choice([wide, long, list(zip(*wide, strict=True))])]
        top, left = rng.choices([0, 0, 1], k=2)
        rows = [row[left:] for row in rows[top:]]
        for row in rng.choices(rows, k=rng.randrange(4)):
            row[rng.randrange(len(row))] = rng.choice(junk)
        file.write_text("\n".join(map(rng.choice(",;\t ").join, rows)))
        (outcome,) = registry.score_many([request])
        if isinstance(outcome, InputError):
            said = str(outcome)
            refusals.add(outcome.remedy)
        else:
            said = str(outcome.warnings)
        assert "337" not in said, file.read_text()
    assert len(refusals) >= 8
    assert "31337" not in str([entry["data"] for entry in entries(store, "refusal").values()])


def test_a_librarys_complaint_is_not_passed_on(client, monkeypatch):
    def complain(path):
        raise EOFError("31337")

    monkeypatch.setattr("concord_registry.readers.gct.read", complain)
    answer = client.post(SCORE, files={"file": ("a.gct", b"#1.2\n")})
    assert "damaged" in answer.text
    assert "31337" not in answer.text


def test_a_methods_complaint_is_not_passed_on(client, monkeypatch, caplog):
    def complain(self, state, x):
        raise ValueError("cannot score 7.31337")

    assert client.post(SCORE, json=body()).status_code == 200
    monkeypatch.setattr(Linear, "score", complain)
    answer = client.post(SCORE, json=body())
    assert "cannot score #.#####" in answer.json()["cause"]
    assert "31337" not in caplog.text


def test_an_unforeseen_error_is_logged_without_its_message(client, monkeypatch, caplog):
    monkeypatch.setattr(Registry, "score_many", lambda _, asked: float(str(asked[0].values)))
    answer = client.post(SCORE, json={"samples": {"P": {"GENE001": 7.31337}}})
    assert (answer.status_code, answer.json()["error"]) == (500, "internal")
    assert "ValueError" in caplog.text
    assert "31337" not in caplog.text + answer.text


def test_a_readers_warning_goes_to_its_caller(client, caplog):
    frame = samples(0, 1)
    probes = frame[[*frame.columns, *frame.columns[::4]]].rename_axis(columns="probe")
    answer = client.post(SCORE, files=upload(probes)).json()
    (warning,) = answer["warnings"]
    assert "averaged" in warning
    assert "averaged" not in caplog.text
