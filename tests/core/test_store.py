import json
import os
import shutil
import subprocess
import sys

import pytest

from concord_contracts.errors import StateError, StoreError
from concord_contracts.simulation import write_cohorts
from concord_registry import Registry
from concord_registry.demo import steps as demo
from concord_registry.mlflow_mirror.client import Mirror
from tests.support import ON_SERVER, start, study


@pytest.mark.sqlite
@pytest.mark.parametrize("name", ["moved", "with space & 100% ünusual?#"])
def test_a_copied_store_works_whole_once_the_original_is_gone(
    tmp_path, store, load_model, new_patients, name
):
    original = Registry(store)
    original.lock(original.train(study(name="here")).ref, "test")
    before = original.score("here", new_patients.expression)
    original.close()
    copy = shutil.copytree(store, tmp_path / name)
    shutil.rmtree(store)
    registry = Registry(copy)
    assert registry.score("here", new_patients.expression).equals(before)
    assert registry.rethreshold("here", [0.7], "test").ref == "here:2"
    assert registry.audit_verify().versions == 4
    if name == "moved":
        assert load_model(copy, "here/1").predict(new_patients.expression).equals(before)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name]


@pytest.mark.slow
def test_eight_processes_start_on_one_new_store_with_no_key(tmp_path):
    write_cohorts(tmp_path / "simulated")
    for seed in range(4):
        (tmp_path / f"{seed}.yaml").write_text(demo.PCR_STUDY.replace("seed: 0", f"seed: {seed}"))
    env = os.environ | {"CONCORD_KEY": "", "XDG_CONFIG_HOME": str(tmp_path / "config")}
    options = {"cwd": tmp_path, "env": env}
    running = [
        start("--store", "new", "train", f"{n % 4}.yaml", "--json", **options) for n in range(8)
    ]
    outputs = [process.communicate() for process in running]
    assert [process.returncode for process in running] == [0] * 8, outputs
    numbers = [json.loads(out)["version"] for out, _ in outputs]
    assert numbers[:4] == numbers[4:] and sorted(numbers[:4]) == [1, 2, 3, 4]
    assert Registry(tmp_path / "new").audit_verify().notes == []
    assert not (tmp_path / "mlruns").exists()


def test_a_registration_cut_short_is_shown_in_mlflow_by_the_next_command(registry, monkeypatch):
    def fail(*_):
        raise StoreError("Cut short.", "Try again.")

    with monkeypatch.context() as patch:
        patch.setattr(Mirror, "add_version", fail)
        assert registry.train(study(seed=5)).ref == "sim:2"
    assert "MLflow does not show sim:2" in registry.audit_verify().notes[0]
    assert registry.train(study(seed=5)).ref == "sim:2"
    assert registry.audit_verify().notes == []


def test_names_that_differ_only_in_case_are_refused(registry):
    with pytest.raises(StateError, match="only in case"):
        registry.train(study(name="SIM"))


@pytest.mark.parametrize(
    "command", ["list", "show sim", "score sim x.csv", "audit verify", "audit log"]
)
def test_reading_never_creates_a_store(concord, tmp_path, command):
    ran = concord("--store", tmp_path / "typo", *command.split())
    assert ran.code == 2 and "There is no store" in ran.err, ran.err
    assert not (tmp_path / "typo").exists()


def test_mlflow_shows_parameters_metrics_thresholds_and_state_without_a_pickle(store, registry):
    from mlflow import MlflowClient

    client = MlflowClient(*[f"sqlite:///{store}/mlflow.db"] * 2)
    version, card = client.get_model_version("sim", "1"), registry.show("sim")
    assert version.tags["concord.state"] == "locked"
    assert json.loads(version.tags["concord.thresholds"]) == card["thresholds"]
    run = client.get_run(version.run_id).data
    assert run.params["params.top"] == "200"
    assert run.metrics == {"tuning_auc.apparent": card["metrics"][0]["value"]}
    kinds = {path.suffix for path in (store / "artifacts").rglob("*") if path.is_file()}
    assert kinds <= {"", ".json", ".yaml", ".txt", ".html"}


def run_clean(script, *arguments):
    """Run Python as a user would: MLflow turns its telemetry off under pytest and CI."""
    env = {name: os.environ[name] for name in ("PATH", "CONCORD_KEY", "XDG_CONFIG_HOME")}
    env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    env["CONCORD_DATABASE_URL"] = next(iter(ON_SERVER.values()), "")
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


@pytest.mark.sqlite
def test_mlflows_telemetry_is_off_and_nothing_leaves_the_machine(store):
    script = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("attempted", event)
        raise OSError("blocked by the test")
sys.addaudithook(refuse)
from concord_registry import Registry
registry = Registry(sys.argv[1])
registry.lock(registry.rethreshold("sim", [0.7], "test").ref, "test")
from mlflow.telemetry import get_telemetry_client
print(get_telemetry_client())
"""
    assert run_clean(script, store) == "None\n"


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (
            ["score", "sim"],
            "mlflow scipy sklearn numba lifelines matplotlib jinja2 fastapi alembic",
        ),
        (["--help"], "numpy pandas pydantic sqlalchemy"),
    ],
)
def test_quick_commands_import_nothing_heavy(store, tmp_path, new_patients, command, unwanted):
    new_patients.expression.iloc[:1].to_csv(tmp_path / "one.csv")
    script = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from concord_registry.cli import main
main(sys.argv[1:])
"""
    loaded = run_clean(script, "--store", store, *command, tmp_path / "one.csv").splitlines()[-1]
    assert "typer" in loaded.split()
    assert not set(unwanted.split()) & set(loaded.split())
