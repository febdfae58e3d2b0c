"""Say what a long job is doing. A short one stays silent."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

QUIET_SECONDS = 15.0
Step = Callable[[str], None]


@contextlib.contextmanager
def shown_steps() -> Iterator[Step]:
    """Gives a function to call with each step as it begins."""
    stream = sys.stderr  # a step may redirect it, to silence a library
    lock, is_long, current = threading.Lock(), False, ""

    def begin(step: str) -> None:
        nonlocal current
        with lock:
            current = step
            show()

    def turn_long() -> None:
        nonlocal is_long
        with lock:
            is_long = True
            show()

    def show() -> None:
        if is_long and current and stream:
            print(f"{current}...", file=stream, flush=True)

    timer = threading.Timer(QUIET_SECONDS, turn_long)
    timer.start()
    try:
        yield begin
    finally:
        timer.cancel()
        timer.join()
