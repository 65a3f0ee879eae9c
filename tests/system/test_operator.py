"""`trimtab operate` on a real API server, with the chart's own arguments and rights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from kubelet import Kubelet
from namespace import Namespace, is_ready
from operating import Operator
from pipelines import LATENCIES_MS, Pipeline, target
from processes import repeating
from service import TOKENS, StartService
from waiting import becomes, stays, until
from web import Client, Json


def batch_of(pod: Json) -> int:
    server = pod["spec"]["containers"][-1]
    words = " ".join(server.get("args", [])).replace("=", " ").split()
    if "--batch" in words:
        return int(words[words.index("--batch") + 1])
    return next(
        (int(each["value"]) for each in server.get("env", []) if each["name"] == "BATCH"), 1
    )


def serving(namespace: Namespace) -> list[tuple[str, int]]:
    """The variant and batch size of each ready pod, from one consistent list."""
    pods = filter(is_ready, namespace.pods())
    return [(pod["metadata"]["labels"]["app"], batch_of(pod)) for pod in pods]


@contextmanager
def capacity_never_dips(namespace: Namespace) -> Iterator[None]:
    def capacity_rps() -> int:
        pods = serving(namespace)
        return round(sum(1000 * batch / LATENCIES_MS[model][batch] for model, batch in pods))

    samples = [capacity_rps()]
    with repeating(lambda: samples.append(capacity_rps()), every_s=0.05):
        yield
    assert min(samples) == samples[0] < max(samples)


def start_on_the_large_variant(operator: Operator, namespace: Namespace) -> Pipeline:
    namespace.deploy("large", 4)
    namespace.deploy("small", 0)
    pipeline = operator.pipeline(target("large"), target("small"))
    operator.start()
    becomes(pipeline.replicas, 4)
    return pipeline


def test_a_variant_switch(operator: Operator, namespace: Namespace, kubelet: Kubelet) -> None:
    pipeline = start_on_the_large_variant(operator, namespace)

    # Slower than the pipeline says, so that only the pods' own readiness can time the drain.
    kubelet.startup_s = 4
    with capacity_never_dips(namespace):
        pipeline.pin(model="small", replicas=3)
        becomes(lambda: serving(namespace), [("small", 1)] * 3)
    until(lambda: namespace.events("large", "Scaled"))
    assert [event["type"] for event in namespace.events("small", "Scaled")] == ["Normal"]


def by_env(batch: int) -> Json:
    return {"env": [{"name": "MODEL", "value": "large"}, {"name": "BATCH", "value": str(batch)}]}


def by_joined_argument(batch: int) -> Json:
    return {"args": ["--batch-wait=5", f"--batch={batch}"]}


def by_split_argument(batch: int) -> Json:
    return {"args": ["--batch", str(batch), "--port", "80"]}


@pytest.mark.parametrize(
    ("setting", "field", "before", "after"),
    [
        # Fewer replicas at a larger batch size: the count may fall only after the rollout.
        (by_env, {"batch_env": "BATCH"}, {"batch": 1, "replicas": 5}, {"batch": 8, "replicas": 2}),
        # More at a smaller one: the old, stronger pods may go only as the new ones are ready.
        (
            by_joined_argument,
            {"batch_arg": "--batch"},
            {"batch": 8, "replicas": 1},
            {"batch": 1, "replicas": 4},
        ),
        (
            by_split_argument,
            {"batch_arg": "--batch"},
            {"batch": 4, "replicas": 2},
            {"batch": 8, "replicas": 2},
        ),
    ],
    ids=["env", "joined argument", "split argument"],
)
def test_a_batch_change(
    setting: Callable[[int], Json],
    field: Json,
    before: dict[str, int],
    after: dict[str, int],
    operator: Operator,
    namespace: Namespace,
    kubelet: Kubelet,
) -> None:
    containers = [{"name": "proxy"}, {"name": "server", **setting(before["batch"])}]
    namespace.deploy("large", before["replicas"], containers)
    pipeline = operator.pipeline(target("large", container="server", **field))
    operator.start()
    becomes(pipeline.replicas, before["replicas"])

    kubelet.startup_s = 1.5
    with capacity_never_dips(namespace):
        pipeline.pin(**after)
        becomes(lambda: serving(namespace), [("large", after["batch"])] * after["replicas"])
    # One step at the most: old and new pods share a Deployment, so their counts do not add up.
    becomes(
        lambda: len(namespace.events("large", "Scaled")),
        int(before["replicas"] != after["replicas"]),
    )
    assert namespace.replicas("large") == after["replicas"]
    proxy, server = namespace.deployment("large")["spec"]["template"]["spec"]["containers"]
    assert setting(after["batch"]).items() <= server.items()
    assert not {"env", "args"} & proxy.keys()
    assert len(namespace.events("large", "BatchChanged")) == 1


def test_the_load_alone_changes_the_batch_size(
    operator: Operator, namespace: Namespace, kubelet: Kubelet
) -> None:
    namespace.deploy("large", 2, [{"name": "server", **by_env(1)}])
    # Too few for the load at a batch size of 1, so the change does not wait until it pays.
    pipeline = operator.pipeline(target("large", batch_env="BATCH"), max_replicas=10)
    operator.start()
    becomes(pipeline.replicas, 2)

    def has_settled(pods: list[tuple[str, int]]) -> bool:
        pools = pipeline.decision()["stages"][0]["pools"]
        advised = [("large", pools[0]["batch"])] * pools[0]["replicas"]
        return len(pools) == 1 and pods == advised and pools[0]["batch"] > 1

    kubelet.startup_s = 1.5
    with capacity_never_dips(namespace), repeating(lambda: pipeline.observe(600), every_s=1):
        until(lambda: serving(namespace), has_settled)
    assert len(namespace.events("large", "BatchChanged")) == 1


def test_what_is_not_ours_is_left_alone(operator: Operator, namespace: Namespace) -> None:
    owner = {"apiVersion": "example.com/v1", "kind": "Model", "name": "m", "uid": "1"}
    namespace.deploy("owned", 2, metadata={"ownerReferences": [{**owner, "controller": True}]})
    namespace.deploy("annotated", 2, metadata={"annotations": {"trimtab/paused": "true"}})
    for name in ("autoscaled", "paused", "shared", "ours"):
        namespace.deploy(name, 2)
    namespace.cluster.kubectl("-n", namespace.name, "rollout", "pause", "deployment/paused")
    namespace.cluster.kubectl("-n", namespace.name, "autoscale", "deployment/autoscaled", "--max=9")
    others = ["owned", "annotated", "autoscaled", "paused", "shared"]
    for index, name in enumerate([*others, "shared", "ours"]):
        # Only pipelines that claim to be in different clusters can name the same Deployment.
        kubernetes = {"namespace": namespace.name, "scaler": "operator"}
        own = {**kubernetes, "matchers": {"cluster": f"c{index}"}}
        targets = [target("large", deployment=name)]
        Pipeline(operator.service, targets, f"p{index}", kubernetes=own).pin(replicas=5)
    operator.start()

    becomes(lambda: namespace.replicas("ours"), 5)
    stays(lambda: [namespace.replicas(name) for name in others], [2] * len(others), operator.rounds)
    for name in others:
        # One, and not one a round.
        assert [event["type"] for event in namespace.events(name, "LeftAlone")] == ["Warning"], name

    namespace.cluster.kubectl(
        "-n", namespace.name, "annotate", "deploy/annotated", "trimtab/paused-"
    )
    becomes(lambda: namespace.replicas("annotated"), 5)


def test_a_batch_change_that_would_stop_pods_first_is_declined(
    operator: Operator, namespace: Namespace
) -> None:
    namespace.deploy("large", 4, [{"name": "server", **by_env(1)}], strategy={"type": "Recreate"})
    pipeline = operator.pipeline(target("large", batch_env="BATCH"))
    operator.start()
    becomes(pipeline.replicas, 4)

    pipeline.pin(batch=8, replicas=2)
    stays(lambda: serving(namespace), [("large", 1)] * 4, operator.rounds)
    [event] = namespace.events("large", "LeftAlone")
    assert "RollingUpdate" in event["note"]


def test_a_dry_run_reports_pods_and_writes_nothing(
    operator: Operator, namespace: Namespace
) -> None:
    namespace.deploy("large", 2, [{"name": "server", **by_env(1)}])
    pipeline = operator.pipeline(target("large", batch_env="BATCH"))
    dry_run = operator.install(dry_run=True)
    operator.start(dry_run)
    becomes(pipeline.replicas, 2)

    # With the right to write, only the flag holds it back.
    operator.install()
    pipeline.pin(batch=8, replicas=5)
    stays(lambda: namespace.deployment("large")["metadata"]["generation"], 1, operator.rounds)
    assert not namespace.events("large", "Scaled") + namespace.events("large", "BatchChanged")
    assert "large" in operator.process.printed()


def test_nothing_changes_while_the_service_is_away(
    operator: Operator, namespace: Namespace, start_service: StartService
) -> None:
    namespace.deploy("large", 2)
    operator.pipeline(target("large")).pin(replicas=3)
    operator.start()
    becomes(lambda: namespace.replicas("large"), 3)

    operator.service.stop()
    # A round that was already under way has ended after this.
    stays(lambda: namespace.replicas("large"), 3, operator.rounds, more=1)
    namespace.cluster.kubectl("-n", namespace.name, "scale", "deployment/large", "--replicas=6")
    stays(lambda: namespace.replicas("large"), 6, operator.rounds)

    operator.relay.upstream = start_service(env=TOKENS).url
    becomes(lambda: namespace.replicas("large"), 3)


def test_the_account_has_no_other_rights(operator: Operator, namespace: Namespace) -> None:
    operator.install()
    cluster = namespace.cluster
    account = Client(cluster.url, operator.token, cluster.tls)
    becomes(lambda: account.get(namespace.path("apps/v1", "deployments")).status, 200)
    refused = [
        account.get("/apis/apps/v1/namespaces/default/deployments"),
        account.get(namespace.path("v1", "secrets")),
        account.delete(namespace.path("apps/v1", "deployments/large")),
    ]
    assert [reply.status for reply in refused] == [403] * 3


def test_a_removed_target_is_drained_once_its_successor_is_ready(
    operator: Operator, namespace: Namespace, kubelet: Kubelet
) -> None:
    pipeline = start_on_the_large_variant(operator, namespace)

    kubelet.startup_s = 3
    with capacity_never_dips(namespace), repeating(lambda: pipeline.observe(190), every_s=1):
        operator.pipeline(target("small"))
        becomes(lambda: namespace.replicas("large"), 0)
