"""A one-stage pipeline with two variants, for the tests to scale."""

from urllib.parse import quote

from web import Client, Json

LATENCIES_MS = {"small": {1: 10, 4: 16, 8: 24}, "large": {1: 20, 4: 32, 8: 48}}
CATALOG = {
    "hardware": [{"name": "l4", "cost_per_hour": 1}],
    "models": [{"name": "small", "accuracy": 0.8}, {"name": "large", "accuracy": 0.9}],
    "measurements": [
        {"model": model, "hardware": "l4", "batch": batch, "latency_ms": latency_ms}
        for model, latencies in LATENCIES_MS.items()
        for batch, latency_ms in latencies.items()
    ],
}


def target(variant: str, **fields: object) -> Json:
    """A Deployment named after its variant."""
    return {"deployment": variant, "variants": [variant], "hardware": "l4", "batch": 1, **fields}


class Pipeline:
    def __init__(
        self,
        service: Client,
        targets: list[Json],
        name: str = "search",
        stage: Json | None = None,
        **fields: object,
    ) -> None:
        self.service = service
        self.path = f"/v1/pipelines/{quote(name, safe='')}"
        variants = [variant for each in targets for variant in each["variants"]]
        rank = {"name": "rank", "variants": variants, "targets": targets, **(stage or {})}
        service.post("/v1/apply", CATALOG).ok()
        service.put(self.path, {"slo": {"latency_ms": 300}, "stages": [rank], **fields}).ok()

    def replicas(self, deployment: str = "large") -> int | None:
        """None while nothing is decided."""
        reply = self.service.get(f"{self.path}/stages/rank/replicas?deployment={deployment}")
        return None if reply.status == 409 else int(reply.json()["replicas"])

    def decision(self) -> Json:
        reply = self.service.get(f"{self.path}/decision")
        return {} if reply.status == 409 else reply.json()

    def observe(self, rate_rps: float) -> None:
        self.service.post(f"{self.path}/observations", {"rate_rps": rate_rps}).ok()

    def pin(self, **pins: object) -> None:
        override = {"ttl_s": 3600, "stages": [{"name": "rank", **pins}]}
        self.service.put(f"{self.path}/override", override).ok()
