"""Limits, and what errors and logs leave unsaid."""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from concord_contracts.errors import StoreError
from concord_registry import Registry
from concord_registry.store.records import Records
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
    ]:
        assert client.post(address, **sent).status_code == 413
    assert not entries(store, "score")
    assert client.post(address, json=body(10, 12)).status_code == 200


def test_a_full_queue_is_refused_without_waiting(replica, monkeypatch):
    client, entered, leave = replica(max_queue=1), threading.Event(), threading.Event()

    def held(self, requests, score=Registry.score_many):
        entered.set()
        assert leave.wait(60)
        return score(self, requests)

    monkeypatch.setattr(Registry, "score_many", held)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, SCORE, json=body())
        assert entered.wait(60)
        second, alive = client.post(SCORE, json=body()), client.get("/v1/health/ready")
        leave.set()
    assert (second.status_code, second.headers["Retry-After"]) == (429, "1")
    assert (first.result().status_code, alive.status_code) == (200, 200)
    assert client.post(SCORE, json=body()).status_code == 200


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
    said = "".join(a.text for a in answers) + caplog.text + str(entries(store, "refusal"))
    assert "31337" not in said
    assert not any(token in said for token in tokens.values())


def test_a_librarys_complaint_is_not_passed_on(client, monkeypatch):
    monkeypatch.setattr("concord_registry.cohorts.readers.gct.read", lambda _: {}[31337])
    answer = client.post(SCORE, files={"file": ("a.gct", b"#1.2\n")})
    assert "damaged" in answer.text
    assert "31337" not in answer.text


def test_an_unforeseen_error_is_logged_without_its_message(client, monkeypatch, caplog):
    monkeypatch.setattr(Registry, "score_many", lambda _, asked: float(str(asked[0].values)))
    answer = client.post(SCORE, json={"samples": {"P": {"GENE001": 7.31337}}})
    assert (answer.status_code, answer.json()["error"]) == (500, "internal")
    assert "ValueError" in caplog.text
    assert "31337" not in caplog.text + answer.text


def test_a_readers_warning_goes_to_its_caller(client, caplog):
    frame = samples(0, 1)
    answer = client.post(SCORE, files=upload(frame[[*frame.columns, *frame.columns]])).json()
    (warning,) = answer["warnings"]
    assert "averaged" in warning
    assert "averaged" not in caplog.text
