"""Schemathesis against the service's own OpenAPI description."""

import subprocess
import sys

import httpx
import pytest

from tests.service.support import SUBJECT, bearer, serving

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"
# Real names take a request past the look-up, to where its body and filters are read.
REAL = f"""
[parameters]
"path.ref" = "sim:1"
"path.other" = "sim:2"
"path.trial" = "T"
"path.subject" = "{SUBJECT}"
"""


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["", REAL], ids=["any names", "real names"])
def test_schemathesis_finds_no_fault(store, tokens, tmp_path, registry, settings):
    (tmp_path / "schemathesis.toml").write_text(settings)
    with serving(store) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/v1/openapi.json"]
        command += ["--header", f"Authorization: Bearer {tokens['all']}", "--checks", CHECKS]
        command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "15", "--seed", "1"]
        command += ["--suppress-health-check", "all", "--request-timeout", "120"]
        described = httpx.get(f"{server.url}/v1/openapi.json", headers=bearer(tokens["all"])).json()
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    # That is every route but the description's own.
    routes = [
        route
        for path, each in described["paths"].items()
        for route in each
        if "openapi" not in path
    ]
    assert len(routes) > 16
    assert f"Tested: {len(routes)}" in ran.stdout, ran.stdout
    registry.audit_verify()
