"""How much freed memory the child keeps, and what happens when there is none left.

TensorFlow copies the weights dozens of times as it loads a graph. If glibc hands each copy back to the system, most of
that time goes on page faults. So the child is started with that turned off, and gives memory back between requests.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import sys
from pathlib import Path

from .errors import disk_fault

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}
SPARE_BYTES = 1 << 30  # enough to load graphs of 100 MB one after another without a page fault
WAY_OUT = "Give it more memory, or smaller inputs. To convert with much less, give --no-verify (verify=False)."
OUT_OF_MEMORY = f"ran out of memory. {WAY_OUT}"


def kills_for_memory() -> int | None:
    """How many processes the kernel has killed for lack of memory, if the system tells."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
        return int(counts["oom_kill"])
    return None


def is_lack_of_memory(error: BaseException | None) -> bool:
    """Whether an allocation failed, in Python or in TensorFlow, and this error came of it."""
    if error is None or disk_fault(error):  # TensorFlow calls a full disk an exhausted resource too
        return False
    is_own = isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError"
    return is_own or is_lack_of_memory(error.__context__)


def volunteer_to_be_killed() -> None:
    """If memory runs out, the kernel should take the child, so that its parent lives to say so and to clean up."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def release_freed_memory() -> None:
    gc.collect()  # a graph is full of cycles
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc and hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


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
        release_freed_memory()
        self._needed = resident_bytes()
