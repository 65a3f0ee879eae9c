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
                self.namespace.mark_ready(name)
