"""The language-model profiler against a real llama.cpp server."""

from collections.abc import Iterator
from subprocess import CompletedProcess

import pytest
from llama_server import CONTEXT_TOKENS, MODEL, llama_server

from processes import run
from service import BINARY, Service


@pytest.fixture(scope="module")
def llama_url() -> Iterator[str]:
    with llama_server(layers=2, width=128) as url:
        yield url


def profile(service: Service, url: str, options: str) -> CompletedProcess[str]:
    subject = f"--server {url} --model tiny --served-as {MODEL} --hardware cpu"
    return run(BINARY, "profile", "--url", service.url, *f"{subject} {options}".split())


def test_it_chooses_runs_that_fit_the_context_and_repeats_none(
    service: Service, llama_url: str
) -> None:
    done = profile(service, llama_url, "--max-sequences 4 --rounds 2")
    assert done.returncode == 0, done.stderr
    runs = service.get("/v1/benchmarks?model=tiny").json()["items"]
    assert sorted(each["concurrency"] for each in runs) == [1, 1, 1, 4, 4, 4]
    longest = max(1.5 * (each["prompt_tokens"] + each["output_tokens"]) for each in runs)
    assert 0.9 * CONTEXT_TOKENS < longest < CONTEXT_TOKENS
    for each in runs:
        assert each["requests"] == 8
        assert 0 < each["tpot_mean_ms"] < each["latency_mean_ms"]
        assert 0 < each["ttft_p50_ms"] <= each["ttft_p99_ms"] <= each["latency_p99_ms"]
        # By Little's law, and with room for rounding: no more are in flight than there are clients.
        assert each["throughput_rps"] * each["latency_mean_ms"] / 1000 < 1.01 * each["concurrency"]

    again = profile(service, llama_url, "--max-sequences 4")
    assert "stored already" in again.stdout, again.stderr


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ("--prompt-tokens 5000 --output-tokens 8", "exceeds the available context"),
        ("--prompt-tokens 8 --output-tokens 5000", "the server wrote"),
    ],
)
def test_lengths_past_the_real_context_store_nothing(
    lengths: str, cause: str, service: Service, llama_url: str
) -> None:
    done = profile(service, llama_url, f"{lengths} --concurrency 1 --context-tokens 9000")
    assert cause in done.stderr
    assert service.get("/v1/benchmarks").json()["items"] == []
