"""The child's side of `child.TensorFlow`."""

from __future__ import annotations

import dataclasses
import gc
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .errors import InputError, Torch2pbError, as_input_error
from .formats import Runnable, open_saved
from .graphs import Graph, new_session, open_graph_def, tensorflow
from .lite import to_lite
from .memory import Heap
from .messages import encode, receive, send
from .parallel import exit_with_parent
from .process import Answer as Reply
from .replay import replay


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

    def open(self, *, path: str, ignored: list[str]) -> Reply:
        self._graphs[self._number] = open_saved(Path(path), ignored)
        return None, []

    def open_graph_def(self, serialized: np.ndarray) -> Reply:
        self._graphs[self._number] = open_graph_def(serialized.tobytes())
        return None, []

    def run(self, *values: np.ndarray, feeds: list[str], fetches: list[str]) -> Reply:
        return None, self.runnable.run(dict(zip(feeds, values)), fetches)

    def describe(self) -> Reply:
        return self.graph.describe(), []

    def replay(self, *, bundle: str, vectors: str | None) -> Reply:
        verdicts = replay(Path(bundle), Path(vectors) if vectors else None)
        return [dataclasses.asdict(verdict) for verdict in verdicts], []

    def write_lite(
        self, calibration: np.ndarray | None = None, *, inputs: list[str], outputs: list[str], path: str
    ) -> Reply:
        with as_input_error("TensorFlow Lite cannot convert the graph"):
            Path(path).write_bytes(to_lite(self.graph, inputs, outputs, calibration))
        return None, []

    def write_variables(self, *values: np.ndarray, names: list[str], prefix: str) -> Reply:
        tf = tensorflow().compat.v1
        with tf.Graph().as_default(), new_session() as session:
            holders = [tf.placeholder(value.dtype) for value in values]
            save = tf.raw_ops.SaveV2(
                prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=holders
            )
            session.run(save, dict(zip(holders, values)))
        return None, []

    def read_variables(self, *, names: list[str], prefix: str) -> Reply:
        reader = tensorflow().train.load_checkpoint(prefix)
        return None, [np.asarray(reader.get_tensor(name)) for name in names]


def _reply(graphs: dict[int | None, Runnable], request: dict[str, Any], arrays: list[np.ndarray]) -> list[bytes]:
    worker = Worker(graphs, request.pop("graph", None))
    try:
        with as_input_error("TensorFlow failed"):
            value, results = getattr(worker, request.pop("method"))(*arrays, **request)
            return encode({"value": value}, results)
    except Torch2pbError as error:
        return encode({"error": str(error)})


def serve(replies_descriptor: int) -> None:
    exit_with_parent()
    sys.modules["matplotlib"] = None  # type: ignore[assignment]  # Keras would import it, only to draw galleries
    replies = os.fdopen(replies_descriptor, "wb")
    graphs: dict[int | None, Runnable] = {}
    gc.disable()  # importing TensorFlow makes a million objects, none of them garbage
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
