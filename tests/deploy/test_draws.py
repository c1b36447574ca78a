"""Two replicas randomise one trial while callers repeat themselves and replicas are killed."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from concord_registry import Registry
from tests.deploy.test_replicas import serve  # noqa: F401
from tests.servers import kill
from tests.service.support import bearer
from tests.trials.randomised import example, pinned, run, subjects  # noqa: F401
from tests.trials.support import keys, staffed  # noqa: F401

pytestmark = pytest.mark.slow
SUBJECTS, KILLS_AFTER = 90, (15, 45)


@pytest.mark.parametrize("on_server", [False, True], ids=["sqlite", "postgresql"])
def test_retries_races_and_kills_give_each_subject_one_draw(
    pinned,  # noqa: F811
    serve,  # noqa: F811
    on_server,
    tmp_path,
    monkeypatch,
    request,
):
    if on_server:
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("CONCORD_DATABASE_URL", url)
    folder, chance, answers = tmp_path / "store", random.Random(0), []
    with closing(Registry(folder)) as registry:
        registry.store_restore(pinned)
        registry.trial_open(example("all-comers"), accept_cautions=True)
        token = registry.people_token("laboratory", "operator").secret
        replicas, answered = [serve(folder), serve(folder)], threading.Semaphore(0)

        def send(start, keyed):
            """Send a run that overlaps its neighbours, until a replica answers."""
            frame = run(start, min(start + 3, SUBJECTS))
            given = subjects(frame).set_index("sample")[["subject", "site"]].to_dict("index")
            body = {"samples": frame.to_dict("index"), "subjects": given}
            headers = bearer(token) | ({"Idempotency-Key": f"run-{start}"} if keyed else {})
            for attempt in range(start, start + 2000):
                address = f"{replicas[attempt % 2][0]}/v1/trials/R/assign"
                try:
                    answer = httpx.post(
                        address, json=body, headers=headers, timeout=120, trust_env=False
                    )
                except httpx.TransportError:
                    time.sleep(0.05)
                    continue
                assert answer.status_code == 200, answer.text
                answers.extend(answer.json()["assignments"])
                return
            raise AssertionError("No replica answered")

        with ThreadPoolExecutor(6) as pool:
            starts = chance.sample([*range(0, SUBJECTS, 2)] * 2, SUBJECTS)
            calls = [pool.submit(send, start, chance.random() < 0.5) for start in starts]
            for call in calls:
                call.add_done_callback(lambda _: answered.release())
            for done in range(1, len(calls) + 1):
                answered.acquire()
                if done in KILLS_AFTER:
                    doomed = KILLS_AFTER.index(done)
                    kill(replicas[doomed][1])
                    replicas[doomed] = serve(folder)
            for call in calls:
                call.result()

        recorded = registry.trial_status("R").history
        assert sorted(recorded["draw"]) == list(range(1, SUBJECTS + 1))
        told = {(row["subject"], row["draw"], row["arm"]) for row in answers}
        assert told == set(recorded[["subject", "draw", "arm"]].itertuples(index=False, name=None))
        registry.audit_verify()
