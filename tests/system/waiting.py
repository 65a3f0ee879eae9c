"""Polling, with deadlines that only a real failure reaches."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

DEADLINE_S = 60
PAUSE_S = 0.1


def until(read: Callable[[], T], accept: Callable[[T], object] = bool, s: float = DEADLINE_S) -> T:
    """The first reading that is accepted."""
    deadline = time.monotonic() + s
    while not accept(value := read()):
        assert time.monotonic() < deadline, f"still {value!r} after {s} s"
        time.sleep(PAUSE_S)
    return value


def becomes(read: Callable[[], object], expected: object, s: float = DEADLINE_S) -> None:
    until(read, lambda value: value == expected, s)


def stays(
    read: Callable[[], object], expected: object, rounds: Callable[[], float], more: int = 3
) -> None:
    """Holds while something that could change it, counted by `rounds`, happens `more` times."""
    last = rounds() + more

    def checked_rounds() -> float:
        count = rounds()
        assert (value := read()) == expected, f"{expected!r} changed to {value!r}"
        return count

    until(checked_rounds, lambda count: count >= last)
