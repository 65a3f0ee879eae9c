"""A real PgBouncer, with its defaults."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from postgres import OWNER
from processes import Process, free_port, run
from waiting import until


@contextmanager
def pgbouncer(url: str, pool_mode: str) -> Iterator[str]:
    """Gives the address that leads through it."""
    parts, port = urlsplit(url), free_port()
    password = f"password={parts.password}" if parts.password else ""
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host={parts.hostname} port={parts.port or 5432} "
            f"user={parts.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {pool_mode}\n"
        )
        user = ["-u", OWNER] if OWNER else []
        process = Process(["/usr/sbin/pgbouncer", *user, settings], Path(folder, "log"))
        pooled = parts._replace(netloc=f"{parts.username}@127.0.0.1:{port}").geturl()
        try:
            until(lambda: run("psql", pooled, "-c", "select").returncode == 0)
            yield pooled
        finally:
            process.stop()
