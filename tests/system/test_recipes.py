"""The pipeline and the queries in docs/kubernetes.md, against the series that each server has."""

import re

import pytest
import yaml

from pipelines import CATALOG
from processes import REPOSITORY
from prometheus import Exporter, Prometheus
from service import StartService
from waiting import becomes
from web import Json

GUIDE = (REPOSITORY / "docs/kubernetes.md").read_text()

TRITON = 'namespace="ml",model="large",version="1"'
NAMED = 'namespace="ml",model_name="large"'
# 90 requests a second succeed and 10 fail. Triton runs batches of 5 that take 30 ms.
COUNTERS = {
    f"nv_inference_request_success{{{TRITON}}}": 90,
    f'nv_inference_request_failure{{{TRITON},reason="REJECTED"}}': 10,
    f"nv_inference_count{{{TRITON}}}": 90,
    f"nv_inference_exec_count{{{TRITON}}}": 18,
    f"nv_inference_compute_input_duration_us{{{TRITON}}}": 90 * 2_000,
    f"nv_inference_compute_infer_duration_us{{{TRITON}}}": 90 * 25_000,
    f"nv_inference_compute_output_duration_us{{{TRITON}}}": 90 * 3_000,
    f"request_predict_seconds_count{{{NAMED}}}": 100,
    f"model_infer_request_success_total{{{TRITON}}}": 90,
    f"model_infer_request_failure_total{{{TRITON}}}": 10,
    f'vllm:request_success_total{{{NAMED},finished_reason="stop"}}': 70,
    f'vllm:request_success_total{{{NAMED},finished_reason="length"}}': 30,
}
GAUGES = {
    f"nv_inference_pending_request_count{{{TRITON}}}": 7,
    f"vllm:num_requests_waiting{{{NAMED}}}": 7,
}
EXPECTED = {
    "Triton": {"rate": 90, "errors": 10, "backlog": 7, "service_ms": 30, "mean_batch": 5},
    "KServe": {"rate": 100},
    "MLServer": {"rate": 90, "errors": 10},
    "vLLM": {"rate": 100, "backlog": 7},
}


def yaml_under(heading: str) -> Json:
    found = re.search(rf"^#+ {heading}\n.*?```yaml\n(.*?)```", GUIDE, re.DOTALL | re.MULTILINE)
    assert found, heading
    # A shorter range saves waiting a minute for it to fill.
    return dict(yaml.safe_load(found[1].replace("[1m]", "[3s]")))


def test_each_recipe_reads_its_servers_series(
    start_service: StartService, exporter: Exporter, prometheus: Prometheus
) -> None:
    exporter.rates.update(COUNTERS)
    exporter.gauges.update(GAUGES)
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    service.post("/v1/apply", CATALOG).ok()

    def readings() -> Json:
        items = service.get("/v1/pipelines/search/queries").json()["items"]
        return {
            each["name"]: each.get("value") for each in items if each["name"] in EXPECTED["Triton"]
        }

    for server, expected in EXPECTED.items():
        [pipeline], recipe = yaml_under("Describe the pipeline")["pipelines"], yaml_under(server)
        pipeline["queries"] = recipe["queries"]
        for stage in recipe.get("stages", []):
            pipeline["stages"][0] |= stage
        service.post("/v1/apply", {"pipelines": [pipeline]}).ok()
        becomes(readings, {name: pytest.approx(value, rel=0.1) for name, value in expected.items()})


def test_the_guides_pipeline_is_accepted_in_both_set_ups(
    start_service: StartService, prometheus: Prometheus
) -> None:
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    [pipeline] = yaml_under("Describe the pipeline")["pipelines"]
    service.post("/v1/apply", {**CATALOG, "pipelines": [pipeline]}).ok()
    assert prometheus.query(pipeline["queries"]["rate"]) == []
    manifests = service.get(f"/v1/pipelines/search/keda?url={service.url}").ok().text
    assert manifests.count("kind: ScaledObject") == 2

    changes = yaml_under("Scale with the operator")
    pipeline["kubernetes"] = changes["kubernetes"]
    pipeline["stages"][0] |= changes["stages"][0]
    service.post("/v1/apply", {"pipelines": [pipeline]}).ok()
    assert service.get("/v1/pipelines/search").json()["kubernetes"]["scaler"] == "operator"
