"""A real Prometheus, and an exporter for it to scrape."""

import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

import yaml

from processes import Process, free_port
from waiting import until
from web import Client, Json, Reply, Request, Server


class Exporter(Server):
    """Serves `gauges`, counters that rise at `rates`, and what `collect` finds at each scrape."""

    def __init__(self) -> None:
        self.gauges: dict[str, float] = {}
        self.rates: dict[str, float] = {}
        self.collect: Callable[[], dict[str, float]] = dict
        self.counters: dict[str, float] = {}
        self.counted_at = time.monotonic()
        self.is_failing = False
        super().__init__(self.scrape)

    def scrape(self, _: Request) -> Reply:
        if self.is_failing:
            return Reply(500, "", "text/plain")
        now = time.monotonic()
        for series, rate in self.rates.copy().items():
            self.counters[series] = self.counters.get(series, 0) + rate * (now - self.counted_at)
        self.counted_at = now
        samples = self.gauges | self.counters | self.collect()
        text = "".join(f"{series} {value}\n" for series, value in samples.items())
        return Reply(200, text, "text/plain; version=0.0.4")


def kube_state(namespace: str, deployment: str, replicas: int, ready: int) -> dict[str, float]:
    """A Deployment as kube-state-metrics shows it."""
    labels = f'{{namespace="{namespace}",deployment="{deployment}"}}'
    return {
        f"kube_deployment_spec_replicas{labels}": replicas,
        f"kube_deployment_status_replicas{labels}": replicas,
        f"kube_deployment_status_replicas_ready{labels}": ready,
    }


def scrape_job(name: str, url: str, **settings: object) -> Json:
    return {"job_name": name, "static_configs": [{"targets": [url.split("//")[1]]}], **settings}


class Prometheus(Client):
    def __init__(self, folder: Path, jobs: list[Json]) -> None:
        address = f"127.0.0.1:{free_port()}"
        super().__init__(f"http://{address}")
        config = folder / "prometheus.yaml"
        timing = {"scrape_interval": "500ms", "scrape_timeout": "500ms"}
        config.write_text(yaml.safe_dump({"global": timing, "scrape_configs": jobs}))
        self.process = Process(
            [
                "prometheus",
                f"--config.file={config}",
                f"--storage.tsdb.path={folder / 'tsdb'}",
                f"--web.listen-address={address}",
            ],
            folder / "prometheus.log",
        )

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            self.process.check_running()
            return self.get("/-/ready").status == 200

        until(ready)

    def query(self, promql: str) -> list[Json]:
        reply = self.get(f"/api/v1/query?{urlencode({'query': promql})}")
        return list(reply.json()["data"]["result"])

    def stop(self) -> None:
        self.process.stop()
