"""What PyTorch does not expose of the OpenMP library that runs its threads."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from tf_runtime.parallel import allowed_cores


class OpenMP:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    @classmethod
    def of_pytorch(cls) -> OpenMP | None:
        """A process may hold several. On Linux, a library's handle also finds the symbols of those that it links."""
        if sys.platform != "linux":
            return None
        library = ctypes.CDLL(torch._C.__file__)
        return cls(library) if hasattr(library, "GOMP_parallel") else None

    def set_threads(self, count: int) -> None:
        """Unlike `torch.set_num_threads`, this keeps oneDNN's caches, and so is cheap enough for every step."""
        self._library.omp_set_num_threads(count)

    @contextlib.contextmanager
    def sleeping_when_idle(self) -> Iterator[None]:
        """OMP_WAIT_POLICY is read only as the library loads.

        But its threads also stop spinning while they outnumber the cores (see GOMP_SPINCOUNT in libgomp's manual).
        So this starts a second team, which sleeps until the thread that owns it ends.
        """
        no_work, team_size = self._library.omp_get_thread_num, len(allowed_cores())
        with ThreadPoolExecutor(1) as owner:
            owner.submit(self._library.GOMP_parallel, no_work, None, team_size, 0).result()
            yield
