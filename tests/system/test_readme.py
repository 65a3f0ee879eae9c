"""The README's curl examples, run in order as a new user would."""

import re
import subprocess
from pathlib import Path

import yaml

from processes import REPOSITORY
from service import StartService


def test_the_examples_lead_from_a_csv_to_a_plan_a_replay_and_manifests(
    start_service: StartService, tmp_path: Path
) -> None:
    service = start_service("--demo")
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    examples = "".join(block for block in blocks if "curl " in block)
    # Any refusal ends the script, and a form feed ends each answer.
    strict = 'set -e; curl() { command curl -sS --fail-with-body -w "\f" "$@"; }'
    script = f"{strict}\n{examples.replace('localhost:8080', service.url)}"
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count('"feasible":true') == 2
    assert '"baselines":{"hpa"' in done.stdout
    *_, replicas, manifests, _ = done.stdout.split("\f")
    assert yaml.safe_load(replicas)["replicas"] > 1
    names = [manifest["metadata"]["name"] for manifest in yaml.safe_load_all(manifests)]
    assert names == ["rank-l4"]
