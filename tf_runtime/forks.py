"""What a forked process must not share with its parent.

Threads do not survive a fork, so a lock may stay held and a thread pool stay empty for ever. Pipes do survive it, and
then have two readers.
"""

from __future__ import annotations

import ctypes
import os
import weakref
from typing import Callable, Generic, TypeVar

T = TypeVar("T")
_owners_of_threads: weakref.WeakSet[object] = weakref.WeakSet()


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


def never_free_in_a_fork(owner_of_threads: object) -> None:
    """Its destructor would wait for threads that the fork does not have."""
    _owners_of_threads.add(owner_of_threads)


def _keep_for_ever() -> None:
    for owner in _owners_of_threads:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # a list would let go of it at exit


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_for_ever)
