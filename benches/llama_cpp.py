"""Checks a language model's plans against a real llama.cpp server.

Serves a small model on loopback, measures it with `trimtab profile`, plans one replica from that,
sends Poisson load at the planned rates, and prints the real percentiles beside the predicted.

    pip install gguf aiohttp
    cargo build --release
    DATABASE_URL=postgres://... python benches/llama_cpp.py

It needs `llama-server` and `psql` on PATH, and two idle cores: one serves, and one sends the load.
TRIMTAB_BINARY names another build. Batching gains little on a CPU, so this tests the profiler, the
fit and the queue, and not how a GPU behaves.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

import aiohttp
from llama_server import BATCH_TOKENS, MODEL, SEQUENCES, WORDS, llama_server
from service.harness import Service, serve

HARDWARE = "one-core"
# Steps of several milliseconds, beside which the time in HTTP is small.
LAYERS, WIDTH = 4, 512
# Prefill and decoding each take about half of such a request. The profiler's shortest prompt is an
# eighth of this. Keep that at 32 or more: llama.cpp runs fewer tokens without BLAS, so that 31 take
# longer than 33, which no step time that rises with its tokens can fit.
PROMPT_TOKENS, OUTPUT_TOKENS = 256, 32
LENGTH_SPREAD = 0.5
PERCENTILES = (50, 90, 99)
METRICS = ("ttft_ms", "tpot_ms")
# No replica misses this, so that a plan is only a prediction.
LOOSE_SLO_MS = 60_000

Json = dict[str, Any]


@dataclass
class Timing:
    ttft_ms: float
    tpot_ms: float


def profile(trimtab: Service, url: str, rounds: int) -> float:
    """Returns the highest throughput that was measured at the lengths to plan for."""
    options = (
        f"--protocol openai --server {url} --model {MODEL} --hardware {HARDWARE} "
        f"--prompt-tokens {PROMPT_TOKENS} --output-tokens {OUTPUT_TOKENS} --rounds {rounds} "
        f"--max-sequences {SEQUENCES} --max-batch-tokens {BATCH_TOKENS}"
    )
    print("Profiling, which takes a few minutes.", flush=True)
    print(trimtab.command("profile", *options.split()), flush=True)
    runs = json.loads(trimtab.send("GET", f"/v1/benchmarks?model={MODEL}"))["items"]
    own = [run for run in runs if run["prompt_tokens"] == PROMPT_TOKENS]
    return max(float(run["throughput_rps"]) for run in own)


def plan(trimtab: Service, rate_rps: float, percentile: int) -> Json:
    lengths = {
        "prompt_tokens": {"mean": PROMPT_TOKENS, "spread": LENGTH_SPREAD},
        "output_tokens": {"mean": OUTPUT_TOKENS, "spread": LENGTH_SPREAD},
    }
    stage = {
        "name": "answer",
        "variants": [MODEL],
        "batches": [SEQUENCES],
        "max_replicas": 1,
        "lengths": lengths,
    }
    slo = {"percentile": percentile, **dict.fromkeys(METRICS, LOOSE_SLO_MS)}
    trimtab.send("PUT", "/v1/pipelines/chat", {"slo": slo, "stages": [stage]})
    answer: Json = json.loads(trimtab.send("GET", f"/v1/pipelines/chat/plan?rate_rps={rate_rps}"))
    if not answer["feasible"]:
        sys.exit(f"No plan covers {rate_rps:.2f} requests a second: {answer['reasons']}")
    return answer


def draw_request(draws: random.Random) -> Json:
    def length(mean: int) -> int:
        return round(mean * draws.uniform(1 - LENGTH_SPREAD, 1 + LENGTH_SPREAD))

    return {
        "model": MODEL,
        "prompt": draws.choices(range(WORDS), k=length(PROMPT_TOKENS)),
        "max_tokens": length(OUTPUT_TOKENS),
        "ignore_eos": True,
        "stream": True,
    }


async def complete(session: aiohttp.ClientSession, request: Json, due: float) -> Timing:
    """Its times count from when it was due, however late it was sent."""
    arrivals, event = [], {}
    async with session.post("/v1/completions", json=request) as reply:
        async for line in reply.content:
            if line.startswith(b"data: {"):
                arrivals.append(time.perf_counter())
                event = json.loads(line.removeprefix(b"data: "))
    tokens = request["max_tokens"]
    if event.get("usage", {}).get("completion_tokens") != tokens:
        raise RuntimeError(f"a request for {tokens} tokens ended with {event}")
    return Timing(1000 * (arrivals[0] - due), 1000 * (arrivals[-1] - arrivals[0]) / (tokens - 1))


async def send_load(url: str, rate_rps: float, count: int) -> list[Timing]:
    """Poisson arrivals, given their count: uniform times, so that the rate is just as planned."""
    draws = random.Random(0)
    offsets_s = sorted(draws.uniform(0, count / rate_rps) for _ in range(count))
    # An open connection would hold one of the server's few threads.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(url, connector=connector, raise_for_status=True) as session:
        began, requests = time.perf_counter(), []
        for offset_s in offsets_s:
            request, due = draw_request(draws), began + offset_s
            await asyncio.sleep(due - time.perf_counter())
            requests.append(asyncio.create_task(complete(session, request, due)))
        return await asyncio.gather(*requests)


def print_comparison(plans: dict[int, Json], timings: list[Timing]) -> None:
    print(f"{'':10}{'real ms':>10}{'predicted':>11}{'error':>8}")
    for metric in METRICS:
        times_ms = [getattr(timing, metric) for timing in timings]
        cuts = statistics.quantiles(times_ms, n=100, method="inclusive")
        for percentile, answer in plans.items():
            real, predicted = cuts[percentile - 1], answer[metric]
            name = f"{metric.removesuffix('_ms').upper()} p{percentile}"
            print(f"{name:10}{real:10.1f}{predicted:11.1f}{predicted / real - 1:+8.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--loads",
        type=float,
        nargs="+",
        default=[0.4, 0.7],
        help="as shares of the highest measured throughput",
    )
    parser.add_argument("--requests", type=int, default=600, help="at each load")
    parser.add_argument("--rounds", type=int, default=12, help="of `trimtab profile`")
    arguments = parser.parse_args()
    with llama_server(LAYERS, WIDTH) as url, serve() as trimtab:
        trimtab.send("PUT", f"/v1/hardware/{HARDWARE}", {"cost_per_hour": 0.05, "cpus": 1})
        highest_rps = profile(trimtab, url, arguments.rounds)
        for load in arguments.loads:
            rate_rps = load * highest_rps
            plans = {percentile: plan(trimtab, rate_rps, percentile) for percentile in PERCENTILES}
            print(f"\n{arguments.requests} requests at {rate_rps:.2f} a second ({load:.0%} load)")
            print_comparison(plans, asyncio.run(send_load(url, rate_rps, arguments.requests)))


if __name__ == "__main__":
    main()
