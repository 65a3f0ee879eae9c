"""A real Traefik that follows HTTPRoutes on the test control plane."""

import os
from pathlib import Path

from cluster import Cluster
from namespace import Namespace
from processes import REPOSITORY, Process, free_port
from web import Client, Json

GROUP = "gateway.networking.k8s.io"
CRDS = REPOSITORY / os.environ.get("TRIMTAB_DATA", "../shared") / "data/crds"
KINDS = {
    "GatewayClass": "gatewayclasses",
    "Gateway": "gateways",
    "HTTPRoute": "httproutes",
    "GRPCRoute": "grpcroutes",
    "TLSRoute": "tlsroutes",
    "ReferenceGrant": "referencegrants",
    "BackendTLSPolicy": "backendtlspolicies",
}


def open_crd(group: str, kind: str, plural: str, subresources: Json) -> Json:
    """One that takes any object."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"served": True, "schema": schema, "subresources": subresources}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Cluster" if kind == "GatewayClass" else "Namespaced",
            "versions": [
                {"name": name, "storage": name == "v1", **version} for name in ("v1", "v1beta1")
            ],
        },
    }


def install_crds(cluster: Cluster) -> None:
    """The Gateway API's own if TRIMTAB_DATA has them, and otherwise ones that check nothing."""
    files = sorted(CRDS.glob(f"{GROUP}_*.yaml"))
    if files:
        cluster.kubectl("apply", "--server-side", *(f"--filename={file}" for file in files))
    else:
        cluster.apply(*(open_crd(GROUP, *names, {"status": {}}) for names in KINDS.items()))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")


class Traefik(Client):
    """It serves the Gateway `edge` of one namespace."""

    def __init__(self, namespace: Namespace, folder: Path) -> None:
        port, self.metrics_port = free_port(), free_port()
        super().__init__(f"http://127.0.0.1:{port}")
        listener = {"name": "web", "protocol": "HTTP", "port": port}
        listener["allowedRoutes"] = {"namespaces": {"from": "Same"}}
        namespace.cluster.apply(
            {
                "apiVersion": f"{GROUP}/v1",
                "kind": "GatewayClass",
                "metadata": {"name": "traefik"},
                "spec": {"controllerName": "traefik.io/gateway-controller"},
            },
            {
                "apiVersion": f"{GROUP}/v1",
                "kind": "Gateway",
                "metadata": {"name": "edge", "namespace": namespace.name},
                "spec": {"gatewayClassName": "traefik", "listeners": [listener]},
            },
        )
        command = [
            "traefik",
            f"--providers.kubernetesgateway.namespaces={namespace.name}",
            "--providers.providersthrottleduration=100ms",
            "--metrics.prometheus",
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            f"--entrypoints.web.address=127.0.0.1:{port}",
            f"--entrypoints.traefik.address=127.0.0.1:{self.metrics_port}",
        ]
        env = {"KUBECONFIG": str(namespace.cluster.admin_config)}
        self.process = Process(command, folder / "traefik.log", env)


class Route:
    def __init__(self, namespace: Namespace, manifest: Json) -> None:
        """The fields that the API server would fill in are given, for CRDs that do not."""
        self.cluster = namespace.cluster
        manifest["metadata"]["namespace"] = namespace.name
        for parent in manifest["spec"]["parentRefs"]:
            parent |= {"group": GROUP, "kind": "Gateway"}
        for rule in manifest["spec"]["rules"]:
            rule.setdefault("matches", [{"path": {"type": "PathPrefix", "value": "/"}}])
            for backend in rule["backendRefs"]:
                backend |= {"group": "", "kind": "Service"}
        self.cluster.apply(manifest)
        self.path = namespace.path(f"{GROUP}/v1", f"httproutes/{manifest['metadata']['name']}")

    def spec(self) -> Json:
        return dict(self.cluster.get(self.path).json()["spec"])

    def weights(self) -> dict[str, int]:
        return {each["name"]: each["weight"] for each in self.spec()["rules"][0]["backendRefs"]}

    def pause(self) -> None:
        self.cluster.patch(
            self.path, {"metadata": {"annotations": {"trimtab/paused": "true"}}}
        ).ok()
