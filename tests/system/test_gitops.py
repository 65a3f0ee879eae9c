"""The guide's steps for users' own manifests, on a real API server."""

from collections.abc import Callable
from pathlib import Path

import pytest
import yaml

from guide import block_under, yaml_under
from namespace import Namespace, is_ready
from operating import Operator
from pipelines import target
from waiting import becomes, stays
from web import Json

NAME = "rank-large"


def manifest(image: str, **spec: object) -> Json:
    labels = {"app": NAME}
    pod = {"containers": [{"name": "server", "image": image}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": NAME},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **spec},
    }


def deployer(namespace: Namespace, folder: Path, options: str) -> Callable[[Json], None]:
    def deploy(deployment: Json) -> None:
        (folder / f"{NAME}.yaml").write_text(yaml.safe_dump(deployment))
        namespace.shell(f"kubectl -n ml apply {options} -f {NAME}.yaml", folder)

    return deploy


def scale(namespace: Namespace, replicas: int) -> None:
    """As the HPA does."""
    path = namespace.path("apps/v1", f"deployments/{NAME}/scale")
    namespace.cluster.patch(path, {"spec": {"replicas": replicas}}).ok()


WAYS = {"kubectl apply": "", "Server-side apply and Flux": "--server-side"}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("follows_the_guide", [True, False], ids=["by the guide", "just deleted"])
def test_replicas_are_handed_over_without_a_drop(
    way: str, follows_the_guide: bool, namespace: Namespace, tmp_path: Path
) -> None:
    deploy = deployer(namespace, tmp_path, WAYS[way])
    deploy(manifest("model:1", replicas=12))
    if follows_the_guide:
        (tmp_path / f"{NAME}.yaml").write_text(yaml.safe_dump(manifest("model:1")))
        namespace.shell(block_under(way, "sh"), tmp_path)
    deploy(manifest("model:1"))
    assert namespace.replicas(NAME) == (12 if follows_the_guide else 1)

    scale(namespace, 5)
    deploy(manifest("model:2"))
    assert namespace.replicas(NAME) == 5


def test_a_helm_upgrade_keeps_the_count_that_runs(namespace: Namespace, tmp_path: Path) -> None:
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: model, version: 1.0.0}")

    def upgrade(image: str, replicas: str) -> None:
        # `spec` comes last, so these lines are a part of it.
        template = yaml.safe_dump(manifest(image)) + replicas
        (tmp_path / "templates/deployment.yaml").write_text(template)
        namespace.shell("helm -n ml upgrade --install model .", tmp_path)

    upgrade("model:1", "  replicas: 12\n")
    for image, replicas in [("model:2", 7), ("model:3", 0)]:
        scale(namespace, replicas)
        upgrade(image, block_under("Helm", "yaml"))
        assert namespace.replicas(NAME) == replicas


def image_and_batch(server: Json) -> tuple[str, str | None]:
    env = {each["name"]: each["value"] for each in server["env"]}
    return server["image"], env.get("MAX_BATCH")


@pytest.mark.parametrize("way", WAYS)
def test_a_deploy_leaves_the_operators_batch_size_alone(
    way: str, operator: Operator, namespace: Namespace, tmp_path: Path
) -> None:
    recipe = yaml_under("A batch size that the operator sets")["spec"]

    def release(image: str) -> Json:
        deployment = manifest(image, strategy=recipe["strategy"])
        [server] = deployment["spec"]["template"]["spec"]["containers"]
        server |= recipe["template"]["spec"]["containers"][0]
        server["env"] = [{"name": "LOG_LEVEL", "value": "info"}]
        return deployment

    def running() -> set[tuple[str, str | None]]:
        pods = filter(is_ready, namespace.pods())
        return {image_and_batch(pod["spec"]["containers"][0]) for pod in pods}

    deploy = deployer(namespace, tmp_path, WAYS[way])
    deploy(release("model:1"))
    pipeline = operator.pipeline(target("large", deployment=NAME, batch_env="MAX_BATCH"))
    operator.start()
    becomes(lambda: pipeline.replicas(NAME), 1)
    pipeline.pin(batch=8, replicas=2)
    becomes(running, {("model:1", "8")})

    deploy(release("model:2"))
    becomes(running, {("model:2", "8")})
    stays(lambda: namespace.replicas(NAME), 2, operator.rounds)
    # The first release, the batch change, and the second release.
    assert len(namespace.cluster.items(namespace.path("apps/v1", "replicasets"))) == 3
