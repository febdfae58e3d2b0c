"""TensorFlow in a child process: in an interpreter of the user's choice, and apart from PyTorch."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Mapping, Sequence

import numpy as np

from .arrays import as_array
from .errors import InputError, as_input_error
from .forks import PerProcess
from .manifest import Verdict
from .memory import KEEP_FREED_MEMORY
from .messages import encode
from .process import Answer, Process

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

OWN_SETTINGS = {
    # Importing TensorFlow 2 sets this, and a TensorFlow 1 that inherited it would not act as it does for its clients.
    "TF2_BEHAVIOR": "0",
    # On a GPU, TensorFlow would round to TF32, and claim the memory that PyTorch is using.
    "CUDA_VISIBLE_DEVICES": "-1",
    "HIP_VISIBLE_DEVICES": "-1",
    # These let oneDNN round to bfloat16 on the CPU.
    "TF_SET_ONEDNN_FPMATH_MODE": "",
    "ONEDNN_DEFAULT_FPMATH_MODE": "STRICT",
}


def time_limit() -> float:
    """The seconds that a child may take for one answer."""
    with as_input_error("TORCH2PB_TIMEOUT must be a number of seconds"):
        return min(float(os.environ.get("TORCH2PB_TIMEOUT", 600)), threading.TIMEOUT_MAX)


class _Connection:
    """One process's way to its child. Threads take turns, and a child that is lost is replaced."""

    def __init__(self, python: str, timeout: float) -> None:
        self._python, self._timeout = python, timeout
        self._lock = threading.Lock()
        self._closed = False
        self._dropped: collections.deque[int] = collections.deque()
        self._owner = os.getpid()
        self.process: Process | None = None

    @contextlib.contextmanager
    def turn(self) -> Iterator[Process]:
        with self._lock:
            if self._closed:
                raise InputError("this TensorFlow child is closed")
            if self.process is None or not self.process.usable:
                environment = {**KEEP_FREED_MEMORY, **os.environ, **OWN_SETTINGS}
                self.process = Process(self._python, environment, self._timeout)
            self._report_dropped()
            yield self.process

    def drop(self, number: int) -> None:
        """The garbage collector calls this, perhaps in the middle of a turn, so it never waits."""
        self._dropped.append(number)
        if os.getpid() == self._owner and self._lock.acquire(blocking=False):
            try:
                self._report_dropped()
            finally:
                self._lock.release()

    def _report_dropped(self) -> None:
        while self._dropped and self.process and self.process.usable:
            self.process.tell(encode({"drop": self._dropped.popleft()}))

    def close(self) -> None:
        self._closed = True
        if self.process:
            self.process.kill("was closed")  # which ends the turn of another thread
        with self._lock:
            if self.process:
                self.process.close()


class Handle:
    """Stands for one graph in one child. The child frees the graph when its handle is dropped."""

    _numbers = itertools.count()

    def __init__(self, connection: _Connection, process: Process) -> None:
        self.number, self.process = next(self._numbers), weakref.ref(process)
        weakref.finalize(self, connection.drop, self.number)


class GraphLost(InputError):
    """The handle is from before a fork, or from a child that has been replaced."""


class TensorFlow:
    """TensorFlow in a child process. Use it in a `with` block.

    Models and threads may share it. A forked process gets a child of its own.

    Args:
        python: The interpreter to start; by default this one.
        eager: The child imports TensorFlow while the caller gets on. Otherwise it starts when first needed.
    """

    def __init__(self, python: str | os.PathLike[str] | None = None, eager: bool = True) -> None:
        self.python = os.path.expanduser(python or sys.executable)
        self._connection = PerProcess(functools.partial(_Connection, self.python, time_limit()))
        self._of_thread = threading.local()
        self._latest: Handle | None = None
        self._version: str | None = None
        if eager:
            _ = self._process

    @property
    def _process(self) -> Process:
        """Started, if it is not running."""
        with self._connection.get().turn() as process:
            return process

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def version(self) -> str:
        if self._version is None:
            with self._connection.get().turn() as process:
                self._version = process.version()
        return self._version

    def load(
        self,
        graph: Path | bytes,
        ignored: Sequence[str] = (),
        initialiser: str | None = None,
        assets: Mapping[str, Path] | None = None,
        optimised: bool = True,
        to_check: bool = False,
    ) -> Handle:
        """Loads a saved file, or a serialised GraphDef, beside the graphs that the child already holds.

        A GraphDef, frozen or serialised, is told its `initialiser`. A serialised one may be given `assets` to read,
        and need not be `optimised` if it is to run only a few times. For `to_check`, see `formats.open_to_check`.
        """
        fields: dict[str, object]
        if isinstance(graph, Path):
            fields = {"method": "open", "path": str(graph.absolute()), "ignored": list(ignored), "to_check": to_check}
            arrays = []
        else:
            files = {tensor: str(path.absolute()) for tensor, path in (assets or {}).items()}
            fields = {"method": "open_graph_def", "assets": files, "optimised": optimised}
            arrays = [np.frombuffer(graph, np.uint8)]
        connection = self._connection.get()
        with connection.turn() as process:
            handle = Handle(connection, process)
            process.ask(encode({**fields, "initialiser": initialiser, "graph": handle.number}, arrays))
        return handle

    def open(self, graph: Path | bytes, ignored: Sequence[str] = (), initialiser: str | None = None) -> None:
        """Choose what this thread's `run` and `call` act on. A thread that has chosen nothing gets the latest."""
        self._of_thread.chosen = self._latest = None  # frees the previous graph first
        self._of_thread.chosen = self._latest = self.load(graph, ignored, initialiser)

    def run(
        self, feeds: Mapping[str, ArrayLike], fetches: Sequence[str], graph: Handle | None = None
    ) -> list[np.ndarray]:
        values = [as_array(name, value) for name, value in feeds.items()]
        return self.call("run", values, graph, feeds=list(feeds), fetches=list(fetches))[1]

    def milliseconds(self, feeds: Mapping[str, np.ndarray], fetches: Sequence[str], graph: Handle) -> float:
        """How long `run` takes, without the way to the child and back."""
        return self.call("time", list(feeds.values()), graph, feeds=list(feeds), fetches=list(fetches))[0]

    def describe(self, graph_def: bytes) -> dict[str, tuple[str, list[int | None] | None]]:
        """Every tensor's type and shape. The graph is loaded, but not run."""
        self.open(graph_def)
        return {name: (dtype, shape) for name, (dtype, shape) in self.call("describe")[0].items()}

    def replay(self, bundle: Path, vectors: Path | None = None) -> list[Verdict]:
        verdicts, _ = self.call("replay", bundle=str(bundle.absolute()), vectors=vectors and str(vectors.absolute()))
        return [Verdict(**fields) for fields in verdicts]

    def call(
        self, method: str, arrays: Sequence[np.ndarray] = (), graph: Handle | None = None, **fields: object
    ) -> Answer:
        """Calls a method of `worker.Worker`, on `graph` or else on the one that `open` chose."""
        handle = graph or getattr(self._of_thread, "chosen", self._latest)
        with as_input_error("TensorFlow cannot be asked that"):
            request = encode({"method": method, "graph": handle.number if handle else None, **fields}, arrays)
        with self._connection.get().turn() as process:
            if graph and graph.process() is not process:
                raise GraphLost("the graph was loaded into another child")
            return process.ask(request)

    def close(self) -> None:
        self._connection.get().close()

    def __enter__(self) -> TensorFlow:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[TensorFlow], tuple[str, bool]]:
        return TensorFlow, (self.python, False)


@functools.lru_cache(maxsize=None)
def shared_child(python: str) -> TensorFlow:
    """For the models that need a child and were given none in this process. It lasts as long as the process."""
    return TensorFlow(python, eager=False)
