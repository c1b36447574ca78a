"""Jobs that use every feature, through each interface. Later jobs need the earlier ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

COHORTS = ("lines", "more-lines", "discovery", "validation", "platform")


def _cohort(name: str, **outcome: str) -> dict[str, Any]:
    cohort = {"expression": f"{name}.csv"}
    return cohort | {"clinical": f"{name}-clinical.csv", "outcome": outcome} if outcome else cohort


def _study(name: str, method: str, more: dict | None = None, **cohorts: dict) -> dict[str, Any]:
    study = {"name": name, "method": method, "intended_use": "A benchmark", "cohorts": cohorts}
    return study | (more or {})


_LINES = _cohort("lines", activity="drug0", sensitive="high")
_OTHER_DRUG = _cohort("lines", activity="drug1", sensitive="high")
_PAIR = _cohort("more-lines", activity="pair", sensitive="high")
_REFERENCE, _TUNING = _cohort("discovery"), _cohort("discovery", response="response")
_SURVIVAL = _cohort("discovery", time="months", event="died")
_COMPONENTS = {"components": ["lda", "lda-other"]}
_IMPORTED = {
    "params": {"coefficients": "coefficients.csv", "link": "identity", "score": "risk"}
    | {"higher": "a greater risk", "favourable": "low"},
    "thresholds": {"cuts": [0.5], "calls": ["low", "high"], "scale": "percentile"},
}
_SIGNATURES = [
    _study("pcr", "coxen-pcr", training=_LINES, tuning=_TUNING),
    _study("ridge", "ridge", training=_LINES, reference=_REFERENCE),
    _study("lda", "coxen-lda", training=_LINES, reference=_REFERENCE),
    _study("lda-other", "coxen-lda", training=_OTHER_DRUG, reference=_REFERENCE),
    _study("mipp", "mipp", training=_LINES),
    _study("endorse", "endorse", {"params": {"repeats": 1}}, training=_SURVIVAL),
    _study("imported", "imported-linear", _IMPORTED, reference=_REFERENCE),
    _study("independence", "combination-independence", _COMPONENTS, reference=_REFERENCE),
    _study("regression", "combination-regression", _COMPONENTS, training=_PAIR),
]
_ARMS = {"sensitive": "drug", "resistant": "standard", "no-call": "standard"}
STUDIES = {study["name"]: study for study in _SIGNATURES} | {
    "protocol": {"trial": "T", "signature": "pcr:1", "arms": _ARMS},
    "served": {"trial": "S", "signature": "pcr:1", "arms": _ARMS},
    "transfer": {
        "original": {name: _cohort(name) for name in ("discovery", "validation")},
        "others": {"platform": _cohort("platform")},
    },
}


@dataclass(frozen=True)
class Job:
    """`call` gets a `Registry`, and a function that puts frames for the expression files named.

    A job without a name only prepares for others. `request` is a path, and any file to post to it.
    """

    name: str
    command: str = ""
    call: Callable[[Any, Callable[[Any], Any]], Any] | None = None
    request: tuple[str, ...] = ()
    key: str = "owner"


def _train(study: dict[str, Any]) -> list[Job]:
    name = study["name"]
    label = "" if name == "lda-other" else f"train {study['method']}"
    return [
        Job(label, f"train {name}.yaml", lambda r, f: r.train(f(study))),
        Job("lock" * (name == "pcr"), f"lock {name}:1 --reason x", lambda r, _: r.lock(name, "x")),
    ]


def _score(name: str) -> Job:
    return Job(
        f"score, {STUDIES[name]['method']}",
        f"score {name}:1 validation.csv -o {name}-scores.csv",
        lambda r, f: r.score(f"{name}:1", f("validation.csv")),
        (f"/v1/signatures/{name}:1/score", "validation.csv"),
    )


def _validate(kind: str, name: str, **outcome: str) -> Job:
    options = " ".join(f"--{option} {column}" for option, column in outcome.items())
    return Job(
        f"validate {kind}, with its report",
        f"validate {name}:1 validation.csv --clinical {CLINICAL} {options} --covariates age "
        "-o validation.html",
        lambda r, f: (
            r.validate(f"{name}:1", f("validation.csv"), CLINICAL, covariates=["age"], **outcome)
            .report()
            .html()
        ),
    )


CLINICAL, SCORED = "validation-clinical.csv", ("pcr", "ridge", "endorse", "independence")
JOBS = [
    Job(
        "",
        "people add second second.pub --role approver",
        lambda r, _: r.people_add("second", "second.pub", "approver"),
    ),
    Job(
        "doses, 20 drugs",
        "doses readings.csv --scale viability --unit uM -o activity.csv",
        lambda r, _: r.run("doses", "readings.csv", scale="viability", unit="uM"),
    ),
    *(job for study in _SIGNATURES for job in _train(study)),
    Job(
        "crossvalidate coxen-pcr",
        "crossvalidate pcr.yaml",
        lambda r, f: r.crossvalidate(f(STUDIES["pcr"])),
    ),
    Job("screen ridge, 21 drugs", "screen ridge.yaml", lambda r, f: r.screen(f(STUDIES["ridge"]))),
    Job(
        "transfer",
        "transfer pcr:1 transfer.yaml",
        lambda r, _: r.run("transfer", "pcr:1", "transfer.yaml"),
    ),
    Job(
        "inspect",
        "inspect validation.csv --against pcr:1",
        lambda r, f: r.inspect(f("validation.csv"), against="pcr:1"),
    ),
    *map(_score, SCORED),
    Job(
        "score, with patients' pages",
        "score pcr:1 validation.csv --pages pages",
        lambda r, f: r.patient_pages(r.score("pcr:1", f("validation.csv"))).save("more-pages"),
    ),
    _validate("response", "pcr", response="response"),
    _validate("survival", "endorse", time="months", event="died"),
    Job(
        "dropout, 2 draws",
        f"dropout endorse:1 validation.csv --clinical {CLINICAL} --time months --event died "
        "--draws 2",
        lambda r, f: r.run(
            "dropout",
            "endorse:1",
            f("validation.csv"),
            clinical=CLINICAL,
            time="months",
            event="died",
            draws=2,
        ),
    ),
    Job(
        "risk-groups, 50 sets",
        "risk-groups endorse:1 validation.csv --gene-sets sets.gmt",
        lambda r, f: r.run("risk-groups", "endorse:1", f("validation.csv"), gene_sets="sets.gmt"),
    ),
    Job(
        "bridge",
        "bridge pcr:1 platform.csv --name bridged --representative",
        lambda r, f: r.bridge("pcr:1", f("platform.csv"), name="bridged", representative=True),
    ),
    Job(
        "rethreshold",
        "rethreshold pcr:1 --cuts 0.6 --scale percentile --reason x",
        lambda r, _: r.rethreshold("pcr:1", [0.6], "x", scale="percentile"),
    ),
    Job("", "lock pcr:2 --reason x", lambda r, _: r.lock("pcr:2", "x")),
    Job(
        "diff",
        "diff pcr:1 pcr:2",
        lambda r, _: r.diff("pcr:1", "pcr:2"),
        ("/v1/signatures/pcr:1/diff/pcr:2",),
    ),
    Job(
        "diff, on a cohort",
        "diff pcr:1 pcr:2 validation.csv",
        lambda r, f: r.diff("pcr:1", "pcr:2", f("validation.csv")),
    ),
    Job("list", "list", lambda r, _: r.list(), ("/v1/signatures",)),
    Job("show", "show ridge:1", lambda r, _: r.show("ridge:1"), ("/v1/signatures/ridge:1",)),
    Job(
        "report",
        "report pcr:1 -o card.html",
        lambda r, _: r.report("pcr:1").html(),
        ("/signatures/pcr:1",),
    ),
    Job(
        "approve",
        "approve pcr:1 --reason x --accept-cautions",
        lambda r, _: r.approve("pcr:1", "x", accept_cautions=True),
        key="second",
    ),
    Job(
        "",
        "approve pcr:2 --reason x --accept-cautions",
        lambda r, _: r.approve("pcr:2", "x", accept_cautions=True),
        key="second",
    ),
    Job(
        "export",
        "export ridge:1 -o ridge.concord",
        lambda r, _: r.export("ridge:1", "more.concord"),
    ),
    Job(
        "import",
        "--store laboratory import ridge.concord --signer owner.pub",
        lambda r, _: type(r)("more-laboratory", "owner").import_("more.concord", "owner.pub"),
    ),
    Job(
        "trial open",
        "trial open protocol.yaml",
        lambda r, _: r.trial_open("protocol.yaml"),
        key="second",
    ),
    Job("", "trial open served.yaml", key="second"),
    Job(
        "trial assign",
        "trial assign T validation.csv",
        lambda r, f: r.trial_assign("T", f("validation.csv")),
        ("/v1/trials/S/assign", "validation.csv"),
    ),
    Job(
        "trial correct",
        "trial correct T validation-1 --void --reason x",
        lambda r, _: r.trial_correct("T", "validation-1", "x", void=True),
        key="second",
    ),
    Job(
        "trial amend",
        "trial amend T pcr:2 --reason x",
        lambda r, _: r.trial_amend("T", "pcr:2", reason="x"),
        key="second",
    ),
    Job(
        "trial status, with its report",
        "trial status T --report status.html",
        lambda r, _: r.trial_status("T").report().html(),
        ("/trials/T",),
    ),
    Job(
        "trial close",
        "trial close T --reason x",
        lambda r, _: r.trial_close("T", "x"),
        key="second",
    ),
    Job(
        "audit log, one subject",
        "audit log --subject validation-7",
        lambda r, _: r.audit_log(subject="validation-7"),
        ("/v1/ledger?subject=validation-7",),
    ),
    Job("audit as-of", "audit as-of 2999-01-01", lambda r, _: r.audit_as_of("2999-01-01")),
    Job(
        "audit verify", "audit verify", lambda r, _: r.audit_verify(), ("/v1/ledger/verification",)
    ),
    Job(
        "audit checkpoint",
        "audit checkpoint -o head.json",
        lambda r, _: r.audit_checkpoint("more.json"),
        ("/v1/ledger/checkpoint",),
    ),
    Job("audit replay", "audit replay", lambda r, _: r.audit_replay()),
    Job(
        "audit export",
        "audit export --trial T -o trial.zip",
        lambda r, _: r.audit_export("more.zip", trial="T"),
    ),
    Job(
        "audit verify-bundle",
        "audit verify-bundle trial.zip --owner-key owner.pub",
        lambda r, _: r.audit_verify_bundle("more.zip", "owner.pub"),
    ),
    Job("store backup", "store backup backup", lambda r, _: r.store_backup("more-backup")),
    Job(
        "store restore",
        "--store restored store restore backup",
        lambda r, _: type(r)("more-restored", "owner").store_restore("more-backup"),
    ),
    Job("plugin check", "plugin check ridge", lambda r, _: r.plugin_check("ridge")),
]
