"""Subjects' variables, and the coordinator's role, in Python and over HTTP."""

import pytest
from fastapi.testclient import TestClient

from concord_contracts.errors import InputError, NotAllowedError, NotFoundError, StateError
from concord_registry.service.app import create_app
from tests.service.support import bearer
from tests.trials.randomised import assign, example, pinned, run, store, subjects  # noqa: F401

NORTH = {"site": "north", "size_mm": 12}


@pytest.fixture
def trial(registry):
    protocol = example("discordant", subject_pattern="P-[0-9]{3}")
    registry.trial_open(protocol, accept_cautions=True)
    return registry


@pytest.mark.parametrize(
    ("subject", "variables", "message"),
    [
        ("P-001", {"site": "north"}, r"lack a variable .*P-001 \(size_mm\)"),
        ("P-001", NORTH | {"size_mm": " "}, r"lack a variable .*P-001 \(size_mm\)"),
        ("P-001", NORTH | {"size_mm": 201}, "For P-001, size_mm is not from 0 to 200"),
        ("P-001", NORTH | {"site": "east"}, "For P-001, site is not one of north, south"),
        ("P-001", NORTH | {"cite": "north"}, "Did you mean 'site'"),
        ("P-0012", NORTH, "`subject_pattern`: P-0012"),
    ],
)
def test_a_faulty_subject_is_refused_by_name_and_uses_no_slot(trial, subject, variables, message):
    with pytest.raises(InputError, match=message):
        trial.trial_enrol("R", {"P-000": NORTH, subject: variables})
    given = {"P-000": {"subject": "P-000"} | NORTH, "P-001": {"subject": subject} | variables}
    with pytest.raises(InputError, match=message):
        trial.trial_assign("R", run(0, 2), given)
    assert set(trial.audit_log(trial="R")["kind"]) == {"open", "refusal"}
    assert assign(trial, run(0, 12))["draw"].min() == 1


def test_enrolling_again_adds_nothing_and_changes_nothing(trial):
    assert trial.trial_enrol("R", {"P-000": NORTH}).attrs["new"] == 1
    assert trial.trial_enrol("R", {"p-000": {"site": "North", "size_mm": "12.0"}}).attrs["new"] == 0
    with pytest.raises(StateError, match="enrolled already, with other variables: P-000"):
        assign(trial, run(0, 1))
    assigned = trial.trial_assign("R", run(0, 1).set_axis(["p-000"])).iloc[0]
    assert list(assigned[["subject", "site", "size_mm"]]) == ["P-000", "north", 12]


def test_a_coordinator_enrols_at_one_site_and_sees_only_its_subjects(trial, acting, keys):
    trial.people_add("nora", keys / "stranger.pub", "coordinator", site="north")
    nora = acting("stranger")
    assign(trial, run(0, 6))
    assert list(nora.trial_enrol("R", {"P-010": {"size_mm": 5}})["site"]) == ["north"]
    for subject, variables in {"P-011": NORTH | {"site": "south"}, "P-001": NORTH}.items():
        with pytest.raises(NotAllowedError, match="enrol only at north"):
            nora.trial_enrol("R", {subject: variables})
    status = nora.trial_status("R")
    assert sorted(status.assignments["subject"]) == ["P-000", "P-002", "P-004"]
    assert list(status.enrolled["subject"]) == ["P-010"]
    assert "P-001" not in status.report().html()
    assert len(nora.trial_subject("R", "P-000")) == 1
    with pytest.raises(NotFoundError, match="has no subject"):
        nora.trial_subject("R", "P-001")
    for action in (lambda: assign(nora, run(10, 11)), lambda: nora.audit_log(subject="P-001")):
        with pytest.raises(NotAllowedError):
            action()
    trial.trial_correct("R", "P-000", "moved", variables={"site": "south"})
    assert sorted(nora.trial_status("R").assignments["subject"]) == ["P-002", "P-004"]
    trial.audit_verify()


@pytest.mark.parametrize("options", [["coordinator"], ["operator", "--site", "north"]])
def test_a_site_goes_with_the_coordinators_role_alone(concord, options):
    ran = concord("people", "token", "nora", "--role", *options)
    assert ran.code == 2, ran.err
    assert "--role coordinator and --site together" in ran.err


def test_a_trial_is_checked_enrolled_and_assigned_over_http(trial):
    nora = bearer(trial.people_token("nora", "coordinator", site="north").secret)
    lab = bearer(trial.people_token("lab", "operator").secret)

    def send(method, path, headers, status=200, **body):
        answer = client.request(method, f"/v1{path}", headers=headers, **body)
        assert answer.status_code == status, answer.text
        return answer.json()

    with TestClient(create_app(trial), base_url="http://localhost") as client:
        checked = send("POST", "/protocols/check", lab, json=example("strategy"))
        assert checked["arms"] == ["standard", "paclitaxel", "doxorubicin"]
        assert (
            send("POST", "/trials/R/enrol", nora, json={"subjects": {"P-000": NORTH}})["new"] == 1
        )
        send("POST", "/trials/R/enrol", nora, 422, json={"subjects": {"P-000": ["north"]}})
        table = {"file": ("subjects.csv", subjects(run(1, 2)).to_csv(index=False))}
        send("POST", "/trials/R/enrol", nora, 403, files=table)
        send("POST", "/trials/R/enrol", lab, files=table)
        given = {"P-000": "P-000", "P-001": "P-001", "P-002": {"subject": "P-002"} | NORTH}
        body = {"samples": run(0, 3).to_dict("index"), "subjects": given}
        keyed = lab | {"Idempotency-Key": "once"}
        assigned = send("POST", "/trials/R/assign", keyed, json=body)["assignments"]
        assert [row["site"] for row in assigned] == ["north", "south", "north"]
        assert send("POST", "/trials/R/assign", keyed, json=body)["assignments"] == assigned
        assert (
            send("GET", "/trials/R/subjects/P-000", nora)["assignment"]["arm"] == assigned[0]["arm"]
        )
        send("GET", "/trials/R/subjects/P-001", nora, 404)
        assert send("GET", "/trials/R", nora)["subjects"] == 2


def test_a_coordinator_cannot_claim_a_subject_who_was_assigned_elsewhere(registry, acting, keys):
    registry.trial_open(example("two-arm"), accept_cautions=True)
    registry.people_add("nora", keys / "stranger.pub", "coordinator", site="north")
    registry.trial_assign("R", run(0, 2))
    nora = acting("stranger")
    with pytest.raises(NotAllowedError, match="enrol only at north"):
        nora.trial_enrol("R", {"P-000": {}})
    assert nora.trial_status("R").assignments.empty
