"""The whole loop of the KEDA set-up: Prometheus, the service, the real HPA, and pods."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlencode

import pytest
import yaml

from cluster import Cluster
from keda import Keda
from namespace import Namespace
from pipelines import Pipeline, target
from prometheus import Exporter, Prometheus, kube_state
from service import READ_TOKEN, TOKENS, Service, StartService
from waiting import becomes, stays, until
from web import Json


@pytest.fixture(scope="module")
def keda(cluster: Cluster) -> Iterator[Keda]:
    keda = Keda(cluster)
    keda.secrets["trimtab-keda", "token"] = READ_TOKEN
    keda.register()
    yield keda
    keda.unregister()
    keda.stop()


@pytest.fixture
def service(start_service: StartService, prometheus: Prometheus) -> Service:
    return start_service(env={**TOKENS, "TRIMTAB_PROMETHEUS_URL": prometheus.url})


def manifests(pipeline: Pipeline, **options: str) -> list[Json]:
    query = urlencode({"url": pipeline.service.url, **options})
    text = pipeline.service.get(f"{pipeline.path}/keda?{query}").ok().text
    return [each for each in yaml.safe_load_all(text) if each]


@dataclass
class Loop:
    service: Service
    exporter: Exporter
    namespace: Namespace
    keda: Keda

    def start(self, replicas: int, **options: str) -> Pipeline:
        self.namespace.deploy("large", replicas)
        self.exporter.gauges["load_rps"] = 50
        self.exporter.collect = self.kube_state
        pipeline = Pipeline(
            self.service,
            [target("large")],
            queries={"rate": "load_rps", "rate_kind": "offered", "window_s": 2, "interval_s": 1},
            kubernetes={"namespace": self.namespace.name},
        )
        becomes(pipeline.replicas, replicas)
        self.keda.apply(manifests(pipeline, **options))
        return pipeline

    def kube_state(self) -> dict[str, float]:
        deployment = self.namespace.deployment("large")
        replicas, ready = (
            deployment["spec"]["replicas"],
            deployment["status"].get("readyReplicas", 0),
        )
        return kube_state(self.namespace.name, "large", replicas, ready)

    def replicas(self) -> int:
        return self.namespace.replicas("large")

    def holds(self, replicas: int, on_status: int) -> None:
        stays(self.replicas, replicas, lambda: self.keda.statuses.count(on_status))


@pytest.fixture
def loop(service: Service, exporter: Exporter, namespace: Namespace, keda: Keda) -> Iterator[Loop]:
    yield Loop(service, exporter, namespace, keda)
    # An HPA left behind would add to the next test's count of answers.
    namespace.cluster.delete(namespace.path("autoscaling/v2", "horizontalpodautoscalers")).ok()


def test_the_hpa_follows_a_rise_a_step_of_one_and_a_fall(loop: Loop) -> None:
    pipeline = loop.start(3)
    loop.exporter.gauges["load_rps"] = 500
    until(loop.replicas, lambda replicas: replicas > 10 and replicas == pipeline.replicas())

    for replicas in (20, 21, 20, 4):
        pipeline.pin(replicas=replicas)
        # Well before the five minutes for which an HPA puts off a fall by default.
        becomes(loop.replicas, replicas)
        loop.holds(replicas, on_status=200)


def test_the_hpa_holds_on_an_error(loop: Loop) -> None:
    pipeline = loop.start(6)
    loop.holds(6, on_status=200)
    loop.service.delete(pipeline.path).ok()
    loop.holds(6, on_status=404)
    Pipeline(loop.service, [target("large")])
    loop.holds(6, on_status=409)
    loop.service.stop()
    loop.holds(6, on_status=0)


def test_the_default_tolerance_does_not_swallow_a_step_of_one(loop: Loop) -> None:
    pipeline = loop.start(20, tolerance="false")
    pipeline.pin(replicas=21)
    becomes(pipeline.replicas, 21)
    loop.holds(20, on_status=200)
    assert 21 <= until(loop.replicas, lambda replicas: replicas != 20, s=180) <= 23


def test_an_outage_cannot_scale_a_target_to_zero(service: Service) -> None:
    pipeline = Pipeline(service, [target("large"), target("small")], kubernetes={"namespace": "ml"})
    specs = [each["spec"] for each in manifests(pipeline) if each["kind"] == "ScaledObject"]
    assert [spec["scaleTargetRef"]["name"] for spec in specs] == ["large", "small"]
    for spec in specs:
        assert spec["minReplicaCount"] == 0
        assert spec["fallback"]["behavior"] == "currentReplicas"
        # With a fallback of 0, KEDA takes an error for idleness, whatever the behavior.
        assert spec["fallback"]["replicas"] >= 1
