"""A Postgres that a test may stop or freeze, and other ways to take a database away."""

import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from processes import INHERITED, free_port, output, run
from waiting import until

PASSWORD = "hush1/hush2?hush3#hush4@hush5"
# Postgres refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None


def program(name: str) -> Path:
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    return (folders[-1] if folders else Path(output("pg_config", "--bindir").strip())) / name


def sql(url: str, statement: str) -> str:
    return output("psql", url, "-XAtc", statement).strip()


@contextmanager
def locked(url: str, tables: str, mode: str) -> Iterator[int]:
    """Holds a table lock, and yields its holder's process. The mode `share` stops only writes."""
    with subprocess.Popen(
        ["psql", url, "-XAtq", "-v", "ON_ERROR_STOP=1"],
        env=INHERITED,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as psql:
        assert psql.stdin and psql.stdout
        statements = f"begin; lock {tables} in {mode} mode; select pg_backend_pid();"
        print(statements, file=psql.stdin, flush=True)
        yield int(psql.stdout.readline())


def inserts_waiting(url: str) -> int:
    waiting = "datname = current_database() and wait_event_type = 'Lock' and query ~ 'insert'"
    return int(sql(url, f"select count(*) from pg_stat_activity where {waiting}"))


def certificate(file: Path, *options: str | Path) -> Path:
    """Its key is put beside it. With no options, it is an authority's."""
    output(
        *"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(),
        *("-subj", f"/CN={file.stem}", "-out", file, "-keyout", file.with_suffix(".key"), *options),
    )
    return file


class Postgres:
    """With `tls`, it takes nothing else, and `authority` vouches for it as `localhost`."""

    def __init__(self, folder: Path, tls: bool, copy_of: "Postgres | None") -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"postgres://postgres:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/postgres"
        self.authority = certificate(folder / "authority.crt")
        server = certificate(
            folder / "server.crt",
            *("-CA", self.authority, "-CAkey", self.authority.with_suffix(".key")),
            *("-addext", "subjectAltName=DNS:localhost"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
        )
        (folder / "password").write_text(PASSWORD)
        kind = "hostssl" if tls else "host"
        (folder / "hba.conf").write_text(f"{kind} all,replication all 127.0.0.1/32 scram-sha-256\n")
        if OWNER:
            for path in [folder, *folder.iterdir()]:
                shutil.chown(path, OWNER)
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "hba_file": folder / "hba.conf",
            "ssl": "on" if tls else "off",
            "ssl_cert_file": server,
            "ssl_key_file": server.with_suffix(".key"),
        }
        options = ["-U", "postgres", "--pwfile=password", "--encoding=UTF8", "--no-sync"]
        if copy_of:
            made = self.launch("pg_basebackup", "-d", copy_of.url, "--checkpoint=fast", "--no-sync")
        else:
            made = self.launch("initdb", *options)
        assert made.wait() == 0, self.printed()

    def launch(self, name: str, *options: str) -> subprocess.Popen[bytes]:
        command: list[str | Path] = [program(name), "-D", self.folder / "data", *options]
        with (self.folder / "postgres.log").open("a") as log:
            return subprocess.Popen(
                command, cwd=self.folder, env=INHERITED, user=OWNER, stdout=log, stderr=log
            )

    def printed(self) -> str:
        return (self.folder / "postgres.log").read_text()

    def start(self) -> None:
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        self.child = self.launch("postgres", *options)

        def ready() -> bool:
            assert self.child.poll() is None, self.printed()
            return run("psql", self.url, "-c", "select").returncode == 0

        until(ready)

    def stop(self, crash: bool = False) -> None:
        self.child.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.child.wait()

    @contextmanager
    def stopped(self, crash: bool = False) -> Iterator[None]:
        self.stop(crash)
        yield
        self.start()

    @contextmanager
    def read_only(self) -> Iterator[None]:
        """As a standby is, or a managed Postgres whose disk has filled."""
        self.change("default_transaction_read_only", "on")
        yield
        self.change("default_transaction_read_only", "off")

    def change(self, setting: str, value: str) -> None:
        sql(self.url, f"alter system set {setting} = {value}")
        sql(self.url, "select pg_reload_conf()")
        until(lambda: sql(self.url, f"show {setting}") == value)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Connections are still accepted, by the kernel, but nothing is answered."""
        parent = self.child.pid
        os.kill(parent, signal.SIGSTOP)
        children = [int(pid) for pid in output("pgrep", "-P", str(parent)).split()]
        try:
            for pid in children:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in [*children, parent]:
                os.kill(pid, signal.SIGCONT)


@contextmanager
def own_postgres(tls: bool = False, copy_of: Postgres | None = None) -> Iterator[Postgres]:
    # Another user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder), tls, copy_of)
        try:
            postgres.start()
            yield postgres
        finally:
            postgres.stop(crash=True)


class Proxy:
    """The network between a service and its database. `url` leads through it."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.upstream = (parts.hostname or "", parts.port or 5432)
        self.stalls = 0
        self.is_stalled = False
        self.closed = threading.Event()
        self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self.relay)  # type: ignore[arg-type]
        credentials = "".join(parts.netloc.rpartition("@")[:2])
        address = f"127.0.0.1:{self.server.server_address[1]}"
        self.url = parts._replace(netloc=credentials + address).geturl()
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def relay(self, client: socket.socket, *_: object) -> None:
        stalls = self.stalls
        if not self.is_stalled:
            with suppress(OSError), socket.create_connection(self.upstream) as database:
                other = {client: database, database: client}
                while stalls == self.stalls and not self.closed.is_set():
                    for end in select.select(list(other), [], [], 0.05)[0]:
                        if stalls != self.stalls:
                            break
                        if not (data := end.recv(1 << 16)):
                            return
                        other[end].sendall(data)
        self.closed.wait()

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """As in a failover, the connections that it touches are never answered, nor closed."""
        self.is_stalled = True
        self.stalls += 1
        yield
        self.is_stalled = False

    def stop(self) -> None:
        self.closed.set()
        self.server.shutdown()
        self.server.server_close()
