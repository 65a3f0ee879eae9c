"""Several instances on one database."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

import pytest

from pipelines import Pipeline, target
from service import FullReply, Service, StartService
from waiting import becomes, until
from web import Json

T = TypeVar("T")

SEARCH = "/v1/pipelines/search"


@pytest.fixture
def instances(start_service: StartService) -> list[Service]:
    return [start_service() for _ in range(3)]


def at_once(calls: Sequence[Callable[[], T]]) -> list[T]:
    barrier = threading.Barrier(len(calls))

    def together(call: Callable[[], T]) -> T:
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(together, calls))


def all_answer(instances: list[Service], path: str, status: int = 200, **fields: object) -> None:
    def agrees(instance: Service) -> bool:
        reply = instance.get(path)
        return reply.status == status and fields.items() <= json.loads(reply.text).items()

    for instance in instances:
        until(partial(agrees, instance))


def test_four_start_at_once_on_an_empty_database(
    database_url: str, cleanup: ExitStack, tmp_path: Path
) -> None:
    env = {"DATABASE_URL": database_url}
    instances = [Service(tmp_path / f"{number}.log", [], env) for number in range(4)]
    for instance in instances:
        cleanup.callback(instance.stop)
    for number, instance in enumerate(instances):
        instance.wait_until_listening()
        instance.put(f"/v1/models/m{number}", {"accuracy": 0.5}).ok()

    for number in range(4):
        all_answer(instances, f"/v1/models/m{number}")


def test_four_that_start_at_once_load_the_demo_once(
    database_url: str, cleanup: ExitStack, tmp_path: Path
) -> None:
    env = {"DATABASE_URL": database_url}
    instances = [Service(tmp_path / f"{number}.log", ["--demo"], env) for number in range(4)]
    for instance in instances:
        cleanup.callback(instance.stop)
    for instance in instances:
        instance.wait_until_listening()
        assert len(instance.get("/v1/uploads").json()["items"]) == 2  # One for each file.
    all_answer(instances, "/v1/pipelines/demo-live/decision")


def test_writes_and_deletes_are_seen_by_the_others(instances: list[Service]) -> None:
    first, second, third = instances
    first.put("/v1/hardware/l4", {"cost_per_hour": 1}).ok()
    all_answer(instances, "/v1/hardware/l4", cost_per_hour=1)
    second.put("/v1/hardware/l4", {"cost_per_hour": 2}).ok()
    all_answer(instances, "/v1/hardware/l4", cost_per_hour=2)

    rows = "model,hardware,batch,latency_ms\nsmall,l4,1,4\nsmall,l4,8,12\n"
    upload = third.post("/v1/measurements", rows).json()["upload"]
    all_answer(instances, "/v1/models/small/profiles/l4")
    first.post(f"/v1/uploads/{upload}/revert", "").ok()
    all_answer(instances, "/v1/measurements", items=[])

    second.delete("/v1/hardware/l4").ok()
    all_answer(instances, "/v1/hardware/l4", 404)


@pytest.mark.parametrize("sees_the_gap", [True, False], ids=["slowly", "at once"])
def test_a_pipeline_made_anew_keeps_nothing_of_the_old_one(
    sees_the_gap: bool, instances: list[Service]
) -> None:
    old = Pipeline(instances[0], [target("large")])
    old.observe(100)
    old.pin(replicas=40)
    all_answer(instances, f"{SEARCH}/stages/rank/replicas", replicas=40)

    instances[0].delete(SEARCH).ok()
    if sees_the_gap:
        all_answer(instances, f"{SEARCH}/decision", 404)
    new = Pipeline(instances[0], [target("large")])
    all_answer(instances, f"{SEARCH}/decision", 409)
    all_answer(instances, f"{SEARCH}/override", 404)

    decision = instances[1].post(f"{SEARCH}/observations", {"rate_rps": 100}).json()
    assert decision["sequence"] == 1
    all_answer(instances, f"{SEARCH}/decision", sequence=1, stages=decision["stages"])
    assert new.replicas() != 40
    assert len(instances[2].get(f"{SEARCH}/decisions").json()["items"]) == 1


def test_a_wait_on_one_instance_ends_with_a_decision_on_another(instances: list[Service]) -> None:
    pipeline = Pipeline(instances[0], [target("large")])
    pipeline.observe(100)
    all_answer(instances, f"{SEARCH}/decision", sequence=1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(instances[1].get, f"{SEARCH}/decision?after=1&wait_s=300")
        pipeline.pin(replicas=40)
        assert waiting.result().json()["sequence"] == 2


@pytest.mark.parametrize(("pipelines", "sources"), [(1, 9), (10, 3)], ids=["one", "many"])
def test_concurrent_observations_give_one_gapless_sequence(
    pipelines: int, sources: int, instances: list[Service]
) -> None:
    stage = {"max_replicas": 10_000}
    paths = [
        Pipeline(instances[0], [target("large")], f"p{number}", stage).path
        for number in range(pipelines)
    ]
    all_answer(instances, paths[-1])

    def report_a_rising_load(path: str, source: int) -> list[tuple[str, Json]]:
        instance = instances[source % len(instances)]
        bodies = [{"source": f"s{source}", "rate_rps": 50 * 1.25**step} for step in range(20)]
        return [(path, instance.post(f"{path}/observations", body).json()) for body in bodies]

    reporters = [partial(report_a_rising_load, path, n) for path in paths for n in range(sources)]
    answers = [answer for each in at_once(reporters) for answer in each]

    for path in paths:
        log = instances[0].get(f"{path}/decisions?limit=1000").json()["items"]
        assert len(log) >= 5
        assert [entry["sequence"] for entry in log] == list(range(len(log), 0, -1))
        logged = {entry["sequence"]: entry["stages"] for entry in log}
        for decision in (decision for of, decision in answers if of == path):
            assert decision["stages"] == logged[decision["sequence"]]

        def latest(path: str = path) -> set[int]:
            newest = instances[0].get(f"{path}/decisions?limit=1").json()["items"][0]
            served = [instance.get(f"{path}/decision").json() for instance in instances]
            return {decision["sequence"] for decision in [newest, *served]}

        until(latest, lambda sequences: len(sequences) == 1)


def test_of_concurrent_edits_of_one_version_exactly_one_wins(instances: list[Service]) -> None:
    Pipeline(instances[0], [target("large")])
    all_answer(instances, SEARCH)

    def edit(instance: Service, read: FullReply, latency_ms: int) -> FullReply:
        body = json.dumps({**read.json(), "slo": {"latency_ms": latency_ms}}).encode()
        return instance.exchange("PUT", SEARCH, {"If-Match": read.headers["ETag"]}, body)

    def tags() -> set[str]:
        return {instance.exchange("GET", SEARCH).headers["ETag"] for instance in instances}

    for first_ms in range(400, 1000, 100):
        read = instances[0].exchange("GET", SEARCH)
        editors = enumerate(instances * 3, start=first_ms)
        replies = at_once([partial(edit, instance, read, ms) for ms, instance in editors])

        assert sorted(reply.status for reply in replies) == [200] + [412] * 8
        winner = next(reply for reply in replies if reply.status == 200)
        becomes(tags, {winner.headers["ETag"]})
        all_answer(instances, SEARCH, slo=winner.json()["slo"])
