"""Tokens and roles, other sites' pages, secrets in logs, and Postgres over TLS."""

import base64
import json
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

import pytest

from pipelines import Pipeline, target
from postgres import PASSWORD, Postgres, certificate, own_postgres, sql
from processes import Process
from service import BINARY, OBSERVE_TOKEN, READ_TOKEN, TOKENS, WRITE_TOKEN, Service, StartService
from waiting import becomes, until
from web import Json, Reply, Request, Server

ROLES = {"read": READ_TOKEN, "observe": OBSERVE_TOKEN, "write": WRITE_TOKEN}
STRANGER = "unknown-token-of-the-tests"
TRACE = {"RUST_LOG": "trace"}

# The spec's roles come from the code that enforces them, so they are stated again here.
# Any other GET needs `read`, and anything else `write`.
UNUSUAL_ROLES = {
    "GET /healthz": None,
    "GET /readyz": None,
    "GET /v1/export": "write",
    "POST /v1/benchmarks/predictions": "read",
    "POST /v1/budgets/{name}/plan": "read",
    "POST /v1/budgets/{name}/replays": "read",
    "POST /v1/measurements/gaps": "read",
    "POST /v1/operators/lookups": "read",
    "POST /v1/pipelines/{name}/evaluations": "read",
    "POST /v1/pipelines/{name}/plan": "read",
    "POST /v1/pipelines/{name}/replays": "read",
    "POST /v1/pipelines/{name}/observations": "observe",
    "POST /v1/telemetry": "observe",
}


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def basic(password: str, user: str = "anyone") -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def roles_in_the_spec(service: Service) -> dict[str, str | None]:
    paths: Json = service.exchange("GET", "/openapi.json").json()["paths"]
    return {
        f"{method.upper()} {path}": operation.get("security", [{"token": [None]}])[0]["token"][0]
        for path, operations in paths.items()
        for method, operation in operations.items()
    }


def role_of(service: Service, token: str) -> str | None:
    """The highest role that the token proves to have."""
    probes = {"write": "GET /v1/export", "observe": "POST /v1/telemetry", "read": "GET /v1/models"}
    for role, operation in probes.items():
        method, path = operation.split()
        if service.exchange(method, path, bearer(token)).status not in (401, 403):
            return role
    return None


class FailedStart(Protocol):
    def __call__(self, *args: str, env: Mapping[str, str]) -> str: ...


@pytest.fixture
def failed_start(closed_port: int, cleanup: ExitStack, tmp_path: Path) -> FailedStart:
    """What the service prints, at the most talkative level, as it refuses to start."""

    def start(*args: str, env: Mapping[str, str]) -> str:
        nowhere = f"postgres://127.0.0.1:{closed_port}/db"
        usual = {"DATABASE_URL": nowhere, "TRIMTAB_LISTEN": "127.0.0.1:0", **TRACE}
        process = Process([BINARY, "serve", *args], tmp_path / "failed.log", {**usual, **env})
        cleanup.callback(process.stop)
        until(lambda: process.child.poll() is not None or "is listening" in process.printed())
        assert process.child.poll() not in (None, 0)
        return process.printed()

    return start


@pytest.fixture(scope="module")
def postgres() -> Iterator[Postgres]:
    with own_postgres(tls=True) as postgres:
        yield postgres


@pytest.fixture
def closed_port(cleanup: ExitStack) -> int:
    """Ours for the length of the test, with nothing listening on it."""
    holder = cleanup.enter_context(socket.socket())
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


def test_the_spec_gives_each_operation_the_role_that_was_meant(service: Service) -> None:
    roles = roles_in_the_spec(service)
    usual = {name: "read" if name.startswith("GET ") else "write" for name in roles}
    assert roles == {**usual, **UNUSUAL_ROLES}


def test_every_operation_needs_the_role_that_the_spec_names(start_service: StartService) -> None:
    service = start_service(env=TOKENS)
    callers = [{}, bearer(STRANGER), basic(WRITE_TOKEN), *map(bearer, ROLES.values())]
    refusals = {
        None: [None] * 6,
        "read": [401, 401, 401, None, None, None],
        "observe": [401, 401, 401, 403, None, None],
        "write": [401, 401, 401, 403, 403, None],
    }
    for operation, role in roles_in_the_spec(service).items():
        method, path = re.sub(r"\{\w+\}", "1", operation).split()
        statuses = [service.exchange(method, path, caller).status for caller in callers]
        assert max(statuses) < 500, operation
        refused = [status if status in (401, 403) else None for status in statuses]
        assert refused == refusals[role], operation


def test_a_name_that_looks_like_another_route_gains_nothing(start_service: StartService) -> None:
    service = start_service(env=TOKENS)
    for name in ["plan", "observations", "healthz", "docs", "a%2Fplan", "a%2Fobservations"]:
        path = f"/v1/models/{name}"
        assert service.exchange("PUT", path, bearer(OBSERVE_TOKEN), b"{}").status == 403
        assert service.exchange("GET", path).status == 401
    assert service.exchange("HEAD", "/v1/export", bearer(READ_TOKEN)).status == 403
    assert service.get("/v1/models").json()["items"] == []


def test_the_docs_open_without_a_token_and_ask_for_one(start_service: StartService) -> None:
    service = start_service(env=TOKENS)
    assert service.exchange("GET", "/docs/").status == 200
    schemes = service.exchange("GET", "/openapi.json").json()["components"]["securitySchemes"]
    assert schemes["token"]["scheme"] == "bearer"
    assert service.exchange("GET", "/v1/models").headers["WWW-Authenticate"] == "Bearer"


def test_basic_opens_the_dashboard(start_service: StartService) -> None:
    service = start_service(env=TOKENS)
    Pipeline(service, [target("large")])
    for path in ["/", "/ui/models", "/ui/models/large", "/ui/pipelines/search"]:
        assert service.exchange("GET", path).headers["WWW-Authenticate"].startswith("Basic ")
        callers = [{}, basic(STRANGER), basic(READ_TOKEN), bearer(READ_TOKEN)]
        statuses = [service.exchange("GET", path, caller).status for caller in callers]
        assert statuses == [401, 401, 200, 200], path
    assert service.exchange("POST", "/ui/pipelines/search/replay").status == 401


def test_several_tokens_work_at_once_from_settings_and_files(
    start_service: StartService, tmp_path: Path
) -> None:
    first, second, third, fourth = (f"{number}-{STRANGER}" for number in range(4))
    (tmp_path / "observe").write_text(f"# the gateways\n{third}\r\n\n{fourth}\n")
    env = {"TRIMTAB_READ_TOKENS": f"{first}, {second},{third}", "TRIMTAB_WRITE_TOKENS": WRITE_TOKEN}
    service = start_service("--token-dir", str(tmp_path), env=env)

    tokens = [first, second, third, fourth, WRITE_TOKEN, STRANGER, first[:-1], ""]
    roles = ["read", "read", "observe", "observe", "write", None, None, None]
    assert [role_of(service, token) for token in tokens] == roles


def test_tokens_in_a_folder_are_rotated_and_withdrawn_without_a_restart(
    start_service: StartService, tmp_path: Path
) -> None:
    old, new = f"old-{WRITE_TOKEN}", f"new-{WRITE_TOKEN}"
    (tmp_path / "write").write_text(old)
    service = start_service("--token-dir", str(tmp_path))

    def roles() -> list[str | None]:
        return [role_of(service, old), role_of(service, new)]

    assert roles() == ["write", None]
    (tmp_path / "write").write_text(f"{old}\n{new}\n")
    becomes(roles, ["write", "write"])
    (tmp_path / "write").write_text(f"hush\n{new}\n")
    becomes(roles, [None, "write"])
    until(lambda: "at least 16" in service.process.printed())
    assert "hush" not in service.process.printed()
    (tmp_path / "write").rename(tmp_path / "read")
    becomes(roles, [None, "read"])

    (tmp_path / "read").unlink()
    becomes(roles, [None, None])
    assert service.exchange("GET", "/v1/models").status == 401
    assert service.exchange("GET", "/readyz").status == 200


@pytest.mark.parametrize("tokens", ["", " , "])
def test_without_a_token_it_refuses_to_listen_beyond_loopback(
    tokens: str, failed_start: FailedStart
) -> None:
    printed = failed_start("--listen", "0.0.0.0:0", env={"TRIMTAB_WRITE_TOKENS": tokens})
    assert "set TRIMTAB_WRITE_TOKENS" in printed


def test_a_folder_without_tokens_and_a_short_token_stop_the_start(
    failed_start: FailedStart, tmp_path: Path
) -> None:
    assert "holds no token" in failed_start("--token-dir", str(tmp_path), env={})
    printed = failed_start(env={"TRIMTAB_READ_TOKENS": "hush"})
    assert "at least 16" in printed and "hush" not in printed


@pytest.mark.parametrize("env", [{}, TOKENS], ids=["open", "with tokens"])
def test_a_page_of_another_origin_is_refused(
    env: dict[str, str], start_service: StartService
) -> None:
    service = start_service(env=env)

    def status(method: str, headers: dict[str, str]) -> int:
        headers = {**bearer(WRITE_TOKEN), "Content-Type": "text/plain", **headers}
        return service.exchange(method, "/v1/models", headers, b'[{"name": "m"}]').status

    for foreign in [
        {"Origin": "https://shop.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document", "Origin": "null"},
    ]:
        assert [status(method, foreign) for method in ("GET", "POST", "OPTIONS")] == [403] * 3
    assert service.get("/v1/models").json()["items"] == []
    assert status("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}) == 200
    assert status("POST", {"Origin": service.url}) == 200


def test_without_tokens_a_foreign_name_for_this_machine_is_refused(service: Service) -> None:
    def status(host: str) -> int:
        return service.exchange("GET", "/v1/models", {"Host": host}).status

    assert [status("shop.example"), status("localhost.shop.example:80")] == [403, 403]
    assert [status("localhost:8080"), status("[::1]:8080")] == [200, 200]


def assert_no_secret_in(text: str) -> None:
    """Every part of every password here holds `hush`."""
    encoded = basic(PASSWORD)["Authorization"].split()[1]
    for secret in ["hush", encoded, STRANGER, *ROLES.values()]:
        assert [line for line in text.splitlines() if secret in line] == []


def test_help_shows_no_secret(tmp_path: Path, closed_port: int) -> None:
    place = f"anyone:hush@127.0.0.1:{closed_port}"
    env = {"DATABASE_URL": f"postgres://{place}", "TRIMTAB_PROMETHEUS_URL": f"http://{place}"}
    env |= {**TOKENS, "TRIMTAB_TOKEN": WRITE_TOKEN, "TRIMTAB_URL": f"http://{place}"}
    for command in ["serve", "apply", "export", "import", "operate", "profile"]:
        process = Process([BINARY, command, "--help"], tmp_path / "help.log", env)
        assert process.child.wait() == 0, process.printed()
        assert_no_secret_in(process.printed())


def test_no_secret_reaches_the_log_or_an_answer(
    start_service: StartService, cleanup: ExitStack
) -> None:
    postgres = cleanup.enter_context(own_postgres())
    service = start_service(env={**TOKENS, **TRACE, "DATABASE_URL": postgres.url})
    Pipeline(service, [target("large")]).observe(100)
    callers = [bearer(STRANGER), basic(STRANGER), basic(PASSWORD), *map(bearer, ROLES.values())]
    paths = ["/", "/metrics", "/v1/export", "/v1/uploads", "/v1/nothing"]

    def answers() -> str:
        return "".join(service.exchange("GET", p, c).text for p in paths for c in callers)

    assert_no_secret_in(answers())
    sql(postgres.url, "alter user postgres password 'changed'")
    postgres.stop()
    becomes(lambda: service.metric("trimtab_database_up"), 0)
    assert_no_secret_in(answers())
    postgres.url = postgres.url.replace(quote(PASSWORD, safe=""), "changed")
    postgres.start()
    until(lambda: "password authentication failed" in postgres.printed())
    assert_no_secret_in(answers())
    assert "TRACE" in service.process.printed()
    assert_no_secret_in(service.process.printed())


def test_a_wrong_password_is_reported_without_being_shown(
    postgres: Postgres, failed_start: FailedStart
) -> None:
    printed = failed_start(env={"DATABASE_URL": postgres.url.replace("hush1", "hush0")})
    assert "password authentication failed" in printed
    assert_no_secret_in(printed)


# Misread, each of these still names only our own closed port.
CREDENTIALS = [
    "localhost:hush1",
    "localhost:hush1@hush2",
    *(f"localhost:hush1{sign}hush2" for sign in "/?#"),
    *(f"localhost:{{port}}{sign}hush2" for sign in "/?#"),
    *(f"localhost:hush1@localhost:{{port}}{sign}hush2" for sign in "/?#"),
]


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgres://{each}@127.0.0.1:{{port}}/db" for each in CREDENTIALS),
        "postgres://127.0.0.1:{port}/db?password=hush1&sslpassword=hush2",
        "postgres://user:hush1@127.0.0.1:{port}/db?sslmode=maybe",
        "host=127.0.0.1 port={port} password=hush1",
    ],
)
def test_an_unreachable_or_malformed_database_url_is_not_repeated(
    url: str, closed_port: int, failed_start: FailedStart
) -> None:
    printed = failed_start(env={"DATABASE_URL": url.format(port=closed_port)})
    assert "cannot connect to Postgres" in printed or "DATABASE_URL is not a valid" in printed
    assert_no_secret_in(printed)


def queries_fail(service: Service) -> str:
    """The answer about a pipeline whose polling fails."""
    queries = {"rate": "load", "rate_kind": "offered", "interval_s": 1}
    Pipeline(service, [target("large")], queries=queries)
    until(lambda: "failing" in service.process.printed())
    answers = [service.get(path).text for path in ["/v1/pipelines/search/queries", "/"]]
    return "".join(answers)


def test_an_unreachable_or_malformed_prometheus_url_is_not_repeated(
    closed_port: int, database_url: str, tmp_path: Path
) -> None:
    def shown_with(credentials: str) -> str:
        url = f"http://{credentials}@127.0.0.1:{{port}}".format(port=closed_port)
        env = {**TRACE, "DATABASE_URL": database_url, "TRIMTAB_PROMETHEUS_URL": url}
        service = Service(tmp_path / "service.log", [], env)
        try:
            until(lambda: re.search("is listening|--prometheus-url", service.process.printed()))
            if "is listening" not in service.process.printed():
                return service.process.printed()
            service.wait_until_listening()
            return queries_fail(service) + service.process.printed()
        finally:
            service.stop()

    for credentials in CREDENTIALS:
        assert_no_secret_in(shown_with(credentials))


@pytest.mark.parametrize("scheme", ["basic", "bearer"])
def test_what_prometheus_refuses_is_not_shown(
    scheme: str, start_service: StartService, cleanup: ExitStack, tmp_path: Path
) -> None:
    received = set()

    def refuse(request: Request) -> Reply:
        received.add(request.token)
        return Reply(401, json.dumps({"status": "error", "error": "who are you?"}))

    prometheus = Server(refuse)
    cleanup.callback(prometheus.stop)
    (tmp_path / "token").write_text("hush-token\n")
    with_password = prometheus.url.replace("//", f"//anyone:{quote(PASSWORD, safe='')}@")
    args = {
        "basic": [with_password],
        "bearer": [prometheus.url, "--prometheus-token-file", str(tmp_path / "token")],
    }
    service = start_service("--prometheus-url", *args[scheme], env=TRACE)

    answers = queries_fail(service)
    assert "401" in answers
    assert received == {basic(PASSWORD)["Authorization"] if scheme == "basic" else "hush-token"}
    assert_no_secret_in(answers + service.process.printed())


def verified(postgres: Postgres, authority: Path, host: str = "localhost") -> dict[str, str]:
    url = postgres.url.replace("127.0.0.1", host)
    return {"DATABASE_URL": f"{url}?sslmode=verify-full&sslrootcert={authority}"}


def test_postgres_is_reached_over_verified_tls(
    postgres: Postgres, start_service: StartService
) -> None:
    service = start_service(env=verified(postgres, postgres.authority))
    service.put("/v1/models/small", {"accuracy": 0.5}).ok()
    assert sql(postgres.url, "select name from documents") == "small"


def test_postgres_is_not_reached_with_a_wrong_authority_a_wrong_name_or_no_tls(
    postgres: Postgres, failed_start: FailedStart, tmp_path: Path
) -> None:
    wrong_authority = verified(postgres, certificate(tmp_path / "stranger.crt"))
    assert "UnknownIssuer" in failed_start(env=wrong_authority)
    wrong_name = verified(postgres, postgres.authority, "127.0.0.1")
    assert "not valid for name" in failed_start(env=wrong_name)
    assert "no encryption" in failed_start(env={"DATABASE_URL": f"{postgres.url}?sslmode=disable"})


@pytest.mark.parametrize("mode", ["sslmode=require&", ""])
def test_an_authority_that_is_given_is_checked(
    mode: str,
    postgres: Postgres,
    start_service: StartService,
    failed_start: FailedStart,
    tmp_path: Path,
) -> None:
    def trusting(authority: Path) -> dict[str, str]:
        return {"DATABASE_URL": f"{postgres.url}?{mode}sslrootcert={authority}"}

    assert "UnknownIssuer" in failed_start(env=trusting(certificate(tmp_path / "stranger.crt")))
    assert start_service(env=trusting(postgres.authority)).get("/readyz").status == 200
