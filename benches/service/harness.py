"""A `trimtab serve` on a database of its own, and ways to load it."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

REPOSITORY = Path(__file__).parents[2]
BINARY = os.environ.get("TRIMTAB_BINARY", str(REPOSITORY / "target/release/trimtab"))
# Every request carries a token, as it would in a cluster.
TOKEN = "the-token-of-the-benchmarks"
CLIENTS = 64


def output(*command: str, stdin: str | None = None, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, input=stdin, env=env, text=True, capture_output=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed: {done.stderr}")
    return done.stdout


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


@dataclass
class Service:
    database: str
    address: str
    pid: int

    def send(self, method: str, path: str, body: object = None) -> bytes:
        connection = http.client.HTTPConnection(self.address)
        data = body if body is None or isinstance(body, str | bytes) else json.dumps(body)
        connection.request(method, path, data, {"Authorization": f"Bearer {TOKEN}"})
        reply = connection.getresponse()
        answer = reply.read()
        connection.close()
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {answer[:500]!r}")
        return answer

    def command(self, *arguments: str) -> str:
        env = {"TRIMTAB_URL": f"http://{self.address}", "TRIMTAB_TOKEN": TOKEN}
        return output(BINARY, *arguments, env=env)

    def sql(self, statement: str, stdin: str | None = None) -> str:
        return output("psql", self.database, "-XAtc", statement, stdin=stdin).strip()

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def per_second(self, script: str, duration_s: int, clients: int = CLIENTS) -> float:
        """Runs wrk with a Lua script. Any answer but a success is an error."""
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(script)
            file.flush()
            options = ["-t1", f"-c{clients}", f"-d{duration_s}s", "--timeout", "30s"]
            header = f"Authorization: Bearer {TOKEN}"
            report = output(
                "wrk", *options, "-H", header, "-s", file.name, f"http://{self.address}"
            )
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(report)
        return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])


@contextmanager
def serve(*options: str) -> Iterator[Service]:
    server, name = os.environ["DATABASE_URL"], f"bench_{uuid.uuid4().hex}"
    output("psql", server, "-c", f"create database {name}")
    database = urlsplit(server)._replace(path=f"/{name}").geturl()
    env = {"DATABASE_URL": database, "TRIMTAB_WRITE_TOKENS": TOKEN, "RUST_LOG": "warn"}
    command = [BINARY, "serve", "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = process.stdout.readline().split("http://")[1].strip()
            yield Service(database, address, process.pid)
        finally:
            process.kill()
            output("psql", server, "-c", f"drop database {name} with (force)")
