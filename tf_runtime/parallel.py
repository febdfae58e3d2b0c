"""Spread work over all cores, in order and in bounded memory."""

from __future__ import annotations

import collections
import itertools
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.machinery import ModuleSpec
from multiprocessing.context import BaseContext, SpawnContext, SpawnProcess
from typing import Callable, Iterable, Iterator, TypeVar

from .cpu_quota import cpu_quota
from .errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """How many this process can keep busy."""
    allowed = len(allowed_cores())
    return math.ceil(min(allowed, cpu_quota()))


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def is_only_thread() -> bool:
    return threading.active_count() == 1


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(items)
    return iter(lambda: list(itertools.islice(stream, size)), [])


def map_on_all_cores(function: Callable[[T], R], jobs: Iterable[T]) -> Iterator[R]:
    """`function` cannot be one of the main script's."""
    stream = iter(jobs)
    first = list(itertools.islice(stream, 2))
    if len(first) < 2 or cores() == 1 or multiprocessing.current_process().daemon:
        yield from map(function, itertools.chain(first, stream))
        return
    workers = min(cores(), 32)
    pending: collections.deque[Future[R]] = collections.deque()
    try:
        with ProcessPoolExecutor(workers, _context(), initializer=_become_worker) as pool:
            for job in itertools.chain(first, stream):
                pending.append(pool.submit(function, job))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except BrokenProcessPool:
        raise InputError("a worker process died, perhaps for lack of memory") from None


def _context() -> BaseContext:
    """Workers are forked only where Python, or the user, has chosen that."""
    default = multiprocessing.get_all_start_methods()[0]
    method = multiprocessing.get_start_method(allow_none=True) or default
    return multiprocessing.get_context("fork") if method == "fork" else _ScriptlessContext()


class _ScriptlessProcess(SpawnProcess):
    """A spawned process first runs the user's script again, which starts over unless it has a main guard."""

    _starting = threading.Lock()

    def start(self) -> None:
        script = sys.modules["__main__"]
        with self._starting:
            spec = getattr(script, "__spec__", None)
            script.__spec__ = ModuleSpec("__main__", None)  # multiprocessing never runs a module of this name again
            try:
                super().start()
            finally:
                script.__spec__ = spec


class _ScriptlessContext(SpawnContext):
    Process = _ScriptlessProcess


def _become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    exit_with_parent()


def exit_with_parent() -> None:
    """A killed parent cannot clean up, so its children watch for that themselves."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()
