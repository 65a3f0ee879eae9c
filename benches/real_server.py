"""Checks the latency model against a real MLServer.

Serves two ONNX models on loopback, measures them with `trimtab profile`, plans a two-stage pipeline
from that, sends Poisson load at the planned rate, and compares the real p99 with the predicted.

    pip install mlserver onnxruntime huggingface_hub aiohttp
    trimtab serve --data-dir "$(mktemp -d)" &
    python benches/real_server.py

Each replica is one MLServer process on a core of its own. It fails if the two differ by over 20%.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import aiohttp
from huggingface_hub import hf_hub_download

# Two builds of one sentence encoder, one for each stage, with the tokens that it gets.
MODELS = {
    "minilm-int8": ("onnx/model_quantized.onnx", 128),
    "minilm-fp32": ("onnx/model.onnx", 192),
}
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
Json = dict[str, Any]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def mlserver(model: str, core: int) -> Iterator[str]:
    """Starts one replica and yields its address."""
    port = free_port()
    settings = {
        "host": "127.0.0.1",
        "http_port": port,
        "grpc_port": free_port(),
        "metrics_endpoint": None,
        "parallel_workers": 0,
        "debug": False,
    }
    model_settings = {
        "name": model,
        "implementation": "onnx_runtime.OnnxModel",
        "parameters": {"uri": hf_hub_download(REPOSITORY, MODELS[model][0])},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        Path(folder, "model-settings.json").write_text(json.dumps(model_settings))
        shutil.copy(Path(__file__).with_name("onnx_runtime.py"), folder)
        command = [str(Path(sys.executable).with_name("mlserver")), "start", folder]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as process:
            os.sched_setaffinity(process.pid, {core})
            try:
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()


def request_for(model: str) -> Json:
    tokens = list(range(1000, 1000 + MODELS[model][1]))
    ids = {"name": "input_ids", "datatype": "INT64", "shape": [1, len(tokens)], "data": tokens}
    return {"inputs": [ids]}


class Check:
    def __init__(
        self, session: aiohttp.ClientSession, trimtab: str, servers: dict[str, str]
    ) -> None:
        self.session, self.trimtab, self.servers = session, trimtab, servers

    async def infer(self, model: str) -> None:
        url = f"{self.servers[model]}/v2/models/{model}/infer"
        async with self.session.post(url, json=request_for(model)) as reply:
            await reply.read()

    async def wait_until_ready(self, model: str) -> None:
        for _ in range(240):
            try:
                return await self.infer(model)
            except aiohttp.ClientError:
                await asyncio.sleep(0.5)
        sys.exit(f"MLServer did not start with {model}")

    async def measure(self, model: str, binary: str) -> Json:
        with tempfile.NamedTemporaryFile("w") as sample:
            json.dump(request_for(model), sample)
            sample.flush()
            process = await asyncio.create_subprocess_exec(
                *(binary, "profile", "--url", self.trimtab, "--server", self.servers[model]),
                *("--model", model, "--hardware", "one-core", "--batches", "1"),
                *("--sample", sample.name, "--min-repeats", "540"),
            )
            if await process.wait() != 0:
                sys.exit(f"trimtab profile failed on {model}")
        async with self.session.get(f"{self.trimtab}/v1/measurements?model={model}") as reply:
            run: Json = (await reply.json())["items"][0]
            return run

    async def ask(self, path: str, body: Json) -> Json:
        async with self.session.post(f"{self.trimtab}/v1/{path}", json=body) as reply:
            answer: Json = await reply.json()
            return answer

    async def plan(self, runs: list[Json], utilization: float) -> Json:
        stages = [{"name": model, "variants": [model], "max_replicas": 1} for model in MODELS]
        resources = {
            "hardware": [{"name": "one-core", "cost_per_hour": 0.05, "cpus": 1}],
            "pipelines": [{"name": "mlserver", "slo": {"factor": 12}, "stages": stages}],
        }
        await self.ask("apply", resources)
        rate_rps = utilization * 1000 / max(run["latency_ms"] for run in runs)
        return await self.ask("pipelines/mlserver/plan", {"rate_rps": rate_rps})

    async def send_load(self, rate_rps: float, seconds: float) -> list[float]:
        """Open loop: a request's latency counts from when it was due, however late it was sent."""

        async def request(due: float) -> float:
            for model in MODELS:
                await self.infer(model)
            return 1000 * (time.perf_counter() - due)

        gaps, due, requests = random.Random(0), time.perf_counter(), []
        for _ in range(int(rate_rps * seconds)):
            due += gaps.expovariate(rate_rps)
            await asyncio.sleep(due - time.perf_counter())
            requests.append(asyncio.create_task(request(due)))
        return await asyncio.gather(*requests)


def p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[98]


async def compare(arguments: argparse.Namespace, urls: dict[str, str]) -> float:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
        check = Check(session, arguments.trimtab, urls)
        await asyncio.gather(*map(check.wait_until_ready, MODELS))
        # Side by side, as they will run: cores that share a cache slow each other down.
        runs = await asyncio.gather(*(check.measure(model, arguments.binary) for model in MODELS))
        for run in runs:
            print(f"{run['model']}: {run['latency_ms']:.1f} ms, p99 {run['latency_p99_ms']:.1f} ms")
        plan = await check.plan(runs, arguments.utilization)
        latencies_ms = await check.send_load(plan["rate_rps"], arguments.seconds)
    real_ms, predicted_ms = p99(latencies_ms), float(plan["latency_ms"])
    error = predicted_ms / real_ms - 1
    print(f"{len(latencies_ms)} requests at {plan['rate_rps']:.1f} a second")
    print(f"p99: predicted {predicted_ms:.1f} ms, real {real_ms:.1f} ms, error {error:+.1%}")
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trimtab", default="http://127.0.0.1:8080")
    parser.add_argument("--binary", default="trimtab")
    parser.add_argument("--utilization", type=float, default=0.6, help="of the slower stage")
    parser.add_argument("--seconds", type=float, default=180)
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as servers:
        urls = {
            model: servers.enter_context(mlserver(model, cores[index % len(cores)]))
            for index, model in enumerate(MODELS)
        }
        error = asyncio.run(compare(arguments, urls))
    sys.exit(0 if abs(error) <= 0.2 else 1)


if __name__ == "__main__":
    main()
