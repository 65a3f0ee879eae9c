"""KEDA's manifests, applied by the guide's commands against KEDA's own CRDs."""

import os
from pathlib import Path

import pytest
import yaml

from cluster import Cluster
from guide import block_under
from namespace import Namespace
from pipelines import Pipeline, target
from processes import REPOSITORY
from service import READ_TOKEN, TOKENS, WRITE_TOKEN, Service, StartService
from web import Json

CRDS = REPOSITORY / os.environ.get("TRIMTAB_DATA", "../shared") / "data/crds"
KEDA = "keda?url=http://trimtab.trimtab:8080"


@pytest.fixture(scope="module")
def keda_kinds(cluster: Cluster) -> None:
    files = sorted(CRDS.glob("keda.sh_*.yaml"))
    if not files:
        pytest.skip("TRIMTAB_DATA has none of KEDA's CRDs in data/crds")
    for file in files:
        cluster.kubectl("apply", "--server-side", "-f", str(file))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")


@pytest.fixture
def service(start_service: StartService) -> Service:
    return start_service(env=TOKENS)


def report(pipeline: Pipeline, **ready: int) -> None:
    pools = [{"model": m, "hardware": "l4", "batch": 1, "ready": n} for m, n in ready.items()]
    observation = {"rate_rps": 100, "stages": [{"name": "rank", "pools": pools}]}
    pipeline.service.post(f"{pipeline.path}/observations", observation).ok()


def scaled(namespace: Namespace) -> dict[str, Json]:
    objects = namespace.cluster.items(namespace.path("keda.sh/v1alpha1", "scaledobjects"))
    return {each["spec"]["scaleTargetRef"]["name"]: each["spec"] for each in objects}


@pytest.mark.usefixtures("keda_kinds")
@pytest.mark.parametrize("name", ["search", "Team/Größe: 1", "n" * 200, "1234", "true"])
def test_the_manifests_are_valid_whatever_the_names(
    name: str, service: Service, namespace: Namespace
) -> None:
    targets = [target("large", deployment="l" * 200), target("small", deployment="1e3")]
    pipeline = Pipeline(service, targets, name, kubernetes={"namespace": namespace.name})
    for options in ("", "&tolerance=false&secret=other"):
        text = service.get(f"{pipeline.path}/{KEDA}{options}").ok().text
        namespace.cluster.kubectl("apply", "--validate=strict", "-f-", stdin=text)
    assert set(scaled(namespace)) == {"l" * 200, "1e3"}


@pytest.mark.usefixtures("keda_kinds")
def test_the_guides_commands_prune_only_a_drained_target(
    service: Service, namespace: Namespace, tmp_path: Path
) -> None:
    def put(*targets: Json, name: str = "search") -> Pipeline:
        return Pipeline(service, list(targets), name, kubernetes={"namespace": namespace.name})

    def follow(commands: str) -> None:
        get = f'curl -fsS -H "Authorization: Bearer {WRITE_TOKEN}" "{service.url}/v1/$1"'
        namespace.shell(f"READ={READ_TOKEN}; api() {{ {get}; }}\n{commands}", tmp_path)

    secret, apply = block_under("Scale with KEDA", "sh").split("\n", 1)
    report(put(target("large", deployment="chat"), name="chat"), large=2)
    pipeline = put(target("large"), target("small"))
    report(pipeline, large=4)
    follow(f"{secret}\n{apply}\n{apply.replace('search', 'chat')}")
    assert set(scaled(namespace)) == {"large", "small", "chat"}

    # `large` still serves, so it stays. `small` never did.
    put(target("small", deployment="small-2"))
    follow(apply)
    assert set(scaled(namespace)) == {"large", "small-2", "chat"}
    assert pipeline.replicas("large") == 4 and pipeline.replicas("small") == 0
    report(pipeline, large=4, small=pipeline.replicas("small-2") or 0)
    assert pipeline.replicas("large") == 0 == scaled(namespace)["large"]["minReplicaCount"]


def test_the_set_up_waits_for_the_pods_and_a_decision(service: Service) -> None:
    pipeline = Pipeline(service, [target("large"), target("small")], kubernetes={"namespace": "ml"})
    when_ready = f"{pipeline.path}/{KEDA}&ready=true"
    assert service.get(when_ready).status == 409
    pipeline.observe(100)
    assert "have not been seen" in service.get(when_ready).text
    report(pipeline, small=4)
    assert service.get(when_ready).status == 200


def test_the_cooldown_outlasts_the_failures_before_the_fallback(service: Service) -> None:
    pipeline = Pipeline(service, [target("large"), target("small")], kubernetes={"namespace": "ml"})
    objects = yaml.safe_load_all(service.get(f"{pipeline.path}/{KEDA}").ok().text)
    specs = [each["spec"] for each in objects if each and each["kind"] == "ScaledObject"]
    assert len(specs) == 2
    keda_timeout_s = 3
    for spec in specs:
        failures = spec["fallback"]["failureThreshold"] + 1
        until_fallback_s = failures * (spec["pollingInterval"] + keda_timeout_s)
        assert spec["cooldownPeriod"] >= max(60, until_fallback_s)
        assert spec["initialCooldownPeriod"] >= spec["cooldownPeriod"]


def test_a_deployment_that_moves_to_another_pipeline_is_not_drained(service: Service) -> None:
    def put(name: str, *targets: Json) -> Pipeline:
        return Pipeline(service, list(targets), name, kubernetes={"namespace": "ml"})

    search = put("search", target("large"), target("small"))
    chat = put("chat", target("small", deployment="placeholder"))
    report(search, large=4)
    giver, taker = (service.get(each.path).ok().json() for each in (search, chat))
    taker["stages"][0].update(variants=["small"], targets=[giver["stages"][0]["targets"].pop()])
    giver["stages"][0]["variants"] = ["large"]
    assert service.put(chat.path, taker).status == 409
    service.post("/v1/apply", {"pipelines": [taker, giver]}).ok()
    report(chat, small=2)
    assert service.get(f"{search.path}/stages/rank/replicas?deployment=small").status == 404
    service.get(f"{chat.path}/{KEDA}&ready=true").ok()
