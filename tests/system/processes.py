"""Child processes and loopback servers that end with their test."""

import os
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]

# Nothing else is inherited, so that no proxy, token or cluster of the user's is ever used.
INHERITED = {name: os.environ[name] for name in ("PATH", "HOME", "RUST_LOG") if name in os.environ}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run(*command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=stdin, env=INHERITED, capture_output=True, text=True, timeout=120
    )


def output(*command: str | Path, stdin: str = "") -> str:
    """What a command prints, given that it must succeed."""
    done = run(*command, stdin=stdin)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


class Process:
    """A server, with all that it prints in one file."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("w") as file:
            self.child = subprocess.Popen(
                command, env={**INHERITED, **(env or {})}, stdout=file, stderr=file
            )

    def printed(self) -> str:
        return self.log.read_text()

    def check_running(self) -> None:
        assert self.child.poll() is None, f"{self.child.args!r} ended:\n{self.printed()[-3000:]}"

    def stop(self) -> None:
        self.child.kill()
        self.child.wait()
        # pytest shows this if the test failed.
        print(f"--- {self.log}\n{self.printed()[-3000:]}")


@contextmanager
def repeating(step: Callable[[], object], every_s: float) -> Iterator[None]:
    """Calls `step` on a thread of its own. pytest.ini makes an exception there fail the test."""
    done = threading.Event()

    def loop() -> None:
        while not done.is_set():
            step()
            done.wait(every_s)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
