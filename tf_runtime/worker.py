"""The child's side of `child.TensorFlow`."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import os
import sys
import traceback
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from . import examining, keras_graphs, writing
from .errors import InputError, Torch2pbError, disk_fault, first_line, is_our_slip
from .formats import Runnable, open_graph_def, open_saved, open_to_check
from .graphs import Graph, tensorflow
from .memory import OUT_OF_MEMORY, Heap, is_lack_of_memory, release_freed_memory, volunteer_to_be_killed
from .messages import Message, encode, receive, send
from .parallel import exit_with_parent
from .process import Answer as Reply
from .replay import milliseconds, replay


class Worker:
    """Each method answers one kind of request, with a JSON value and a list of arrays."""

    def __init__(self, graphs: dict[int | None, Runnable], number: int | None) -> None:
        """`number` says which of the child's `graphs` the request is about."""
        self._graphs, self._number = graphs, number

    @property
    def runnable(self) -> Runnable:
        if self._number not in self._graphs:
            raise InputError("no graph is open in this child; after a fork or an interrupted call, open it again")
        return self._graphs[self._number]

    @property
    def graph(self) -> Graph:
        if not isinstance(self.runnable, Graph):
            raise InputError("a TensorFlow Lite model can only be run")
        return self.runnable

    def version(self) -> Reply:
        return tensorflow().__version__, []

    def count_graphs(self) -> Reply:
        return len(self._graphs), []

    def open(self, *, path: str, ignored: list[str], initialiser: str | None, to_check: bool) -> Reply:
        self._graphs[self._number] = (open_to_check if to_check else open_saved)(Path(path), ignored, initialiser)
        return None, []

    def open_graph_def(
        self, serialized: np.ndarray, *, initialiser: str | None, assets: dict[str, str], optimised: bool
    ) -> Reply:
        files = {tensor: Path(path) for tensor, path in assets.items()}
        self._graphs[self._number] = open_graph_def(serialized.tobytes(), initialiser, files, optimised)
        return None, []

    def run(self, *values: np.ndarray, feeds: list[str], fetches: list[str]) -> Reply:
        return None, self.runnable.run(dict(zip(feeds, values)), fetches)

    def time(self, *values: np.ndarray, feeds: list[str], fetches: list[str]) -> Reply:
        return milliseconds(self.runnable.run, dict(zip(feeds, values)), fetches), []

    def describe(self) -> Reply:
        return self.graph.describe(), []

    def measure(self, *values: np.ndarray, feeds: list[str], tensors: list[str]) -> Reply:
        return examining.measure(self.graph, dict(zip(feeds, values)), tensors), []

    def name_results(self, *, operators: list[str]) -> Reply:
        return examining.name_results(operators), []

    def trace_keras(self, *, path: str, version: str) -> Reply:
        graph_def, inputs, outputs, values = keras_graphs.trace(path, version)
        serialised = np.frombuffer(graph_def.SerializeToString(), np.uint8)
        return {"inputs": inputs, "outputs": outputs, "variables": list(values)}, [serialised, *values.values()]

    def replay(self, *, bundle: str, vectors: str | None) -> Reply:
        verdicts = replay(Path(bundle), Path(vectors) if vectors else None)
        return [dataclasses.asdict(verdict) for verdict in verdicts], []

    def convert_to_lite(self, *, inputs: list[str], outputs: list[str], path: str) -> Reply:
        return writing.convert_to_lite(self.graph, inputs, outputs, Path(path)), []

    def write_variables(self, *values: np.ndarray, names: list[str], prefix: str) -> Reply:
        writing.write_variables(names, values, prefix)
        return None, []

    def merge_variables(self, *, parts: list[str], prefix: str) -> Reply:
        writing.merge_variables(parts, prefix)
        release_freed_memory()  # the parent has other formats to write, and needs it
        return None, []

    def read_variables(self, *, names: list[str], prefix: str) -> Reply:
        reader = tensorflow().train.load_checkpoint(prefix)
        return None, [np.asarray(reader.get_tensor(name)) for name in names]


def _reply(graphs: dict[int | None, Runnable], request: dict[str, Any], arrays: list[np.ndarray]) -> Message:
    worker = Worker(graphs, request.pop("graph", None))
    try:
        value, results = getattr(worker, request.pop("method"))(*arrays, **request)
        return encode({"value": value}, results)
    except Exception as error:
        if is_lack_of_memory(error):
            return encode({"error": f"TensorFlow {OUT_OF_MEMORY}"})
        if isinstance(error, Torch2pbError):
            return encode({"error": str(error)})
        if isinstance(error, OSError) or _is_tensorflows(error):
            return encode({"error": f"TensorFlow failed: {disk_fault(error) or first_line(error)}"})
        return encode({"bug": traceback.format_exc()})


def _is_tensorflows(error: Exception) -> bool:
    """TensorFlow raises every kind of exception about a graph or a feed, so it is told by where it was raised."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(module.startswith("tensorflow") for module in modules) and not is_our_slip(error)


@contextlib.contextmanager
def _without_keras() -> Iterator[None]:
    """TensorFlow imports Keras by this name if it can, and Keras imports much else. Only an .h5 file needs it."""
    sys.modules["keras.src.optimizers"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["keras.src.optimizers"]


def serve(replies_descriptor: int) -> None:
    exit_with_parent()
    volunteer_to_be_killed()
    sys.modules["matplotlib"] = None  # type: ignore[assignment]  # Keras would import it, only to draw galleries
    replies = os.fdopen(replies_descriptor, "wb")
    graphs: dict[int | None, Runnable] = {}
    gc.disable()  # importing TensorFlow makes a million objects, none of them garbage
    with _without_keras():
        send(replies, _reply(graphs, {"method": "version"}, []))
    gc.freeze()
    gc.enable()
    heap = Heap()
    while True:
        try:
            request, arrays = receive(sys.stdin.buffer)
        except EOFError:
            return
        if "drop" in request:
            graphs.pop(request["drop"], None)
            heap.graph_dropped()
        else:
            send(replies, _reply(graphs, request, arrays))
        del arrays  # they may be a whole graph
        heap.give_back()
