"""What a forked process must not share with its parent.

Threads do not survive a fork, so a lock may stay held and a thread pool stay empty for ever. Pipes do survive it, and
then have two readers.
"""

from __future__ import annotations

import os
from typing import Callable, Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Like `threading.local`, for processes. `make` must be cheap: two threads may both call it, and one wins."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]
