"""Stands in for the nodes: it runs nothing, but marks pods ready."""

import time

from namespace import Namespace, is_ready


class Kubelet:
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.startup_s = 0.0
        self.first_seen: dict[str, float] = {}

    def start_pods(self) -> None:
        now = time.monotonic()
        for pod in self.namespace.pods():
            name = pod["metadata"]["name"]
            if not is_ready(pod) and now - self.first_seen.setdefault(name, now) >= self.startup_s:
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                path = self.namespace.path("v1", f"pods/{name}/status")
                reply = self.namespace.cluster.patch(path, {"status": status})
                # A pod may have been deleted since it was listed.
                assert reply.status in (200, 404), reply.text
