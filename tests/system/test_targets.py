"""Targets other than Deployments."""

import yaml

from gateway import CRDS, open_crd
from namespace import Namespace
from operating import Operator
from pipelines import Pipeline
from service import Service
from waiting import becomes, until
from web import Json

LWS_GROUP = "leaderworkerset.x-k8s.io"
SCALE = {
    "specReplicasPath": ".spec.replicas",
    "statusReplicasPath": ".status.replicas",
    "labelSelectorPath": ".status.selector",
}
TEMPLATE = {
    "metadata": {"labels": {"app": "large"}},
    "spec": {"containers": [{"name": "server", "image": "model"}]},
}


def target(**fields: str) -> Json:
    return {"name": "large", "variants": ["large"], "hardware": "l4", "batch": 1, **fields}


def capacity_rps(pipeline: Pipeline) -> float:
    return float(pipeline.decision().get("health", {}).get("ready_capacity_rps") or 0)


def test_the_operator_scales_a_stateful_set(operator: Operator, namespace: Namespace) -> None:
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "large"}}, "template": TEMPLATE}
    path = namespace.path("apps/v1", "statefulsets")
    namespace.cluster.post(path, {"metadata": {"name": "large"}, "spec": spec}).ok()
    pipeline = operator.pipeline(target(kind="StatefulSet"))
    operator.start(operator.install(otherKinds=["statefulsets.apps"]))
    becomes(pipeline.replicas, 2)
    two_rps = until(lambda: capacity_rps(pipeline), lambda rate: rate > 50)

    pipeline.pin(replicas=4)
    becomes(lambda: len(namespace.pods()), 4)
    until(lambda: capacity_rps(pipeline) > 1.9 * two_rps)
    assert until(lambda: namespace.events("large", "Scaled"))


def test_the_operator_scales_a_leader_worker_set(operator: Operator, namespace: Namespace) -> None:
    cluster, published = namespace.cluster, CRDS / f"{LWS_GROUP}_leaderworkersets.yaml"
    if published.exists():
        cluster.kubectl("apply", "--server-side", f"--filename={published}")
    else:
        subresources = {"status": {}, "scale": SCALE}
        cluster.apply(open_crd(LWS_GROUP, "LeaderWorkerSet", "leaderworkersets", subresources))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    path = namespace.path(f"{LWS_GROUP}/v1", "leaderworkersets")
    spec = {"replicas": 2, "leaderWorkerTemplate": {"size": 4, "workerTemplate": TEMPLATE}}
    kind = {"apiVersion": f"{LWS_GROUP}/v1", "kind": "LeaderWorkerSet"}
    cluster.post(path, kind | {"metadata": {"name": "large"}, "spec": spec}).ok()
    cluster.patch(f"{path}/large/status", {"status": {"replicas": 2, "readyReplicas": 1}}).ok()

    pipeline = operator.pipeline(target(kind="LeaderWorkerSet"))
    operator.start(operator.install(otherKinds=[f"leaderworkersets.{LWS_GROUP}"]))
    until(lambda: 0 < capacity_rps(pipeline) < 50)
    pipeline.pin(replicas=3)
    becomes(lambda: cluster.get(f"{path}/large").json()["spec"]["replicas"], 3)


def test_the_pods_of_any_other_kind_are_found_by_its_scale(
    operator: Operator, namespace: Namespace
) -> None:
    cluster = namespace.cluster
    cluster.apply(open_crd("example.com", "Fleet", "fleetunits", {"scale": SCALE}))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    namespace.deploy("workers", 2)
    path = namespace.path("example.com/v1", "fleetunits")
    fleet = {"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "large"}}
    status = {"replicas": 2, "selector": "app=workers"}
    cluster.post(path, fleet | {"spec": {"replicas": 2}, "status": status}).ok()
    pipeline = operator.pipeline(target(kind="Fleet", api_version="example.com/v1"))

    # A target that cannot be read must not pass for one with no pods.
    operator.start()
    until(lambda: "cannot read the Fleet `large`" in operator.process.printed())
    assert pipeline.replicas() is None

    operator.install(otherKinds=["fleetunits.example.com"], readsPods=True)
    until(lambda: capacity_rps(pipeline) > 50)
    pipeline.pin(replicas=5)
    becomes(lambda: cluster.get(f"{path}/large").json()["spec"]["replicas"], 5)


def test_keda_is_told_the_kind_and_kserve_gets_a_patch(service: Service) -> None:
    small = target(name="small", kind="LLMInferenceService") | {"variants": ["small"]}
    targets = [target(kind="LeaderWorkerSet"), small]
    pipeline = Pipeline(service, targets, kubernetes={"namespace": "ml"})
    path = f"{pipeline.path}/keda?url=http://trimtab:8080"
    text = service.get(path).ok().text
    [scaled] = yaml.safe_load_all(text)
    expected = {"apiVersion": f"{LWS_GROUP}/v1", "kind": "LeaderWorkerSet", "name": "large"}
    assert scaled["spec"]["scaleTargetRef"] == expected
    assert "&target=small" in text

    scaling = yaml.safe_load(service.get(f"{path}&target=small").ok().text)["spec"]["scaling"]
    [trigger] = scaling["keda"]["triggers"]
    assert scaling["minReplicas"] == 1
    assert trigger["metadata"]["url"].endswith("/stages/rank/replicas?deployment=small")
    assert service.get(f"{path}&target=large").status == 422
