"""How much freed memory the child keeps.

TensorFlow copies the weights dozens of times as it loads a graph. If glibc hands each copy back to the system, most of
that time goes on page faults. So the child is started with that turned off, and gives memory back between requests.
"""

from __future__ import annotations

import ctypes
import gc
import mmap
import sys

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}
SPARE_BYTES = 1 << 30  # enough to load graphs of 100 MB one after another without a page fault


def resident_bytes(process: int | str = "self") -> int:
    """0 where the system does not tell. Those have no glibc either."""
    try:
        with open(f"/proc/{process}/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


class Heap:
    def __init__(self) -> None:
        self._without_graphs = self._needed = resident_bytes()

    def graph_dropped(self) -> None:
        gc.collect()  # a graph is full of cycles, so Python would keep its weights for a long time
        self._needed = self._without_graphs

    def give_back(self) -> None:
        """Does nothing while the process is about as large as it needs to be, so repeated runs pay no page faults."""
        if resident_bytes() <= self._needed + SPARE_BYTES:
            return
        gc.collect()  # a replay leaves graphs behind too
        libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        if libc and hasattr(libc, "malloc_trim"):
            libc.malloc_trim(0)
        self._needed = resident_bytes()
