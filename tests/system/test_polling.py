"""Decisions driven by a real Prometheus."""

import math
import time
from contextlib import ExitStack
from urllib.parse import unquote_plus

import pytest

from pipelines import Pipeline, target
from prometheus import Exporter, Prometheus, kube_state
from service import Service, StartService
from waiting import becomes, stays, until
from web import Json, Relay

FAILURES = "trimtab_query_failures_total"


def queries(rate: str = "load_rps") -> Json:
    return {"rate": rate, "rate_kind": "offered", "window_s": 2, "interval_s": 1}


def polls(relay: Relay) -> int:
    """How often the present rate was asked for."""
    instant = (each for each in relay.requests if "query_range" not in each.path)
    return sum("load_rps" in unquote_plus(each.path + each.body) for each in instant)


def wait_until_stale(pipeline: Pipeline, last_rps: float) -> None:
    def is_stale(decision: Json) -> bool:
        # A fall waits for minutes, so a zero taken for a reading would show only in the rate.
        assert decision["rate_rps"] in (None, last_rps)
        return bool(decision["stale"])

    until(pipeline.decision, is_stale)


@pytest.fixture
def relay(prometheus: Prometheus, cleanup: ExitStack) -> Relay:
    relay = Relay(prometheus.url)
    cleanup.callback(relay.stop)
    return relay


@pytest.fixture
def service(start_service: StartService, relay: Relay) -> Service:
    return start_service(env={"TRIMTAB_PROMETHEUS_URL": relay.url})


def test_a_counter_drives_the_decision(service: Service, exporter: Exporter) -> None:
    exporter.rates["requests_total"] = 100
    pipeline = Pipeline(
        service, [target("large")], queries=queries("sum(rate(requests_total[3s]))")
    )
    # A replica carries at most 50 requests a second.
    until(pipeline.replicas, lambda replicas: replicas and 2 < replicas < 10)

    exporter.rates["requests_total"] = 1000
    until(pipeline.replicas, lambda replicas: replicas and replicas > 20)
    decision = until(pipeline.decision, lambda each: 900 < each["rate_rps"] < 1100)
    assert not decision["stale"]
    assert service.metric('trimtab_load_stale{pipeline="search"}') == 0


def test_a_reply_that_is_not_one_number_holds_the_size(
    service: Service, exporter: Exporter
) -> None:
    # Each fault has a pipeline of its own, so that they all go stale in the same wait.
    faults: dict[str, dict[str, float]] = {
        "empty": {},
        "nan": {'load_rps{case="nan"}': math.nan},
        "infinite": {'load_rps{case="infinite"}': math.inf},
        "negative": {'load_rps{case="negative"}': -1},
        "several": {'load_rps{case="several",pod="a"}': 0, 'load_rps{case="several",pod="b"}': 0},
        "invalid": {'load_rps{case="invalid"}': 400},
    }
    healthy = {f'load_rps{{case="{case}"}}': 400.0 for case in faults}
    exporter.gauges = healthy
    pipelines = [
        Pipeline(service, [target("large")], case, queries=queries(f'load_rps{{case="{case}"}}'))
        for case in faults
    ]

    def sizes() -> list[int | None]:
        return [pipeline.replicas() for pipeline in pipelines]

    before = until(sizes, all)
    exporter.gauges = {
        series: value for fault in faults.values() for series, value in fault.items()
    }
    Pipeline(service, [target("large")], "invalid", queries=queries("sum(load_rps"))

    for pipeline in pipelines:
        wait_until_stale(pipeline, 400)
        [rate] = pipeline.service.get(f"{pipeline.path}/queries").json()["items"]
        assert rate["problem"] and rate.get("value") is None
    assert sizes() == before
    assert all(service.metric(f'trimtab_load_stale{{pipeline="{case}"}}') for case in faults)
    assert service.metric(FAILURES) > 0

    exporter.gauges = healthy
    until(pipelines[0].decision, lambda decision: not decision["stale"])


def test_a_dead_exporter_and_then_a_dead_prometheus_hold_the_size(
    start_service: StartService, exporter: Exporter, prometheus: Prometheus
) -> None:
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    exporter.gauges["load_rps"] = 400
    pipeline = Pipeline(service, [target("large")], queries=queries("sum(load_rps)"))
    before = until(pipeline.replicas)

    for source in (exporter, prometheus):
        source.stop()
        stays(pipeline.replicas, before, lambda: service.metric(FAILURES))
        assert pipeline.decision()["rate_rps"] == 400
    wait_until_stale(pipeline, 400)
    assert pipeline.replicas() == before


def test_with_no_data_ever_there_is_no_advice(service: Service, relay: Relay) -> None:
    pipeline = Pipeline(service, [target("large")], queries=queries())
    stays(pipeline.replicas, None, lambda: polls(relay))
    assert service.metric('trimtab_load_stale{pipeline="search"}') == 1


def test_a_real_zero_is_a_reading(service: Service, exporter: Exporter) -> None:
    exporter.gauges["load_rps"] = 0
    pipeline = Pipeline(service, [target("large")], queries=queries())
    decision = until(pipeline.decision)
    assert (decision["rate_rps"], decision["stale"], pipeline.replicas()) == (0, False, 1)


def test_two_instances_poll_once_an_interval(
    start_service: StartService, exporter: Exporter, relay: Relay
) -> None:
    first, second = (start_service(env={"TRIMTAB_PROMETHEUS_URL": relay.url}) for _ in range(2))
    exporter.gauges["load_rps"] = 100
    started = time.monotonic()
    pipeline = Pipeline(first, [target("large")], queries=queries())
    count = until(lambda: polls(relay), lambda count: count >= 8)
    # A slow machine only lowers the count. The first and the last interval may be partial.
    assert count <= time.monotonic() - started + 2

    first.stop()
    pipeline.service = second
    exporter.gauges["load_rps"] = 1000
    until(pipeline.replicas, lambda replicas: replicas and replicas > 20)


def test_an_old_variant_drains_only_once_the_new_one_is_ready(
    service: Service, exporter: Exporter, relay: Relay
) -> None:
    def show(large: tuple[int, int], small: tuple[int, int] | None) -> None:
        pods = kube_state("ml", "large", *large) | (
            kube_state("ml", "small", *small) if small else {}
        )
        exporter.gauges = {"load_rps": 100, **pods}

    def sizes() -> tuple[int | None, int | None]:
        return pipeline.replicas("large"), pipeline.replicas("small")

    show(large=(4, 4), small=(0, 0))
    pipeline = Pipeline(
        service,
        [target("large"), target("small")],
        stage={"startup_s": 1},
        queries=queries(),
        kubernetes={"namespace": "ml"},
    )
    becomes(sizes, (4, 0))

    pipeline.pin(model="small", replicas=3)
    # The start-up time passes in each of these: not started, partly ready, and not reported.
    for small in [(0, 0), (3, 2), None]:
        show(large=(4, 4), small=small)
        stays(sizes, (4, 3), lambda: polls(relay), more=4)
    assert service.metric('trimtab_advice_not_applied{pipeline="search"}') == 1

    show(large=(4, 4), small=(3, 3))
    becomes(sizes, (0, 3))
    show(large=(0, 0), small=(3, 3))
    becomes(lambda: service.metric('trimtab_advice_not_applied{pipeline="search"}'), 0)
