"""Simulating and analysing a trial over HTTP."""

from tests.service.support import bearer
from tests.trials.support import samples
from tests.trials.test_analysis import CLINICAL, SITES, randomised
from tests.trials.test_simulation import RESPONSE, example, rates

ASKED = {
    "protocol": example("two-arm", analysis=RESPONSE),
    "scenario": {"subjects": 100, "effects": rates(0.5, 0.2), "replicates": 200},
}


def test_a_simulation_gives_what_python_does(client, registry):
    answer = client.post("/v1/protocols/simulate", json=ASKED | {"power": 0.9, "report": True})
    assert answer.status_code == 200, answer.text
    found = answer.json()
    assert "Power curve" in found.pop("report")
    assert found == registry.trial_simulate(**ASKED, power=0.9).to_dict()


def test_a_simulation_takes_a_role_and_documents_but_no_paths(client, tokens):
    for status, body, role in [
        (403, ASKED, "operator"),
        (422, ASKED | {"protocol": "protocol.yaml"}, "all"),
        (422, [], "all"),
    ]:
        answer = client.post("/v1/protocols/simulate", json=body, headers=bearer(tokens[role]))
        assert answer.status_code == status, answer.text


def test_an_analysis_gives_what_python_does_and_is_recorded(client, tokens, registry):
    registry.trial_open(randomised())
    registry.trial_enrol("R", SITES)
    registry.trial_assign("R", samples(0, 40))

    def post(role, query="", table=CLINICAL):
        files = {"file": ("outcomes.csv", table.to_csv(index=False))}
        return client.post(
            f"/v1/trials/R/analyse{query}", files=files, headers=bearer(tokens[role])
        )

    assert post("approver").status_code == 403
    assert post("auditor", "?basline=age").status_code == 422
    refused = post("auditor", table=CLINICAL.assign(died=7.77))
    assert refused.status_code == 422
    assert "7.77" not in refused.text
    answer = post("auditor", "?baseline=age&report=true")
    assert answer.status_code == 200, answer.text
    expected = registry.trial_analyse("R", CLINICAL, baseline=["age"]).to_dict()
    for key in ("analysis", "statistics", "consort", "baseline"):
        assert answer.json()[key] == expected[key]
    assert "Interim analysis" in answer.json()["report"]
    assert len(client.get("/v1/trials/R").json()["looks"]) == 2
