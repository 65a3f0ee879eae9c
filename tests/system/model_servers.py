"""Stands in for the nodes, and runs a mock model server of fixed capacity for each pod.

Each pod has a loopback address of its own. It serves one request at a time, and has vLLM's metrics.
"""

import asyncio
import itertools
import random
import threading
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiohttp import ClientSession, TCPConnector, web

from namespace import Namespace
from processes import free_port

T = TypeVar("T")

SERVICE_MS = {"large": 200, "small": 40}
ADDRESSES = (f"127.0.{1 + number // 250}.{1 + number % 250}" for number in itertools.count())


class ModelServer:
    def __init__(self, variant: str) -> None:
        self.variant, self.address = variant, next(ADDRESSES)
        self.served = self.in_flight = 0
        self.free_at = 0.0

    async def infer(self, request: web.Request) -> web.Response:
        self.in_flight += 1
        self.free_at = max(self.free_at, time.monotonic()) + SERVICE_MS[self.variant] / 1000
        await asyncio.sleep(self.free_at - time.monotonic())
        self.in_flight -= 1
        self.served += 1
        seen = {"variant": self.variant, "path": request.path}
        return web.json_response(seen | {"header": request.headers.get("X-Model")})

    async def metrics(self, _: web.Request) -> web.Response:
        running = min(self.in_flight, 1)
        figures = {
            "request_success_total": self.served,
            "num_requests_running": running,
            "num_requests_waiting": self.in_flight - running,
        }
        lines = [f'vllm:{name}{{model_name="chat"}} {value}.0\n' for name, value in figures.items()]
        return web.Response(text="".join(lines))

    async def start(self, port: int) -> None:
        app = web.Application()
        app.add_routes([web.get("/metrics", self.metrics), web.post("/{path:.*}", self.infer)])
        self.runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, self.address, port).start()


class ModelServers:
    """A Deployment's name ends in its variant, and its Service has the same name."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace, self.port = namespace, free_port()
        self.startup_s = 0.0
        self.first_seen: dict[str, float] = {}
        self.servers: dict[str, ModelServer] = {}
        self.endpoints: dict[str, list[str]] = {}
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def run(self, job: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(job, self.loop).result()

    def deploy(self, name: str, replicas: int) -> None:
        spec = {"clusterIP": "None", "ports": [{"name": "http", "port": 8000}]}
        service = {"metadata": {"name": name}, "spec": spec}
        self.namespace.cluster.post(self.namespace.path("v1", "services"), service).ok()
        template = {
            "metadata": {"labels": {"app": name, "stage": "answer"}},
            "spec": {"containers": [{"name": "server", "image": "model"}]},
        }
        self.namespace.deploy(name, replicas, template=template)

    def follow_pods(self) -> None:
        endpoints: dict[str, list[str]] = {name: [] for name in self.endpoints}
        started = []
        for pod in self.namespace.pods():
            name, app = pod["metadata"]["name"], pod["metadata"]["labels"].get("app")
            waited_s = time.monotonic() - self.first_seen.setdefault(name, time.monotonic())
            if app and name not in self.servers and waited_s >= self.startup_s:
                self.servers[name] = ModelServer(app.rsplit("-", 1)[1])
                self.run(self.servers[name].start(self.port))
                started.append(name)
            if name in self.servers:
                endpoints.setdefault(app, []).append(self.servers[name].address)
        for app, addresses in endpoints.items():
            if addresses != self.endpoints.get(app):
                self.publish(app, addresses)
        self.endpoints = endpoints
        for name in started:
            self.namespace.mark_ready(name, self.servers[name].address)

    def publish(self, service: str, addresses: list[str]) -> None:
        labels = {"kubernetes.io/service-name": service}
        body = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": service, "labels": labels},
            # A loopback address is refused as an IP address, and taken as a name.
            "addressType": "FQDN",
            "endpoints": [{"addresses": [at], "conditions": {"ready": True}} for at in addresses],
            "ports": [{"name": "http", "port": self.port}],
        }
        path = self.namespace.path("discovery.k8s.io/v1", f"endpointslices/{service}")
        patch = "application/apply-patch+yaml"
        self.namespace.cluster.send("PATCH", f"{path}?fieldManager=test", body, patch).ok()

    def stop(self) -> None:
        for server in self.servers.values():
            self.run(server.runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)


class Callers:
    """Sends Poisson load at `rate_rps`, which may be changed at any time."""

    def __init__(self, servers: ModelServers, url: str, rate_rps: float) -> None:
        self.url, self.rate_rps = url, rate_rps
        # For each request: when it was sent, how long it took, and the variant that served it.
        self.outcomes: list[tuple[float, float, str]] = []
        self.sending = asyncio.run_coroutine_threadsafe(self.send(), servers.loop)

    async def call(self, session: ClientSession) -> None:
        sent_at = time.monotonic()
        async with session.post(self.url) as reply:
            variant = (await reply.json())["variant"] if reply.ok else "none"
        took_s = time.monotonic() - sent_at if reply.ok else float("inf")
        self.outcomes.append((sent_at, took_s, variant))

    async def send(self) -> None:
        gaps, next_at = random.Random(1), time.monotonic()
        async with ClientSession(connector=TCPConnector(limit=0)) as session:
            async with asyncio.TaskGroup() as calls:
                while self.rate_rps > 0:
                    next_at += gaps.expovariate(self.rate_rps)
                    calls.create_task(self.call(session))
                    await asyncio.sleep(next_at - time.monotonic())

    def finish(self) -> None:
        self.rate_rps = 0
        self.sending.result()
