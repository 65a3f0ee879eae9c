"""`trimtab operate`, with the chart's own arguments and rights."""

from contextlib import ExitStack
from pathlib import Path

from chart import container_of, find, render
from namespace import Namespace
from pipelines import Pipeline
from processes import Process
from service import BINARY, OBSERVE_TOKEN, Service
from web import Json, Relay


class Operator:
    def __init__(
        self, service: Service, namespace: Namespace, cleanup: ExitStack, folder: Path
    ) -> None:
        self.service, self.namespace = service, namespace
        self.cleanup, self.folder = cleanup, folder
        self.relay = Relay(service.url)
        cleanup.callback(self.relay.stop)

    def pipeline(self, *targets: Json, name: str = "search", **stage: object) -> Pipeline:
        kubernetes = {"namespace": self.namespace.name, "scaler": "operator"}
        stage = {"startup_s": 1, **stage}
        return Pipeline(self.service, list(targets), name, stage, kubernetes=kubernetes)

    def install(self, dry_run: bool = False, **values: object) -> Json:
        """Applies the chart's RBAC, and returns the container that would run."""
        name = self.namespace.name
        settings = {"enabled": True, "namespaces": [name], "intervalSeconds": 1, "dryRun": dry_run}
        objects = render(name, {"operator": settings | values})
        rbac = ("ServiceAccount", "Role", "RoleBinding")
        self.namespace.cluster.apply(*(each for each in objects if each["kind"] in rbac))
        deployment = find(objects, "Deployment", "trimtab-operator")
        account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
        self.token = self.namespace.cluster.kubectl("create", "token", "-n", name, account).strip()
        return container_of(deployment)

    def start(self, container: Json | None = None) -> None:
        args = (container or self.install())["args"]
        env = {
            "KUBECONFIG": str(self.namespace.cluster.kubeconfig(self.namespace.name, self.token)),
            "TRIMTAB_URL": self.relay.url,
            "TRIMTAB_TOKEN": OBSERVE_TOKEN,
            "TRIMTAB_LOG_JSON": "true",
        }
        self.process = Process([BINARY, *args], self.folder / "operator.log", env)
        self.cleanup.callback(self.process.stop)

    def rounds(self) -> int:
        """Each begins by listing the pipelines."""
        self.process.check_running()
        return sum(each.path.split("?")[0] == "/v1/pipelines" for each in self.relay.requests)
