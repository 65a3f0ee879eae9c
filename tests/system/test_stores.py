"""Series as real stores have them: failing scrapes, slow scrapes, and several clusters."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pytest

from guide import yaml_under
from pipelines import Pipeline, target
from processes import output
from prometheus import Exporter, Prometheus, kube_state
from service import Service, StartService
from waiting import becomes, stays, until
from web import Json, Relay, Reply, Request

FAILURES = "trimtab_query_failures_total"
POLLED = {"rate_kind": "offered", "window_s": 2, "interval_s": 1}


@pytest.fixture
def service(start_service: StartService, prometheus: Prometheus) -> Service:
    return start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})


def outcome(pipeline: Pipeline, name: str) -> Json:
    items = pipeline.service.get(f"{pipeline.path}/queries").json()["items"]
    [found] = [each for each in items if each["name"] == name]
    return dict(found)


def test_a_rate_that_fades_as_scrapes_fail_is_not_believed(
    service: Service, exporter: Exporter, prometheus: Prometheus
) -> None:
    exporter.rates["requests_total"] = 1000
    rate = "sum(rate(requests_total[12s]))"

    def reading() -> float:
        return sum(float(each["value"][1]) for each in prometheus.query(rate))

    until(lambda: reading() > 990)
    pipeline = Pipeline(service, [target("large")], queries={**POLLED, "rate": rate})
    before = until(pipeline.replicas)

    def checked_reading() -> float:
        assert (pipeline.decision()["rate_rps"] or 1000) > 850
        return reading()

    exporter.is_failing = True
    until(checked_reading, lambda rps: rps < 500)
    assert "samples are missing" in outcome(pipeline, "rate")["problem"]
    until(checked_reading, lambda rps: rps == 0)
    exporter.is_failing = False
    until(checked_reading, lambda rps: rps > 990)
    until(lambda: outcome(pipeline, "rate"), lambda now: not now.get("problem"))
    assert pipeline.replicas() == pytest.approx(before, abs=1)


def history(pods: dict[str, Callable[[int], float | None]]) -> str:
    """An hour of scrapes a minute apart. A pod gives its counter at each, or None if that fails."""
    start = int(time.time()) - 20 - 60 * 60
    counters, ups = [], []
    for pod, counter_at in pods.items():
        labels = f'job="gateway",instance="{pod}"'
        for minute in range(61):
            at, value = start + 60 * minute, counter_at(minute)
            if value is not None:
                counters.append(f'gateway_requests_total{{{labels},route="search"}} {value} {at}')
            if value is not None or any(counter_at(m) is not None for m in range(minute)):
                ups.append(f"up{{{labels}}} {int(value is not None)} {at}")
    return "\n".join([*counters, *ups, "# EOF\n"])


def steady(minute: int) -> float:
    return 100 * 60 * minute


SECOND_PODS: dict[str, tuple[Callable[[int], float | None], float | None]] = {
    "steady": (steady, 200),
    "restarted": (lambda minute: steady(minute % 45), 200),
    "new": (lambda minute: steady(minute - 57) if minute >= 57 else None, 200),
    "failed long ago": (lambda minute: None if 30 < minute < 35 else steady(minute), 200),
    "failing now": (lambda minute: steady(minute) if minute < 60 else None, None),
    "failing for long": (lambda minute: steady(minute) if minute < 40 else None, None),
    "just back": (lambda minute: None if 55 < minute < 60 else steady(minute), None),
}


@pytest.mark.parametrize("case", SECOND_PODS)
def test_the_guides_query_at_the_default_scrape_interval(
    case: str, start_service: StartService, cleanup: ExitStack, tmp_path: Path
) -> None:
    second_pod, expected_rps = SECOND_PODS[case]
    (tmp_path / "history").write_text(history({"a": steady, "b": second_pod}))
    backfill = "promtool tsdb create-blocks-from openmetrics".split()
    output(*backfill, tmp_path / "history", tmp_path / "tsdb")
    prometheus = Prometheus(tmp_path, [])
    cleanup.callback(prometheus.stop)
    prometheus.wait_until_ready()
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})

    queries = yaml_under("Describe the pipeline")["pipelines"][0]["queries"]
    own = queries["rate"]
    by_matcher = own.replace("gateway_requests_total{", '{__name__="gateway_requests_total",')
    for query in (own, f"scalar({own})", by_matcher, own.replace("{", '{cluster="",')):
        pipeline = Pipeline(service, [target("large")], queries={**queries, "rate": query})
        rate = outcome(pipeline, "rate")
        assert rate.get("value") == (expected_rps and pytest.approx(expected_rps, rel=0.01))
        assert ("samples are missing" in str(rate["problem"])) == (expected_rps is None)


def labelled(samples: dict[str, float], labels: str) -> dict[str, float]:
    return {series.replace("{", f"{{{labels},"): value for series, value in samples.items()}


def test_another_clusters_ready_pods_drain_nothing(service: Service, exporter: Exporter) -> None:
    def show(ready_here: int) -> None:
        here = kube_state("ml", "large", 4, 4) | kube_state("ml", "small", 3, ready_here)
        there = kube_state("ml", "large", 0, 0) | kube_state("ml", "small", 9, 9)
        loads = {'load_rps{cluster="eu-1"}': 100.0, 'load_rps{cluster="us-1"}': 900}
        exporter.gauges = (
            loads | labelled(here, 'cluster="eu-1"') | labelled(there, 'cluster="us-1"')
        )

    def put(rate: str, kubernetes: Json) -> Pipeline:
        targets, queries = [target("large"), target("small")], {**POLLED, "rate": rate}
        return Pipeline(service, targets, queries=queries, kubernetes=kubernetes)

    show(ready_here=0)
    pipeline = put("sum(load_rps)", {"namespace": "ml"})
    for name in ("rate", "pods"):
        until(lambda: "several clusters" in outcome(pipeline, name).get("problem", ""), s=10)  # noqa: B023
    assert pipeline.replicas() is None

    put('sum(load_rps{cluster="eu-1"})', yaml_under("A shared store")["kubernetes"])
    assert (outcome(pipeline, "rate")["value"], outcome(pipeline, "pods")["value"]) == (100, 4)
    until(pipeline.replicas)
    pipeline.pin(model="small", replicas=3)
    stays(pipeline.replicas, 4, time.monotonic)
    show(ready_here=3)
    becomes(pipeline.replicas, 0)


@pytest.mark.parametrize("label", ["exported_namespace", "k8s_namespace"])
def test_pods_are_found_where_the_namespace_has_another_label(
    label: str, service: Service, exporter: Exporter
) -> None:
    exporter.gauges = labelled(kube_state("monitoring", "large", 4, 4), f'{label}="ml"')
    own = {"namespace_label": label} if label != "exported_namespace" else {}
    pipeline = Pipeline(service, [target("large")], kubernetes={"namespace": "ml", **own})
    becomes(lambda: outcome(pipeline, "pods").get("value"), 4, s=10)


def test_a_partial_reply_is_no_data(
    start_service: StartService, exporter: Exporter, prometheus: Prometheus, cleanup: ExitStack
) -> None:
    class Partial(Relay):
        def forward(self, request: Request) -> Reply:
            return Reply(200, json.dumps({**super().forward(request).json(), "isPartial": True}))

    exporter.gauges["load_rps"] = 100
    until(lambda: prometheus.query("load_rps"))
    store = Partial(prometheus.url)
    cleanup.callback(store.stop)
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": store.url})
    pipeline = Pipeline(service, [target("large")], queries={**POLLED, "rate": "load_rps"})
    assert "partial" in outcome(pipeline, "rate").get("problem", "")
    stays(pipeline.replicas, None, lambda: service.metric(FAILURES))
