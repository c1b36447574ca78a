"""Where results go, and what happens when they cannot."""

import errno
import io
import json
import os
import re
import shutil
from contextlib import redirect_stdout

import pytest

from concord_registry.readers.tables import read_table
from concord_registry.store.keys import create_key
from tests.support import read_results, start


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("kept.csv")])
def test_a_pipe_or_a_link_is_not_replaced_by_the_output(concord, tmp_path, make):
    (tmp_path / "kept.csv").write_text("kept")
    make(output := tmp_path / "output")
    before = output.lstat().st_ino
    ran = concord("audit", "log", "-o", output)
    assert (ran.code, output.lstat().st_ino) == (2, before)
    assert "a link, a pipe or a device" in ran.err


def test_a_full_disk_behind_stdout_is_refused_plainly(concord):
    class Full(io.StringIO):
        def flush(self):
            raise OSError(errno.ENOSPC, "No space left")

    with redirect_stdout(Full()):
        ran = concord("list")
    assert ran.code == 2
    assert "cannot be written: No space left" in ran.err


def test_results_are_utf_8_whatever_the_locale(store, tmp_path, new_patients):
    new_patients.expression.iloc[:2].set_axis(["Zoë", "患者"]).to_csv(tmp_path / "run.csv")
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = start(
        "--store", store, "score", "sim", tmp_path / "run.csv", env=env, encoding="utf-8"
    )
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert read_results(out)["sample"].tolist() == ["Zoë", "患者"]


def test_a_closed_stdout_is_refused_before_any_work(store):
    process = start("--store", store, "list", preexec_fn=lambda: os.close(1))
    _, err = process.communicate()
    assert process.returncode == 2, err
    assert "Standard output is closed" in err


@pytest.mark.parametrize(
    "command", [("audit", "log"), ("audit", "checkpoint"), ("export", "sim:1")], ids=" ".join
)
def test_no_output_replaces_a_key_or_another_store(concord, template, tmp_path, command):
    create_key(tmp_path / "key")
    other = shutil.copytree(template, tmp_path / "other")
    files = [tmp_path / "key", tmp_path / "key.pub", other / "records.db", other / "mlflow.db"]
    files += [next(other.rglob("signature.json")), shutil.copy(files[2], tmp_path / "copy")]
    for file in files:
        before = file.read_bytes()
        ran = concord(*command, "-o", file)
        assert ran.code == 2, ran.err
        assert "which no output replaces" in ran.err
        assert file.read_bytes() == before
    assert concord(*command, "-o", other / "records.db-wal").code == 2


@pytest.mark.sqlite
def test_only_a_ledger_that_extends_a_checkpoint_replaces_it(concord, template, tmp_path):
    file = tmp_path / "checkpoint.json"
    assert concord("audit", "checkpoint", "-o", file).code == 0
    first = file.read_bytes()
    assert concord("retire", "sim:1", "--reason", "done").code == 0
    assert concord("audit", "checkpoint", "-o", file).code == 0
    evidence = file.read_bytes()
    assert evidence != first
    rolled_back = ("--store", shutil.copytree(template, tmp_path / "rolled-back"))
    assert concord(*rolled_back, "audit", "checkpoint", "-o", file).code == 3
    assert concord(*rolled_back, "retire", "sim:1", "--reason", "rewritten").code == 0
    assert concord(*rolled_back, "audit", "checkpoint", "-o", file).code == 3
    assert concord("audit", "log", "-o", file).code == 2
    assert file.read_bytes() == evidence


def test_outputs_are_private_or_keep_their_mode(concord, new_patients, tmp_path):
    new_patients.expression.iloc[:1].to_csv(tmp_path / "run.csv")
    output, pages = tmp_path / "out.csv", tmp_path / "pages"
    command = ("score", "sim", tmp_path / "run.csv", "-o", output)
    assert concord(*command, "--pages", pages).code == 0
    modes = [path.stat().st_mode & 0o777 for path in (output, pages, *pages.iterdir())]
    assert modes == [0o600, 0o700, 0o600]
    output.chmod(0o640)
    assert concord(*command).code == 0
    assert output.stat().st_mode & 0o777 == 0o640


def test_an_output_holds_what_its_name_says(concord, tmp_path):
    ran = concord("audit", "log", "-o", tmp_path / "out.xlsx")
    assert (ran.code, list(tmp_path.glob("*.xlsx"))) == (2, [])
    assert "End the name with .csv" in ran.err
    for name in ("out.json", "out.tsv"):
        assert concord("audit", "log", "-o", tmp_path / name).code == 0
    assert json.loads((tmp_path / "out.json").read_text())[0]["seq"] == 1
    assert (tmp_path / "out.tsv").read_text().startswith("seq\t")


def test_no_part_of_an_id_becomes_a_formula(concord, registry, new_patients, tmp_path):
    ids = ["a;=1+1", "b; @SUM(A1);", 'c;"=1', "d\t+1", "=e;-1", "g;h"]
    patients = new_patients.expression.iloc[: len(ids)].set_axis(ids).rename_axis("sample")
    patients.to_parquet(tmp_path / "run.parquet")
    out = concord("score", "sim", tmp_path / "run.parquet").out
    assert not re.findall(r'[,;\t\n][ "]*[=+@-][^\d.]|[;\t][=+-]', out)
    (tmp_path / "out.csv").write_text(out)
    assert read_table(tmp_path / "out.csv")["sample"].tolist() == ids


def test_mlflow_serves_csv_exactly_and_answers_in_json(store, registry, new_patients, load_model):
    from mlflow.pyfunc.scoring_server import invocations

    patients = new_patients.expression.iloc[:40] * (1 + 1e-9)
    patients = patients.set_axis([f"{n:03}" for n in range(40)]).rename_axis("sample")
    patients.iloc[0] *= 50
    reply = invocations(patients.to_csv(), "text/csv", load_model(store, "sim/1"), None)
    rows = json.loads(reply.response, parse_constant=pytest.fail)["predictions"]
    assert [row["sample"] for row in rows] == list(patients.index)
    scores = registry.score("sim:1", patients)["score"].tolist()
    assert [row["score"] for row in rows] == [None, *scores[1:]]


def test_another_mlflow_model_is_served_as_before(store, registry, new_patients, load_model):
    from mlflow.pyfunc.scoring_server import invocations

    patients = new_patients.expression.iloc[:3].round(3).rename_axis("sample")
    inner, seen = load_model(store, "sim/1"), []

    class Wrapper:
        def predict(self, frame, params=None):
            seen.append(dict(frame.attrs))
            return inner.predict(frame.iloc[1:])

    reply = invocations(patients.to_csv(), "text/csv", Wrapper(), None)
    assert seen == [{}]
    rows = json.loads(reply.response)["predictions"]
    assert [row["sample"] for row in rows] == list(patients.index[1:])
