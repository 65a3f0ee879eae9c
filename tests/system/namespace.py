"""One test's part of the cluster, and the model servers in it."""

import uuid
from pathlib import Path

from cluster import Cluster
from processes import output
from waiting import becomes
from web import Json


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


class Namespace:
    def __init__(self, cluster: Cluster, labels: dict[str, str] | None = None) -> None:
        self.cluster = cluster
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        cluster.post("/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}}).ok()
        # Pods are refused until the controller has made this account.
        becomes(lambda: cluster.get(self.path("v1", "serviceaccounts/default")).status, 200)

    def path(self, api: str, resource: str) -> str:
        return f"/{'api' if api == 'v1' else 'apis'}/{api}/namespaces/{self.name}/{resource}"

    def shell(self, commands: str, folder: Path) -> None:
        """Runs commands of the guide, whose namespace is `ml`, as an administrator."""
        settings = {"KUBECONFIG": self.cluster.admin_config, "HOME": self.cluster.folder}
        exports = " ".join(f"{name}={value}" for name, value in settings.items())
        commands = commands.replace("-n ml", f"-n {self.name}")
        output("bash", "-ec", f"export {exports}; cd {folder}\n{commands}")

    def deploy(
        self,
        name: str,
        replicas: int,
        containers: list[Json] | None = None,
        metadata: Json | None = None,
        **spec: object,
    ) -> None:
        """Creates a Deployment, and waits for its pods."""
        labels = {"app": name}
        pod = {"containers": [{"image": "model", **c} for c in containers or [{"name": "server"}]]}
        deployment = {
            "metadata": {"name": name, **(metadata or {})},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
                **spec,
            },
        }
        self.cluster.post(self.path("apps/v1", "deployments"), deployment).ok()
        becomes(lambda: self.deployment(name)["status"].get("readyReplicas", 0), replicas)

    def deployment(self, name: str) -> Json:
        return self.cluster.get(self.path("apps/v1", f"deployments/{name}")).json()

    def replicas(self, name: str) -> int:
        return int(self.deployment(name)["spec"]["replicas"])

    def pods(self) -> list[Json]:
        return self.cluster.items(self.path("v1", "pods"))

    def mark_ready(self, pod: str, address: str | None = None) -> None:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        path = self.path("v1", f"pods/{pod}/status")
        reply = self.cluster.patch(path, {"status": status | {"podIP": address}})
        # A pod may have been deleted since it was listed.
        assert reply.status in (200, 404), reply.text

    def events(self, deployment: str, reason: str) -> list[Json]:
        events = self.cluster.items(self.path("events.k8s.io/v1", "events"))
        return [e for e in events if (e["regarding"]["name"], e["reason"]) == (deployment, reason)]
