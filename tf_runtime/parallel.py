"""Spread work over all cores, in order and in bounded memory."""

from __future__ import annotations

import collections
import itertools
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Callable, Iterable, Iterator, TypeVar

from .errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_only_thread() -> bool:
    return threading.active_count() == 1


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(items)
    return iter(lambda: list(itertools.islice(stream, size)), [])


def map_on_all_cores(function: Callable[[T], R], jobs: Iterable[T]) -> Iterator[R]:
    stream = iter(jobs)
    first = list(itertools.islice(stream, 2))
    if len(first) < 2 or cores() == 1 or multiprocessing.current_process().daemon:
        yield from map(function, itertools.chain(first, stream))
        return
    workers = min(cores(), 32)
    pending: collections.deque[Future[R]] = collections.deque()
    try:
        with ProcessPoolExecutor(workers, initializer=_become_worker) as pool:
            for job in itertools.chain(first, stream):
                pending.append(pool.submit(function, job))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except BrokenProcessPool:
        raise InputError("a worker process died, perhaps for lack of memory") from None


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
