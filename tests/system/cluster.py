"""A real Kubernetes control plane on loopback. It has no nodes: see kubelet.py."""

import secrets
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from processes import Process, free_port, output
from waiting import until
from web import Client, Json, Reply

# Alpha in 1.33 and 1.34. An HPA that leaves the field out behaves as it does without the gate.
FEATURE_GATES = "--feature-gates=HPAConfigurableTolerance=true"


class Cluster(Client):
    """Its requests are an administrator's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        output(
            *"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost".split(),
            *("-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"),
            # rustls does not take a CA's certificate for a server's.
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-out", self.certificate, "-keyout", self.key),
        )
        self.tls = ssl.create_default_context(cafile=self.certificate)
        super().__init__(f"https://127.0.0.1:{self.port}", secrets.token_hex(), self.tls)
        self.admin_config = self.kubeconfig("admin", self.token)

    def kubeconfig(self, user: str, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.folder / f"{user}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def kubectl(self, *args: str, stdin: str = "") -> str:
        own = (f"--kubeconfig={self.admin_config}", f"--cache-dir={self.folder / 'cache'}")
        return output("kubectl", *own, *args, stdin=stdin)

    def apply(self, *objects: Json) -> None:
        self.kubectl("apply", "--validate=strict", "-f-", stdin=yaml.safe_dump_all(objects))

    def patch(self, path: str, body: Json) -> Reply:
        return self.send("PATCH", path, body, "application/merge-patch+json")

    def items(self, path: str) -> list[Json]:
        return list(self.get(path).json()["items"])


def start_etcd(folder: Path, url: str) -> Process:
    peer = f"http://127.0.0.1:{free_port()}"
    command = [
        "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    return Process(command, folder / "etcd.log")


def start_api_server(cluster: Cluster, etcd_url: str) -> Process:
    tokens = cluster.folder / "tokens.csv"
    tokens.write_text(f"{cluster.token},admin,admin,system:masters\n")
    command = [
        "kube-apiserver",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={cluster.port}",
        f"--etcd-servers={etcd_url}",
        f"--tls-cert-file={cluster.certificate}",
        f"--tls-private-key-file={cluster.key}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={cluster.url}",
        f"--service-account-key-file={cluster.key}",
        f"--service-account-signing-key-file={cluster.key}",
        "--service-cluster-ip-range=10.0.0.0/24",
        FEATURE_GATES,
    ]
    return Process(command, cluster.folder / "api-server.log")


def start_controllers(cluster: Cluster) -> Process:
    command = [
        "kube-controller-manager",
        f"--kubeconfig={cluster.admin_config}",
        "--secure-port=0",
        "--leader-elect=false",
        "--controllers=horizontalpodautoscaling,deployment,replicaset,statefulset,serviceaccount",
        "--horizontal-pod-autoscaler-sync-period=1s",
        "--kube-api-qps=200",
        FEATURE_GATES,
    ]
    return Process(command, cluster.folder / "controllers.log")


@contextmanager
def control_plane(folder: Path) -> Iterator[Cluster]:
    cluster = Cluster(folder)
    etcd_url = f"http://127.0.0.1:{free_port()}"
    with ExitStack() as stack:
        stack.callback(start_etcd(folder, etcd_url).stop)
        api_server = start_api_server(cluster, etcd_url)
        stack.callback(api_server.stop)

        def ready() -> bool:
            api_server.check_running()
            return cluster.get("/readyz").status == 200

        until(ready, s=120)
        stack.callback(start_controllers(cluster).stop)
        yield cluster
