"""Stands in for KEDA: it makes a ScaledObject's HPA, and serves that HPA its metric.

It follows KEDA's controllers/keda/hpa.go and pkg/scalers/metrics_api_scaler.go. It has no
fallback, and does not scale between 0 and 1.
"""

import json
import ssl
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from cluster import Cluster
from waiting import becomes
from web import Client, Json, Reply, Request, Server

GROUP, VERSION = "external.metrics.k8s.io", "v1beta1"
API = f"{GROUP}/{VERSION}"
LABEL = "scaledobject.keda.sh/name"


def hpa_of(scaled_object: Json) -> Json:
    metadata, spec = scaled_object["metadata"], scaled_object["spec"]
    [trigger] = spec["triggers"]
    assert trigger["type"] == "metrics-api"
    assert trigger.get("metricType", "AverageValue") == "AverageValue"
    external = {
        "metric": {
            "name": f"s0-metric-api-{trigger['metadata']['valueLocation']}",
            "selector": {"matchLabels": {LABEL: metadata["name"]}},
        },
        "target": {"type": "AverageValue", "averageValue": trigger["metadata"]["targetValue"]},
    }
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": f"keda-hpa-{metadata['name']}", "namespace": metadata["namespace"]},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment"}
            | spec["scaleTargetRef"],
            "minReplicas": spec.get("minReplicaCount") or 1,
            "maxReplicas": spec.get("maxReplicaCount", 100),
            "metrics": [{"type": "External", "external": external}],
            "behavior": spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"],
        },
    }


class Keda(Server):
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.objects: dict[tuple[str, str, str], Json] = {}
        self.secrets: dict[tuple[str, str], str] = {}
        # The status of each of Trimtab's answers.
        self.statuses: list[int] = []
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(cluster.certificate, cluster.key)
        super().__init__(self.answer, tls)

    def register(self) -> None:
        service = {"name": "keda", "namespace": "default"}
        self.cluster.apply(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": service,
                "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
            },
            {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": f"{VERSION}.{GROUP}"},
                "spec": {
                    "group": GROUP,
                    "version": VERSION,
                    "service": {**service, "port": self.port},
                    "insecureSkipTLSVerify": True,
                    "groupPriorityMinimum": 100,
                    "versionPriority": 100,
                },
            },
        )
        becomes(lambda: self.cluster.get(f"/apis/{API}").status, 200)

    def unregister(self) -> None:
        self.cluster.delete(f"/apis/apiregistration.k8s.io/v1/apiservices/{VERSION}.{GROUP}").ok()

    def apply(self, objects: list[Json]) -> None:
        for each in objects:
            self.objects[each["kind"], each["metadata"]["namespace"], each["metadata"]["name"]] = (
                each
            )
        self.cluster.apply(*(hpa_of(each) for each in objects if each["kind"] == "ScaledObject"))

    def answer(self, request: Request) -> Reply:
        url = urlsplit(request.path)
        if url.path == f"/apis/{API}":
            metrics = {"name": "externalmetrics", "namespaced": True, "verbs": ["get"]}
            resources = [{**metrics, "singularName": "", "kind": "ExternalMetricValueList"}]
            listing = {"kind": "APIResourceList", "groupVersion": API, "resources": resources}
            return Reply(200, json.dumps({"apiVersion": "v1", **listing}))
        if not url.path.startswith(f"/apis/{API}/namespaces/"):
            return Reply(404, "{}")
        namespace, metric = url.path.split("/")[-2:]
        name = parse_qs(url.query)["labelSelector"][0].removeprefix(f"{LABEL}=")
        value = self.read(namespace, name)
        if value is None:
            return Reply(500, "the scaler failed", "text/plain")
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        items = [{"metricName": metric, "timestamp": now, "value": f"{round(value * 1000)}m"}]
        values = {"apiVersion": API, "kind": "ExternalMetricValueList", "items": items}
        return Reply(200, json.dumps(values))

    def read(self, namespace: str, name: str) -> float | None:
        """Anything but a 200 is an error."""
        [trigger] = self.objects["ScaledObject", namespace, name]["spec"]["triggers"]
        reply = Client(trigger["metadata"]["url"], self.token(namespace, trigger)).get("")
        self.statuses.append(reply.status)
        if reply.status != 200:
            return None
        return float(reply.json()[trigger["metadata"]["valueLocation"]])

    def token(self, namespace: str, trigger: Json) -> str:
        if trigger["metadata"].get("authMode") != "bearer":
            return ""
        found = self.objects[
            "TriggerAuthentication", namespace, trigger["authenticationRef"]["name"]
        ]
        [source] = [ref for ref in found["spec"]["secretTargetRef"] if ref["parameter"] == "token"]
        return self.secrets[source["name"], source["key"]]
