"""Requests that schemathesis makes up from the spec. SCHEMA_SEED and SCHEMA_EXAMPLES vary them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from processes import INHERITED
from service import TOKENS, WRITE_TOKEN, StartService

HERE = Path(__file__).resolve().parent
# These can remove the demo's data, so they get a service of their own.
DESTRUCTIVE = r"^(PUT|DELETE) /v1/\w+(/\{name\})?$|^POST /v1/(apply|import|uploads/.*)$"


@pytest.mark.parametrize("choice", ["exclude", "include"], ids=["harmless", "destructive"])
def test_no_request_causes_a_server_error_or_an_answer_outside_the_spec(
    choice: str, start_service: StartService, tmp_path: Path
) -> None:
    service = start_service("--demo", env=TOKENS)
    service.post("/v1/pipelines/demo/observations", {"rate_rps": 600}).ok()
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "--no-color"),
        *("--config-file", str(HERE / "schemathesis.toml")),
        *("run", f"{service.url}/openapi.json", f"--{choice}-name-regex", DESTRUCTIVE),
        *("--header", f"Authorization: Bearer {WRITE_TOKEN}"),
        *("--seed", os.environ.get("SCHEMA_SEED", "1")),
        *("--max-examples", os.environ.get("SCHEMA_EXAMPLES", "25")),
    ]
    env = {**INHERITED, "SCHEMATHESIS_HOOKS": str(HERE / "schema_hooks.py")}
    done = subprocess.run(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, timeout=1800)

    assert done.returncode == 0, done.stderr.decode()
    assert b"Traceback" not in done.stderr, "a worker that dies skips operations, yet exits with 0"
    assert service.metric('trimtab_http_requests_total{status="200"}') > 20
    assert "panicked" not in service.process.printed()
