"""The pipeline and the queries in docs/kubernetes.md, against the series that each server has."""

import time

import pytest
import yaml

from guide import yaml_under
from pipelines import CATALOG, LATENCIES_MS, Pipeline, target
from processes import REPOSITORY
from prometheus import Exporter, Prometheus
from service import StartService
from waiting import becomes, stays, until
from web import Json

TRITON = 'namespace="ml",model="rank",version="1"'
NAMED = 'namespace="ml",model_name="rank"'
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
}
GAUGES = {
    f"nv_inference_pending_request_count{{{TRITON}}}": 7,
}
EXPECTED = {
    "Triton": {"rate": 90, "errors": 10, "backlog": 7, "service_ms": 30, "mean_batch": 5},
    "KServe": {"rate": 100},
    "MLServer": {"rate": 90, "errors": 10},
}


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
        [pipeline], recipe = (
            yaml_under("Describe the pipeline")["pipelines"],
            yaml_under(server, "3s"),
        )
        pipeline["queries"] = recipe["queries"]
        for stage in recipe.get("stages", []):
            pipeline["stages"][0] |= stage
        service.post("/v1/apply", {"pipelines": [pipeline]}).ok()
        becomes(readings, {name: pytest.approx(value, rel=0.1) for name, value in expected.items()})


ENGINES = {
    "vLLM": "request_success_total num_requests_waiting num_requests_running"
    " request_prompt_tokens request_generation_tokens",
    "SGLang": "num_requests_total num_queue_reqs num_running_reqs"
    " prompt_tokens_histogram generation_tokens_histogram",
}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_language_models_recipe_sees_the_arrivals_of_an_overload(
    engine: str, start_service: StartService, exporter: Exporter, prometheus: Prometheus
) -> None:
    def series(name: str, more: str = "") -> str:
        return f'{engine.lower()}:{name}{{namespace="ml",model_name="chat"{more}}}'

    # 30 requests come each second, 20 are served, and the queue grows by the rest.
    done, waiting, running, prompts, outputs = ENGINES[engine].split()
    exporter.rates = {series(done): 20, series(waiting): 10, series(running): 0}
    for name, mean in ((prompts, 900), (outputs, 150)):
        exporter.rates |= {series(f"{name}_count"): 20, series(f"{name}_sum"): 20 * mean}
    within = {
        "time_to_first_token_seconds": {"1.0": 10, "2.5": 19, "+Inf": 20},
        "request_time_per_output_token_seconds": {"0.025": 19, "+Inf": 20},
    }
    for name, buckets in within.items():
        exporter.rates |= {series(f"{name}_bucket", f',le="{le}"'): n for le, n in buckets.items()}

    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    manifest = yaml.safe_load((REPOSITORY / "examples/retrieval.yaml").read_text())
    recipe, answer = yaml_under(engine, "3s"), manifest["pipelines"][0]["stages"][-1]
    recipe["queries"] |= {"interval_s": 1, "window_s": 3}
    manifest["pipelines"] = [{**recipe, "name": "chat", "stages": [answer | recipe["stages"][0]]}]
    service.post("/v1/apply", manifest).ok()

    expected = {"rate": 30, "ttft_ms": 2500, "tpot_ms": 25}
    expected |= {"prompt_tokens": 900, "output_tokens": 150}

    def readings() -> Json:
        items = service.get("/v1/pipelines/chat/queries").json()["items"]
        return {each["name"]: each.get("value") for each in items if each["name"] in expected}

    becomes(readings, {name: pytest.approx(value, rel=0.1) for name, value in expected.items()})
    # The gauge exists only from the first decision on.
    becomes(lambda: service.get("/v1/pipelines/chat/decision").status, 200)
    becomes(lambda: service.metric('trimtab_health{pipeline="chat",state="missed"}'), 1)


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


@pytest.mark.parametrize("slowdown", [1, 3])
def test_the_triton_recipe_finds_drift_only_where_there_is_some(
    slowdown: int, start_service: StartService, exporter: Exporter, prometheus: Prometheus
) -> None:
    # Batches a second, by size. Each request is charged the time of its batch.
    mix = {1: 60, 8: 10}
    requests = sum(size * count for size, count in mix.items())
    charged_ms = sum(size * count * LATENCIES_MS["large"][size] for size, count in mix.items())
    rates = {
        "request_success": requests,
        "count": requests,
        "exec_count": sum(mix.values()),
        "compute_input_duration_us": 0,
        "compute_infer_duration_us": 1000 * slowdown * charged_ms,
        "compute_output_duration_us": 0,
    }
    exporter.rates = {f"nv_inference_{name}{{{TRITON}}}": rate for name, rate in rates.items()}
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    recipe = yaml_under("Triton", "3s")
    stage = recipe["stages"][0]
    # Pipelines that were written without it are right too.
    del stage["queries"]["service_weighting"]
    queries = {**recipe["queries"], "interval_s": 1, "window_s": 3}
    pipeline = Pipeline(service, [target("large", batch=8)], stage=stage, queries=queries)
    until(pipeline.replicas)

    def has_drift() -> bool:
        return any(reason["code"] == "drift" for reason in pipeline.decision()["reasons"])

    if slowdown > 1:
        until(has_drift)
    else:
        # Long enough for the mean over requests, taken as one over batches, to show as drift.
        stays(has_drift, False, time.monotonic, more=20)
