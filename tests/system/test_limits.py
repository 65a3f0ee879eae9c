"""The limits in docs/running.md: each is refused by name, in bounded memory."""

import json
import os
import re
import select
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from pipelines import Pipeline, target
from processes import repeating
from service import Service, StartService
from waiting import DEADLINE_S, until
from web import Json, Reply

MIB = 1 << 20
# Eight times the largest body.
MOST_MEMORY_MIB = 512
SEARCH = "/v1/pipelines/search"
HEADER = "model,hardware,batch,latency_ms\n"
RUNS = {"model": "large", "hardware": "l4", "batch": 1}


def peak_memory_mib(service: Service) -> float:
    status = Path(f"/proc/{service.process.child.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024


def cpu_seconds(service: Service) -> float:
    fields = Path(f"/proc/{service.process.child.pid}/stat").read_text().rsplit(")")[-1].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@pytest.fixture
def service(start_service: StartService) -> Iterator[Service]:
    """An autoscaler reads from it throughout, and its memory is checked at the end."""
    service = start_service()
    pipeline = Pipeline(service, [target("large")])
    pipeline.observe(100)

    def autoscale() -> None:
        assert pipeline.replicas()

    with repeating(autoscale, every_s=0.1):
        yield service
    autoscale()
    print(f"peak memory: {peak_memory_mib(service):.0f} MiB")
    assert peak_memory_mib(service) < MOST_MEMORY_MIB


def assert_refused(reply: Reply, *words: str, status: int = 422) -> None:
    assert (reply.status, reply.content_type) == (status, "application/problem+json"), reply
    detail = json.loads(reply.text)["detail"]
    assert all(word in detail for word in words), detail


def pipeline_of(*stages: Json) -> Json:
    named = [{"name": f"s{n}", "variants": ["large"], **stage} for n, stage in enumerate(stages)]
    return {"slo": {"latency_ms": 10_000}, "stages": named}


def add_models(service: Service, count: int, batches: list[int]) -> list[str]:
    names = [f"m{number}" for number in range(count)]
    models = [{"name": name, "accuracy": 0.99 - n / 1000} for n, name in enumerate(names)]
    runs = [
        {**RUNS, "model": name, "batch": batch, "latency_ms": (100 - n) * (4 + batch) / 50}
        for n, name in enumerate(names)
        for batch in batches
    ]
    service.post("/v1/apply", {"models": models, "measurements": runs}).ok()
    return names


@pytest.mark.parametrize("chunked", [False, True], ids=["announced", "chunked"])
@pytest.mark.parametrize(
    ("path", "content", "most_mib"),
    [
        (f"{SEARCH}/observations", b'{"rate_rps": 100}', 2),
        ("/v1/models", b'[{"name": "m"}]', 64),
    ],
    ids=["document", "file"],
)
def test_a_body_may_reach_its_limit_but_not_pass_it(
    path: str, content: bytes, most_mib: int, chunked: bool, service: Service
) -> None:
    def send(size: int) -> Reply:
        body = content.ljust(size)
        pieces = (body[start : start + MIB] for start in range(0, size, MIB))
        return service.exchange("POST", path, body=pieces if chunked else body)

    send(most_mib * MIB).ok()
    assert_refused(send(most_mib * MIB + 1), f"{most_mib} MiB", status=413)


def begin(service: Service, path: str, size: int, cleanup: ExitStack) -> HTTPConnection:
    """Announces a body, and returns once the service has asked for it or refused it."""
    connection = cleanup.enter_context(closing(service.connect()))
    connection.request("POST", path, None, {"Content-Length": str(size), "Expect": "100-continue"})
    assert select.select([connection.sock], [], [], DEADLINE_S)[0]
    return connection


def reply_on(connection: HTTPConnection) -> Reply:
    answer = connection.getresponse()
    return Reply(answer.status, answer.read().decode(), answer.headers["Content-Type"])


def test_a_huge_body_is_refused_before_it_is_sent(service: Service, cleanup: ExitStack) -> None:
    for path in ["/v1/measurements", "/v1/hardware", "/v1/apply", f"{SEARCH}/replays"]:
        assert_refused(reply_on(begin(service, path, 1 << 40, cleanup)), "64 MiB", status=413)


def test_an_endless_body_is_cut_off(service: Service) -> None:
    with pytest.raises(ConnectionError):
        service.exchange("POST", "/v1/measurements", body=(b" " * MIB for _ in range(1024)))


def test_large_bodies_beyond_the_room_get_429_and_hold_up_no_observation(service: Service) -> None:
    with ExitStack() as senders:
        for _ in range(2):
            begin(service, "/v1/measurements", 64 * MIB, senders)
        assert_refused(service.post("/v1/models", [{"name": "m"}]), "large bodies", status=429)
        service.post(f"{SEARCH}/observations", {"rate_rps": 100}).ok()

    until(lambda: service.post("/v1/models", [{"name": "m"}]).status == 200)


def test_many_large_bodies_at_once_are_not_all_kept(service: Service) -> None:
    def send(_: int) -> int:
        pieces = (piece.ljust(MIB) for piece in [b"[]"] + [b""] * 59)
        return service.exchange("POST", "/v1/models", body=pieces).status

    with ThreadPoolExecutor(16) as pool:
        statuses = set(pool.map(send, range(16)))
    assert statuses in ({429}, {200, 429})


def test_an_upload_may_have_500_000_rows(service: Service) -> None:
    rows = HEADER + "m,l4,1,5\n" * 500_000
    assert_refused(service.post("/v1/measurements", rows + "m,l4,1,5\n"), "500000")
    assert service.post("/v1/measurements", rows).json()["measurements"] == 500_000


def filled(start: str, row: str, end: str = "") -> str:
    """The largest body of this form. A `#` in the row becomes a number, to tell rows apart."""
    count = (64 * MIB - len(start + end)) // len(row.replace("#", "000000"))
    if "#" not in row:
        return start + row * count + end
    before, after = row.split("#")
    return start + "".join(f"{before}{number:06x}{after}" for number in range(count)) + end


RUN = '{"model":"m","hardware":"l4","batch":1,"latency_ms":5}'
FULL_BODIES = {
    "measurements as CSV": ("/v1/measurements", "500000", HEADER, "m,l4,1,5\n"),
    "measurements as JSON": ("/v1/measurements", "500000", "[", f"{RUN},", f"{RUN}]"),
    "measurements as YAML": ("/v1/apply", "", "measurements:\n", f"- {RUN}\n"),
    "models as CSV": ("/v1/models", "500000", "model,accuracy\n", "#,1\n"),
    "models as JSON": ("/v1/models", "500000", "[", '{"name":"#"},', '{"name":"m"}]'),
    "empty hardware as JSON": ("/v1/hardware", "", "[", "{},", "{}]"),
    "a manifest as JSON": ("/v1/apply", "", '{"hardware":[', "{},", "{}]}"),
    "empty timings as JSON": ("/v1/operators", "", "[", "{},", "{}]"),
    "one row of empty cells": ("/v1/measurements", "", HEADER, ","),
    "one sample's labels": ("/v1/telemetry", "", "DCGM_FI_DEV_POWER_USAGE{", 'a#="",', "} 1\n"),
    "a trace as CSV": (f"{SEARCH}/replays", "", "requests\n", "1\n"),
    "a trace as JSON": (f"{SEARCH}/replays", "", '{"requests":[', "1,", "1]}"),
}


@pytest.mark.parametrize("name", FULL_BODIES)
def test_a_full_body_of_tiny_rows_is_refused(name: str, service: Service) -> None:
    path, limit, *form = FULL_BODIES[name]
    assert_refused(service.post(path, filled(*form)), limit)


def test_a_name_may_have_200_bytes(service: Service) -> None:
    uses: list[Callable[[str], Reply]] = [
        lambda name: service.put(f"/v1/models/{name}", {}),
        lambda name: service.put(f"/v1/hardware/{name}", {}),
        lambda name: service.put(f"/v1/pipelines/{name}", pipeline_of({})),
        lambda name: service.put("/v1/pipelines/p", pipeline_of({"name": name})),
        lambda name: service.post("/v1/measurements", f"{HEADER}{name},l4,1,5"),
        lambda name: service.post(f"{SEARCH}/observations", {"source": name, "rate_rps": 1}),
    ]
    for use in uses:
        use("n" * 200).ok()
        assert_refused(use("n" * 201), "200 bytes")
    assert_refused(service.post("/v1/models", [{"name": "ö" * 101}]), "200 bytes")


def test_a_pipeline_has_limits_on_its_size(service: Service) -> None:
    def put(*stages: Json) -> Reply:
        return service.put("/v1/pipelines/p", pipeline_of(*stages))

    put(*[{}] * 32).ok()
    assert_refused(put(*[{}] * 33), "stages", "32")

    models = add_models(service, 65, [1, 256])
    put({"variants": models[:64]}).ok()
    assert_refused(put({"variants": models}), "variants", "64")

    # Each layer of two stages doubles the routes.
    layers: list[Json] = [{"after": []}] * 2
    layers += [{"after": [f"s{n // 2 * 2}", f"s{n // 2 * 2 + 1}"]} for n in range(14)]
    put(*layers[:14]).ok()
    assert_refused(put(*layers), "128 routes")

    wide = {"variants": models[:50], "batches": list(range(1, 251))}
    plan = "/v1/pipelines/p/plan?rate_rps=1"
    put(*[wide] * 8).ok()
    service.get(plan).ok()
    # The count moves with the measurements, so it is judged when the pipeline is used.
    put(*[wide] * 8, {}).ok()
    assert_refused(service.get(plan), "100000 combinations")


def test_a_batch_a_replica_count_and_a_rate_have_limits(service: Service) -> None:
    other = "/v1/pipelines/p"
    uses: list[tuple[str, int, Callable[[int], Reply]]] = [
        ("batch", 65_536, lambda n: service.post("/v1/measurements", f"{HEADER}m,l4,{n},5")),
        ("max_replicas", 10_000, lambda n: service.put(other, pipeline_of({"max_replicas": n}))),
        ("rate_rps", 10**8, lambda n: service.get(f"{SEARCH}/plan?rate_rps={n}")),
        ("rate_rps", 10**8, lambda n: service.post(f"{SEARCH}/observations", {"rate_rps": n})),
    ]
    for field, most, use in uses:
        use(most).ok()
        assert_refused(use(most + 1), field, str(most))


def test_a_report_has_limits(service: Service) -> None:
    def observe(**fields: object) -> Reply:
        return service.post(f"{SEARCH}/observations", {"rate_rps": 1, "window_s": 600, **fields})

    def running(**fields: object) -> Reply:
        return observe(stages=[{"name": "rank", **fields}])

    pools = [{**RUNS, "batch": batch} for batch in range(1, 34)]
    running(pools=pools[:32], backlog=10**9).ok()
    assert_refused(running(pools=pools), "32 pools")
    assert_refused(running(backlog=10**9 + 1), "backlog", "1000000000")
    for number in range(255):
        observe(source=f"s{number}").ok()
    assert_refused(observe(source="another"), "source", "256")


def test_a_latency_a_price_and_a_time_have_limits(service: Service) -> None:
    upload = service.post("/v1/measurements", [{**RUNS, "latency_ms": 86_400_001}])
    assert_refused(upload, "latency_ms", "86400000")
    assert_refused(service.get("/v1/telemetry?gpu=g&from=1969-12-31T00:00:00Z"), "from", "1970")
    price = service.put("/v1/hardware/l4", {"cost_per_hour": 10**9 + 1})
    assert_refused(price, "cost_per_hour", "1000000000")


def test_simulations_and_replays_have_limits(service: Service) -> None:
    fanned = "/v1/pipelines/fanned"
    service.put(fanned, pipeline_of({"name": "rank", "fanout": 8})).ok()

    def simulate(path: str, requests: int) -> Reply:
        stages = [{"name": "rank", **RUNS, "replicas": 5}]
        body = {"method": "simulation", "rate_rps": 10, "requests": requests, "stages": stages}
        return service.post(f"{path}/evaluations", body)

    def replay(path: str, rate_rps: int, seconds: int) -> Reply:
        return service.post(f"{path}/replays", {"rates_rps": [rate_rps] * seconds})

    assert_refused(simulate(SEARCH, 10_000_001), "requests", "10000000")
    assert_refused(simulate(fanned, 5_000_001), "requests", "5000000")
    assert_refused(replay(SEARCH, 1, 8 * 86_400 + 1), "691200 seconds")
    assert_refused(replay(SEARCH, 1_000_001, 1), "rates_rps", "1000000")
    assert_refused(replay(SEARCH, 1_000_000, 101), "100000000 requests")
    assert_refused(replay(fanned, 100_000, 400), "300000000 items")


def test_a_replay_that_would_hold_millions_of_requests_is_refused(service: Service) -> None:
    patient = {**pipeline_of({}), "slo": {"latency_ms": 30_000}}
    service.put("/v1/pipelines/p", patient).ok()
    flood = {"rates_rps": [999_000], "step_s": 60}
    assert_refused(service.post("/v1/pipelines/p/replays", flood), "at once")


LONG_REPLAY = json.dumps({"rates_rps": [140] * 8, "step_s": 86_400, "interval_s": 1}).encode()


def test_replays_whose_callers_hang_up_are_cancelled(service: Service) -> None:
    with ExitStack() as callers:
        replays = send_together(service, f"{SEARCH}/replays", LONG_REPLAY, 17, callers)
        assert_one_is_turned_away(service, replays)
        begun = cpu_seconds(service)
        until(lambda: cpu_seconds(service) > begun + 2)

    def busy_share() -> float:
        before = cpu_seconds(service)
        time.sleep(1)
        return cpu_seconds(service) - before

    until(busy_share, lambda share: share < 0.2, s=5)
    service.post(f"{SEARCH}/replays", {"rates_rps": [1]}).ok()


def test_no_replay_outlives_the_grace_after_sigterm(
    start_service: StartService, cleanup: ExitStack
) -> None:
    service = start_service()
    Pipeline(service, [target("large")])
    replays = send_together(service, f"{SEARCH}/replays", LONG_REPLAY, 17, cleanup)
    assert_one_is_turned_away(service, replays)
    service.process.child.terminate()
    # The chart gives it this long.
    assert service.process.child.wait(timeout=30) == 0


def assert_one_is_turned_away(service: Service, connections: list[HTTPConnection]) -> None:
    """Reads answers as they come, up to the first 429. Decisions must go on meanwhile."""
    waiting = {connection.sock: connection for connection in connections}
    while waiting:
        first = select.select(list(waiting), [], [], DEADLINE_S)[0][0]
        if (reply := reply_on(waiting.pop(first))).status == 429:
            break
    assert_refused(reply, "heavy work", status=429)
    service.post(f"{SEARCH}/observations", {"rate_rps": 100}).ok()


def send_together(
    service: Service, path: str, body: bytes, count: int, cleanup: ExitStack
) -> list[HTTPConnection]:
    """Holds the last byte of each back, so that all are complete at nearly the same moment."""
    connections = [cleanup.enter_context(closing(service.connect())) for _ in range(count)]
    for connection in connections:
        connection.request("POST", path, body[:-1], {"Content-Length": str(len(body))})
    for connection in connections:
        connection.send(body[-1:])
    return connections


def test_the_seventeenth_replay_gets_429(service: Service, cleanup: ExitStack) -> None:
    day = json.dumps({"rates_rps": [500], "step_s": 86_400}).encode()
    replays = send_together(service, f"{SEARCH}/replays", day, 17, cleanup)
    assert_one_is_turned_away(service, replays)
    assert service.get(f"{SEARCH}/plan?rate_rps=100").json()["feasible"]


def test_too_many_solves_get_429(service: Service, cleanup: ExitStack) -> None:
    wide = {"variants": add_models(service, 64, [1, 64]), "batches": list(range(1, 65))}
    limited = {**pipeline_of(*[wide] * 16), "limits": {"max_cost_per_hour": 200}}
    service.put("/v1/pipelines/p", limited).ok()
    solves = send_together(service, "/v1/pipelines/p/plan", b'{"rate_rps": 500}', 400, cleanup)
    assert_one_is_turned_away(service, solves)


def test_too_many_uploads_get_429(service: Service, cleanup: ExitStack) -> None:
    rows = (HEADER + "m,l4,1,5\n" * 20_000).encode()
    uploads = send_together(service, "/v1/measurements?dry_run=true", rows, 400, cleanup)
    assert_one_is_turned_away(service, uploads)
