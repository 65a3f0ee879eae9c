"""The curl examples of the README and of a guide, run in order as a new user would."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from processes import REPOSITORY
from service import Service, StartService


def run_examples(page: str, service: Service, folder: Path) -> str:
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
    examples = "".join(block for block in blocks if "curl " in block)
    # Any refusal ends the script, and a form feed ends each answer.
    strict = 'set -e; curl() { command curl -sS --fail-with-body -w "\f" "$@"; }'
    script = f"{strict}\n{examples.replace('localhost:8080', service.url)}"
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_guide_leads_from_a_vllm_file_to_a_plan(start_service: StartService) -> None:
    output = run_examples("docs/language-models.md", start_service(), REPOSITORY)
    upload, _, profile, _, plan, predicted, explained, split = map(
        json.loads, output.split("\f")[:-1]
    )

    assert upload["benchmarks"] == 7
    assert profile["engine"]["runs"][-1]["regime"] == "overloaded"
    assert plan["feasible"]
    assert plan["ttft_ms"] <= 400
    assert predicted["items"][0]["tpot_mean_ms"] > 0
    assert "disaggregation" in [reason["code"] for reason in explained["reasons"]]
    assert [pool["role"] for pool in split["stages"][0]["pools"]] == ["prefill", "decode"]


def test_the_examples_lead_from_a_csv_to_a_plan_a_replay_and_manifests(
    start_service: StartService, tmp_path: Path
) -> None:
    output = run_examples("README.md", start_service("--demo"), tmp_path)

    assert output.count('"feasible":true') == 3
    assert '"baselines":{"hpa"' in output
    *_, replicas, manifests, _ = output.split("\f")
    assert yaml.safe_load(replicas)["replicas"] > 1
    names = [manifest["metadata"]["name"] for manifest in yaml.safe_load_all(manifests)]
    assert names == ["rank-l4"]


def test_the_guide_to_budgets_leads_to_a_joint_plan_grants_and_a_replay(
    start_service: StartService, tmp_path: Path
) -> None:
    service = start_service("--demo")
    run_examples("README.md", service, tmp_path)
    output = run_examples("docs/budgets.md", service, tmp_path)
    *_, plan, _, _, grants, replay = map(json.loads, output.split("\f")[:-1])

    assert (plan["gpus"], plan["wanted_gpus"]) == ({"l4": 10}, {"l4": 12})
    shop, feed = plan["pipelines"]
    assert shop["gave_up"] is None
    assert feed["gave_up"]["to"] == [{"pipeline": "shop", "for": "slo"}]
    assert grants["used"]["gpus.l4"] <= 10
    assert replay["most_used"]["gpus.l4"] <= 10
    assert replay["fixed_split"]["pipelines"][0]["name"] == "shop"
