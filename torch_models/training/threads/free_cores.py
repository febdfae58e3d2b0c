"""Measure how many cores other programs leave to this one."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from tf_runtime.parallel import allowed_cores, cores

_INTERVAL = 0.25  # seconds. The system counts in hundredths.
_NOT_WORK = {"idle", "iowait", "guest", "guest_nice"}  # Linux counts the last two in `user` and `nice` as well


@dataclass(frozen=True)
class Reading:
    """The mean number of free cores between two times, counting those that this process was using."""

    start: float
    end: float
    free: float


def others_cpu_seconds() -> float:
    """What other programs have spent on the cores that this one may use. Only its growth has a meaning."""
    each_core, allowed = psutil.cpu_times(percpu=True), allowed_cores()
    if len(each_core) > len(allowed):  # otherwise a container may have renumbered them
        each_core = [times for core, times in enumerate(each_core) if core in allowed]
    work = sum(seconds for times in each_core for kind, seconds in times._asdict().items() if kind not in _NOT_WORK)
    own = os.times()
    return work - time.process_time() - own.children_user - own.children_system


class Meter:
    """It counts the others' time rather than ours, so it reads the same however many threads we use."""

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, others: Callable[[], float] = others_cpu_seconds
    ) -> None:
        self._clock, self._others = clock, others
        self._allowed, self._usable = len(allowed_cores()), cores()
        self._start, self._spent = clock(), others()

    def read(self) -> Reading | None:
        """None if the last reading is too recent."""
        now = self._clock()
        if now - self._start < _INTERVAL:
            return None
        spent = self._others()
        taken = (spent - self._spent) / (now - self._start)
        reading = Reading(self._start, now, min(self._allowed - taken, self._usable))
        self._start, self._spent = now, spent
        return reading
