"""A pipeline that is not being decided says so, and stops no other."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from pipelines import Pipeline, target
from pooler import pgbouncer
from postgres import Proxy, own_postgres, sql
from processes import output, run
from service import Service, StartService
from waiting import becomes, until
from web import Json

STALLED = 'trimtab_stalled{pipeline="search"}'
REPLICAS = "/v1/pipelines/search/stages/rank/replicas"
OBSERVATIONS = "/v1/pipelines/search/observations"


def live(service: Service, name: str = "search") -> Pipeline:
    pipeline = Pipeline(service, [target("large")], name)
    pipeline.observe(100)
    return pipeline


def assert_stalled(pipeline: Pipeline, cause: str) -> None:
    def causes(decision: Json) -> list[str]:
        return [each["message"] for each in decision["reasons"] if each["code"] == "stalled"]

    decision = until(pipeline.decision, causes, s=20)
    assert decision["stale"] and cause in causes(decision)[0]
    assert pipeline.service.get(REPLICAS).json()["stale"]
    assert pipeline.service.metric(STALLED) == 1
    assert "Not being decided" in pipeline.service.get("/").text
    until(lambda: cause in pipeline.service.process.printed())


def assert_time_passes_for(pipeline: Pipeline) -> None:
    """Only a tick ends an override."""
    override = {"ttl_s": 1, "stages": [{"name": "rank", "replicas": 9}]}
    pipeline.service.put(f"{pipeline.path}/override", override).ok()
    until(pipeline.decision, lambda now: "override" not in [r["code"] for r in now["reasons"]])


def store_state(database_url: str, state: str) -> None:
    """As another instance would."""
    update = f"state = {state}, version = nextval('controller_versions'), written_by = default"
    sql(database_url, f"update controllers set {update} where pipeline = 'search'")


def test_a_catalog_that_an_older_version_broke_stalls_the_pipeline_until_it_is_mended(
    start_service: StartService, database_url: str
) -> None:
    service = start_service("--stale-limit-s", "8")
    pipeline = live(service)
    sql(
        database_url,
        """with next as (update revision set number = number + 1 returning number)
        update documents set body = '{"name": "l4"}', revision = (table next) where name = 'l4'""",
    )
    assert_stalled(pipeline, "has no price")
    assert "has no price" in until(lambda: service.get(REPLICAS), lambda r: r.status == 503).text

    service.put("/v1/hardware/l4", {"cost_per_hour": 1}).ok()
    pipeline.observe(100)
    assert not pipeline.decision()["stale"] and service.metric(STALLED) == 0


def test_a_panic_stops_only_its_own_pipeline(service: Service, database_url: str) -> None:
    pipeline = Pipeline(service, [], stage={"variants": ["large"]})
    other = live(service, "other")
    pipeline.observe(100)
    # No profile has a batch size of 0.
    store_state(database_url, r"""regexp_replace(state, '"large":\d+', '"large":0', 'g')""")
    assert_stalled(pipeline, "a bug in Trimtab")
    assert service.post(OBSERVATIONS, {"rate_rps": 100}).status == 500
    assert_time_passes_for(other)
    assert service.metric('trimtab_stalled{pipeline="other"}') == 0


def test_an_unreadable_state_stops_only_its_own_pipeline_and_is_kept(
    start_service: StartService, database_url: str
) -> None:
    first = start_service()
    pipeline, other = live(first), live(first, "other")
    unreadable = json.dumps({"decision": "of a later version"})
    store_state(database_url, f"'{unreadable}'")

    for service in (first, start_service()):
        other.service = service
        refusal = until(lambda: other.service.get(REPLICAS), lambda reply: reply.status == 503)
        assert "cannot be read" in refusal.text and service.metric(STALLED) == 1
        assert service.post(OBSERVATIONS, {"rate_rps": 100}).status == 503
        assert_time_passes_for(other)
    assert sql(database_url, "select state from controllers where pipeline='search'") == unreadable

    first.delete(pipeline.path).ok()
    assert live(first).replicas()


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    if run("mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", tmp_path).returncode:
        pytest.skip("this user may not mount a disk to fill")
    yield tmp_path
    output("umount", "--lazy", tmp_path)


def test_a_full_disk_under_the_embedded_postgres_is_an_outage(
    small_disk: Path, start_service: StartService
) -> None:
    service = start_service("--data-dir", str(small_disk / "data"), env={"DATABASE_URL": ""})
    pipeline = live(service)
    with suppress(OSError), (small_disk / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(1 << 16)):
            pass
    upload = "model,hardware,batch,latency_ms\n" + "".join(f"m{n},l4,1,5\n" for n in range(5000))
    assert service.post("/v1/measurements", upload).status == 503
    becomes(lambda: service.metric("trimtab_database_up"), 0, s=20)
    assert_stalled(pipeline, "is the disk of --data-dir full?")

    (small_disk / "filler").unlink()
    becomes(lambda: service.metric("trimtab_database_up"), 1)
    assert service.get("/v1/models/m1").status == 404
    service.post("/v1/measurements", upload).ok()
    assert not service.post(OBSERVATIONS, {"rate_rps": 100}).json()["stale"]


@pytest.mark.parametrize("probe_is_cut", [True, False], ids=["probe cut", "all stay"])
def test_it_follows_a_switchover_that_leaves_the_old_primary_readable(
    probe_is_cut: bool, start_service: StartService, cleanup: ExitStack
) -> None:
    old = cleanup.enter_context(own_postgres())
    proxy = Proxy(old.url)
    cleanup.callback(proxy.stop)
    service = start_service(env={"DATABASE_URL": proxy.url})
    pipeline = live(service)
    new = cleanup.enter_context(own_postgres(copy_of=old))
    # The new primary lacks this last commit, as an asynchronous replica may.
    pipeline.observe(100)

    proxy.upstream = ("127.0.0.1", new.port)
    if probe_is_cut:
        sql(old.url, "select pg_terminate_backend(name::int) from claims where kind = 'pulse'")
    old.change("default_transaction_read_only", "on")
    # Well before the pool would retire a connection by age.
    becomes(lambda: service.post(OBSERVATIONS, {"rate_rps": 100}).status, 200, s=20)
    for number in range(20):
        service.put(f"/v1/models/new-{number}", {}).ok()
    assert sql(new.url, "select count(*) from documents where name like 'new-%'") == "20"


def test_it_works_through_pgbouncer_with_its_defaults(
    start_service: StartService, database_url: str, cleanup: ExitStack
) -> None:
    env = {"DATABASE_URL": cleanup.enter_context(pgbouncer(database_url, "session"))}
    first, second = start_service(env=env), start_service(env=env)
    replicas = live(first).replicas()
    until(lambda: second.get(REPLICAS).status == 200)
    assert second.get(REPLICAS).json() == {"replicas": replicas}


def test_pgbouncer_in_transaction_mode_is_refused_by_name(
    start_service: StartService, database_url: str, cleanup: ExitStack
) -> None:
    env = {"DATABASE_URL": cleanup.enter_context(pgbouncer(database_url, "transaction"))}
    with pytest.raises(AssertionError, match="pooler in transaction mode"):
        start_service(env=env)


def test_a_database_error_reaches_the_log(service: Service, database_url: str) -> None:
    sql(
        database_url,
        """create function refuse() returns trigger language plpgsql
        as $$ begin raise 'over quota' using errcode = '53400'; end $$;
        create trigger refuse before insert on uploads execute function refuse()""",
    )
    upload = service.post("/v1/measurements", "model,hardware,batch,latency_ms\nm,l4,1,5")
    assert upload.status == 503 and "over quota" in upload.text
    assert "over quota" in service.process.printed()
