"""Where results go, and what happens when they cannot."""

import errno
import gc
import io
import os
from contextlib import redirect_stdout

import pytest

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


def test_garbage_is_collected_after_a_command(concord):
    assert concord("list").code == 0
    assert gc.isenabled()


def test_results_are_utf_8_whatever_the_locale(store, tmp_path, new_patients):
    new_patients.expression.iloc[:2].set_axis(["Zoë", "患者"]).to_csv(tmp_path / "run.csv")
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = start(
        "--store", store, "score", "sim", tmp_path / "run.csv", env=env, encoding="utf-8"
    )
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert read_results(out)["sample"].tolist() == ["Zoë", "患者"]
