"""The service is killed, and its database goes away."""

import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count

import pytest

from pipelines import Pipeline, target
from postgres import Proxy, inserts_waiting, locked, own_postgres, sql
from service import Service, StartService
from waiting import becomes, until
from web import Json, Reply

MODELS, BATCHES, REPEATS = 20, 8, 150
ROWS = MODELS * BATCHES * REPEATS
REPLICAS = "/v1/pipelines/search/stages/rank/replicas"
OBSERVATIONS = "/v1/pipelines/search/observations"
GAUGES = ["trimtab_stage_replicas{", "trimtab_target_replicas{"]


def upload(service: Service, number: int) -> Reply:
    """Each upload has models of its own, named after its number."""
    rows = "".join(
        f"{number}-{model},l4,{batch},{10 + batch}\n" * REPEATS
        for model in range(MODELS)
        for batch in range(1, BATCHES + 1)
    )
    return service.post("/v1/measurements", f"model,hardware,batch,latency_ms\n{rows}")


def listed(service: Service, path: str) -> Iterator[Json]:
    page = service.get(f"{path}?limit=1000").json()
    yield from page["items"]
    while cursor := page["next_cursor"]:
        page = service.get(f"{path}?limit=1000&cursor={cursor}").json()
        yield from page["items"]


def whole_uploads(service: Service, database_url: str) -> set[int]:
    """The numbers of the stored uploads, none of which may lack anything."""
    models = Counter(int(each["name"].split("-")[0]) for each in listed(service, "/v1/models"))
    rows: Counter[int] = Counter()
    for point in listed(service, "/v1/measurements"):
        rows[int(point["model"].split("-")[0])] += point["repeats"]
    assert models == dict.fromkeys(models, MODELS)
    assert rows == dict.fromkeys(models, ROWS)
    assert [each["measurements"] for each in listed(service, "/v1/uploads")] == [ROWS] * len(models)
    stored = sql(database_url, "select sum(json_array_length(runs::json)) from measurements")
    assert int(stored) == ROWS * len(models)
    return set(models)


def test_a_kill_during_uploads_loses_nothing_acknowledged_and_leaves_no_half(
    start_service: StartService, database_url: str
) -> None:
    numbers, acknowledged = count(), set[int]()

    def upload_until_cut_off(service: Service) -> None:
        while (reply := upload(service, number := next(numbers))).status:
            reply.ok()
            acknowledged.add(number)

    service = start_service()
    for share_of_an_upload in [0.1, 0.4, 0.7, 0.9, 1.0, 1.3, 1.8]:
        started = time.monotonic()
        upload(service, number := next(numbers)).ok()
        acknowledged.add(number)
        upload_s = time.monotonic() - started
        with ThreadPoolExecutor() as pool:
            streams = [pool.submit(upload_until_cut_off, service) for _ in range(2)]
            time.sleep(share_of_an_upload * upload_s)
            service.process.child.kill()
        for stream in streams:
            stream.result()

        service = start_service()
        assert acknowledged <= whole_uploads(service, database_url)


@pytest.mark.parametrize("table", ["documents", "measurements", "measured_models"])
def test_a_kill_in_the_middle_of_the_transaction_leaves_nothing(
    table: str, start_service: StartService, database_url: str
) -> None:
    service = start_service()
    upload(service, 1).ok()
    with ThreadPoolExecutor() as pool, locked(database_url, table, "share"):
        cut_off = pool.submit(upload, service, 2)
        until(lambda: inserts_waiting(database_url))
        service.process.child.kill()
        assert cut_off.result().status == 0

    service = start_service()
    upload(service, 3).ok()
    assert whole_uploads(service, database_url) == {1, 3}


@dataclass
class Fault:
    url: str
    happening: Callable[[], AbstractContextManager[None]]


LOCKS = {"locked": "access exclusive", "writes_locked": "share"}


@pytest.fixture(params=["stopped", "crashed", "frozen", "read_only", "stalled", *LOCKS])
def fault(request: pytest.FixtureRequest, database_url: str, cleanup: ExitStack) -> Fault:
    if request.param == "stalled":
        proxy = Proxy(database_url)
        cleanup.callback(proxy.stop)
        return Fault(proxy.url, proxy.stalled)
    if mode := LOCKS.get(request.param):
        return Fault(database_url, partial(locked, database_url, "revision, controllers", mode))
    postgres = cleanup.enter_context(own_postgres())
    if request.param == "crashed":
        return Fault(postgres.url, partial(postgres.stopped, crash=True))
    return Fault(postgres.url, getattr(postgres, request.param))


def changes(service: Service) -> list[Callable[[], Reply]]:
    return [
        lambda: service.put("/v1/hardware/a10", {"cost_per_hour": 2}),
        lambda: service.post(OBSERVATIONS, {"rate_rps": 100}),
    ]


def gauges(service: Service) -> list[str]:
    text = service.get("/metrics").ok().text
    return [gauge for gauge in GAUGES if gauge in text]


def test_the_last_decision_outlasts_an_outage_and_the_service_recovers_unaided(
    fault: Fault, start_service: StartService
) -> None:
    env = {"DATABASE_URL": fault.url}
    service = start_service(env=env)
    pipeline = Pipeline(service, [target("large")])
    pipeline.observe(100)
    impatient = start_service("--stale-limit-s", "1", env=env)
    before, replicas = pipeline.decision(), service.get(REPLICAS).json()
    assert not before["stale"] and "stale" not in replicas
    assert impatient.get(REPLICAS).json() == replicas

    with ThreadPoolExecutor() as pool, fault.happening():
        # Unless Postgres refuses at once, these are under way when the outage is noticed.
        under_way = [pool.submit(change) for change in changes(service)]
        until(lambda: service.get(REPLICAS).json(), lambda answer: "stale" in answer)
        assert [each.result().status for each in under_way] == [503, 503]
        assert [change().status for change in changes(service)] == [503, 503]

        becomes(lambda: impatient.get(REPLICAS).status, 503)
        assert gauges(impatient) == []
        assert gauges(service) == GAUGES
        assert service.get(REPLICAS).json() == {**replicas, "stale": True}
        for instance in (service, impatient):
            held = instance.get("/v1/pipelines/search/decision").json()
            assert held["stale"]
            assert (held["sequence"], held["stages"]) == (before["sequence"], before["stages"])
            assert instance.get("/readyz").status == 200
            assert instance.get("/v1/pipelines/search/plan?rate_rps=50").json()["feasible"]
            assert instance.metric("trimtab_database_up") == 0

    for instance in (service, impatient):
        becomes(partial(instance.metric, "trimtab_database_up"), 1)
        assert instance.get(REPLICAS).json() == replicas
        assert gauges(instance) == GAUGES
    assert service.put("/v1/hardware/a10", {"cost_per_hour": 3}).status == 201
    after = service.post(OBSERVATIONS, {"rate_rps": 100}).json()
    assert (after["sequence"], after["stale"]) == (before["sequence"], False)
    pipeline.pin(replicas=40)
    assert pipeline.decision()["sequence"] == before["sequence"] + 1
    becomes(lambda: impatient.get(REPLICAS).json(), {"replicas": 40})


@pytest.mark.parametrize("crash", [False, True], ids=["restart", "crash"])
def test_changes_under_way_when_postgres_goes_get_503_and_can_be_sent_again(
    crash: bool, start_service: StartService, cleanup: ExitStack
) -> None:
    postgres = cleanup.enter_context(own_postgres())
    service = start_service(env={"DATABASE_URL": postgres.url})
    pipeline = Pipeline(service, [target("large")])
    pipeline.observe(100)
    sequence = pipeline.decision()["sequence"]

    lock = locked(postgres.url, "documents, controllers", "share")
    with ThreadPoolExecutor() as pool, lock as holder:
        under_way = [pool.submit(change) for change in changes(service)]
        becomes(lambda: inserts_waiting(postgres.url), 2)
        # Frozen, the holder ends last. Otherwise a write may get the lock and commit in time.
        os.kill(holder, signal.SIGSTOP)
        stopping = pool.submit(postgres.stop, crash)
        statuses = [each.result().status for each in under_way]
        with suppress(ProcessLookupError):
            os.kill(holder, signal.SIGCONT)
        stopping.result()
    postgres.start()
    assert statuses == [503, 503]

    for change in changes(service):
        until(change, lambda reply: reply.status != 503).ok()
    assert pipeline.decision()["sequence"] == sequence
