"""A running `trimtab serve`."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from processes import REPOSITORY, Process, output
from waiting import until
from web import Client, Reply

BINARY = Path(os.environ.get("TRIMTAB_BINARY", REPOSITORY / "target/debug/trimtab")).resolve()

READ_TOKEN = "read-token-of-the-tests"
OBSERVE_TOKEN = "observe-token-of-the-tests"
WRITE_TOKEN = "write-token-of-the-tests"
TOKENS = {
    "TRIMTAB_READ_TOKENS": READ_TOKEN,
    "TRIMTAB_OBSERVE_TOKENS": OBSERVE_TOKEN,
    "TRIMTAB_WRITE_TOKENS": WRITE_TOKEN,
}


@contextmanager
def new_database() -> Iterator[str]:
    server = os.environ.get("DATABASE_URL")
    assert server, "set DATABASE_URL to a Postgres in which the tests may create databases"
    name = f"system_{uuid.uuid4().hex}"
    output("psql", server, "-c", f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        output("psql", server, "-c", f"DROP DATABASE {name} WITH (FORCE)")


@dataclass
class FullReply(Reply):
    headers: HTTPMessage = field(default_factory=HTTPMessage)


class Service(Client):
    """Its requests carry WRITE_TOKEN if it was started with TOKENS."""

    def __init__(self, log: Path, args: Sequence[str], env: Mapping[str, str]) -> None:
        self.process = Process([BINARY, "serve", "--listen", "127.0.0.1:0", *args], log, env)
        super().__init__("", env.get("TRIMTAB_WRITE_TOKENS", ""))

    def wait_until_listening(self) -> None:
        def announced() -> list[str]:
            self.process.check_running()
            return re.findall(r"Trimtab is listening on (\S+)\n", self.process.printed())

        self.url = until(announced)[0]

    def connect(self) -> HTTPConnection:
        return HTTPConnection(urlsplit(self.url).netloc, timeout=120)

    def exchange(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | Iterable[bytes] | None = None,
    ) -> FullReply:
        """Adds no token. A body in pieces is sent chunked."""
        with closing(self.connect()) as connection:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            text, kind = answer.read().decode(), answer.headers.get("Content-Type", "")
            return FullReply(answer.status, text, kind, answer.headers)

    def metric(self, series: str) -> float:
        """A sample of /metrics, named with its labels. A counter not yet shown is 0."""
        lines = self.get("/metrics").ok().text.splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return float(samples.get(series, 0) if "_total" in series else samples[series])

    def stop(self) -> None:
        self.process.stop()


class StartService(Protocol):
    def __call__(self, *args: str, env: Mapping[str, str] | None = None) -> Service: ...
