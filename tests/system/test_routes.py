"""The usual set-up of the guide: the operator, a real Traefik, and mock model servers."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from cluster import Cluster
from gateway import Route, Traefik, install_crds
from guide import yaml_under
from model_servers import SERVICE_MS, Callers, ModelServers
from namespace import Namespace
from operating import Operator
from processes import repeating
from service import TOKENS, StartService
from waiting import becomes, stays, until
from web import Json

PIPELINE = "/v1/pipelines/chat"
SLO_S, USUAL_RPS = 6, 20
CATALOG = {
    "hardware": [{"name": "h100", "cost_per_hour": 1}],
    "models": [{"name": "small", "accuracy": 0.8}, {"name": "large", "accuracy": 0.9}],
    "measurements": [
        {"model": model, "hardware": "h100", "batch": 1, "latency_ms": latency_ms}
        for model, latency_ms in SERVICE_MS.items()
    ],
}


class SetUp:
    def __init__(self, operator: Operator, servers: ModelServers, traefik: Traefik) -> None:
        self.operator, self.servers, self.traefik = operator, servers, traefik
        self.namespace = operator.namespace
        servers.deploy("chat-large", 5)
        servers.deploy("chat-small", 0)
        self.route = Route(self.namespace, yaml_under("The route"))
        becomes(lambda: traefik.post("/v1/completions", {}).status, 200)
        # The guide's pipeline, on what the mock servers are.
        [self.pipeline] = yaml_under("The pipeline")["pipelines"]
        self.pipeline["slo"] = {"latency_ms": 1000 * SLO_S}
        self.pipeline["kubernetes"]["namespace"] = self.namespace.name
        self.pipeline["kubernetes"]["load"]["port"] = servers.port
        [self.stage] = self.pipeline["stages"]
        del self.stage["lengths"]
        for target in self.stage["targets"]:
            target["batch"] = 1

    def start(self, **values: object) -> None:
        self.operator.service.post("/v1/apply", CATALOG | {"pipelines": [self.pipeline]}).ok()
        usual = {"routes": ["chat"], "readsPods": True, "intervalSeconds": 2}
        self.operator.start(self.operator.install(**usual | values))

    def call(self, rate_rps: float) -> Callers:
        callers = Callers(self.servers, f"{self.traefik.url}/v1/completions", rate_rps)
        self.operator.cleanup.callback(callers.finish)
        return callers

    def decision(self) -> Json:
        reply = self.operator.service.get(f"{PIPELINE}/decision")
        return {} if reply.status == 409 else reply.json()

    def ready(self, name: str) -> int:
        return int(self.namespace.deployment(name)["status"].get("readyReplicas", 0))

    def pin(self, **pins: object) -> None:
        override = {"ttl_s": 3600, "stages": [{"name": "answer", **pins}]}
        self.operator.service.put(f"{PIPELINE}/override", override).ok()


@pytest.fixture
def set_up(
    start_service: StartService, cluster: Cluster, cleanup: ExitStack, tmp_path: Path
) -> Iterator[SetUp]:
    install_crds(cluster)
    namespace = Namespace(cluster)
    servers = ModelServers(namespace)
    cleanup.callback(servers.stop)
    cleanup.enter_context(repeating(servers.follow_pods, every_s=0.3))
    traefik = Traefik(namespace, tmp_path)
    cleanup.callback(traefik.process.stop)
    yield SetUp(Operator(start_service(env=TOKENS), namespace, cleanup, tmp_path), servers, traefik)


def with_a_standby(set_up: SetUp) -> Callers:
    callers = set_up.call(USUAL_RPS)
    set_up.start()
    until(lambda: set_up.ready("chat-small"))
    stays(lambda: set_up.route.weights()["chat-small"] < 200, True, set_up.operator.rounds, 4)
    set_up.servers.startup_s = 600
    return callers


@pytest.mark.parametrize("weights_move", [True, False])
def test_a_threefold_burst(set_up: SetUp, weights_move: bool) -> None:
    callers = with_a_standby(set_up)
    becomes(lambda: set_up.route.weights()["chat-small"], 0)
    if not weights_move:
        set_up.route.pause()
    began_at = time.monotonic()
    callers.rate_rps = 3 * USUAL_RPS
    time.sleep(20)
    assert set_up.namespace.replicas("chat-large") >= 12
    if weights_move:
        set_up.servers.startup_s = 0
        becomes(lambda: set_up.route.weights()["chat-small"], 0)
    callers.finish()

    burst = [outcome for outcome in callers.outcomes if outcome[0] >= began_at]
    missed = sum(took_s > SLO_S for _, took_s, _ in burst) / len(burst)
    light = sum(variant == "small" for *_, variant in burst) / len(burst)
    print(f"{len(burst)} requests, {missed:.1%} missed, {light:.1%} on the light variant")
    print(f"the slowest took {max(took_s for _, took_s, _ in burst):.1f} s")
    assert (missed <= 0.01 and 0.1 < light < 0.67) if weights_move else missed > 0.3


def test_with_the_service_away_the_route_stays_but_for_a_pool_that_is_lost(set_up: SetUp) -> None:
    callers = with_a_standby(set_up)
    callers.rate_rps = 3 * USUAL_RPS
    until(lambda: set_up.route.weights()["chat-small"] > 400)
    set_up.operator.service.stop()
    until(lambda: "nothing is decided" in set_up.operator.process.printed())
    weights = set_up.route.weights()
    stays(set_up.route.weights, weights, set_up.operator.rounds)
    assert set_up.traefik.post("/v1/completions", {}).status == 200

    callers.finish()
    set_up.namespace.shell("kubectl -n ml delete pod -l app=chat-small", Path("/"))
    becomes(set_up.route.weights, {"chat-large": 1000, "chat-small": 0})
    set_up.servers.startup_s = 0
    becomes(set_up.route.weights, weights)


def test_under_keda_it_changes_the_weights_and_nothing_else(set_up: SetUp) -> None:
    set_up.pipeline["kubernetes"]["scaler"] = "keda"
    set_up.namespace.shell("kubectl -n ml scale deployment chat-small --replicas=1", Path("/"))
    before = set_up.route.spec()
    set_up.start(setsReplicas=False)
    until(set_up.decision)
    set_up.pin(model="small", replicas=1)
    becomes(set_up.route.weights, {"chat-large": 0, "chat-small": 1000})

    for backend in before["rules"][0]["backendRefs"]:
        backend["weight"] = set_up.route.weights()[backend["name"]]
    assert set_up.route.spec() == before
    assert set_up.namespace.replicas("chat-large") == 5
    assert until(lambda: set_up.namespace.events("chat", "Routed"))
    assert '"WARN"' not in set_up.operator.process.printed()


def test_a_dry_run_says_what_it_would_write(set_up: SetUp) -> None:
    set_up.namespace.shell("kubectl -n ml scale deployment chat-small --replicas=1", Path("/"))
    before = set_up.route.spec()
    set_up.start(dry_run=True)
    until(set_up.decision)
    set_up.pin(model="small", replicas=1)
    until(lambda: "`chat-large` 0, `chat-small` 1000" in set_up.operator.process.printed())
    assert set_up.route.spec() == before


def test_an_in_place_stage_is_switched_by_a_rewrite_and_a_header(set_up: SetUp) -> None:
    del set_up.stage["mix"]
    both = {"name": "chat-large", "service": "chat-large", "hardware": "h100", "batch": 1}
    set_up.stage |= {"switching": "in_place", "targets": [both]}
    set_up.stage["route"] |= {"model_header": "X-Model", "model_path": "/v2/models/{model}"}
    set_up.start()
    until(set_up.decision)
    for model in ("small", "large"):
        set_up.pin(model=model)
        expected = {"variant": "large", "path": f"/v2/models/{model}/infer", "header": model}
        becomes(lambda: set_up.traefik.post("/infer", {}).json(), expected)


def test_the_load_is_read_from_traefik_and_only_in_namespaces_that_were_given(
    set_up: SetUp, cluster: Cluster
) -> None:
    edge = Namespace(cluster)
    pod = {
        "metadata": {"name": "traefik", "labels": {"gateway": "traefik"}},
        "spec": {"containers": [{"name": "traefik", "image": "traefik"}]},
    }
    cluster.post(edge.path("v1", "pods"), pod).ok()
    edge.mark_ready("traefik", "127.0.0.1")
    load = {"kind": "traefik", "selector": {"gateway": "traefik"}, "namespace": edge.name}
    set_up.pipeline["kubernetes"]["load"] = load | {"port": set_up.traefik.metrics_port}
    set_up.call(USUAL_RPS)
    set_up.start()
    until(lambda: "--gateway-namespace" in set_up.operator.process.printed())
    assert set_up.decision().get("rate_rps") is None

    set_up.operator.process.stop()
    set_up.start(gatewayNamespaces=[edge.name], readsPods=False)
    until(lambda: set_up.decision().get("rate_rps") or 0, lambda rate: 17 < rate < 23, s=30)
