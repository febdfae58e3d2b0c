"""The child's side of `child.TensorFlow`."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import os
import sys
from pathlib import Path
from typing import Any, Tuple

import numpy as np

from .errors import Torch2pbError, blaming
from .formats import open_saved
from .graphs import open_graph_def, tensorflow
from .lite import to_lite
from .messages import receive, send
from .parallel import exit_with_parent
from .replay import replay

Reply = Tuple[Any, list]


class Worker:
    """Each method answers one kind of request, with a JSON value and a list of arrays."""

    graph: Any = None

    def _forget(self) -> None:
        """A graph is full of cycles, so Python would keep its weights for a long time."""
        if self.graph is not None:
            self.graph = None
            gc.collect()

    def version(self) -> Reply:
        return tensorflow().__version__, []

    def open(self, *, path: str, ignored: list[str]) -> Reply:
        self._forget()
        self.graph = open_saved(Path(path), ignored)
        return None, []

    def open_graph_def(self, serialized: np.ndarray) -> Reply:
        self._forget()
        self.graph = open_graph_def(serialized.tobytes())
        return None, []

    def run(self, *values: np.ndarray, feeds: list[str], fetches: list[str]) -> Reply:
        return None, self.graph.run(dict(zip(feeds, values)), fetches)

    def describe(self) -> Reply:
        return self.graph.describe(), []

    def replay(self, *, bundle: str) -> Reply:
        return [dataclasses.asdict(verdict) for verdict in replay(Path(bundle))], []

    def write_lite(
        self, calibration: np.ndarray | None = None, *, inputs: list[str], outputs: list[str], path: str
    ) -> Reply:
        with blaming("TensorFlow Lite cannot convert the graph"):
            Path(path).write_bytes(to_lite(self.graph, inputs, outputs, calibration))
        return None, []

    def write_variables(self, *values: np.ndarray, names: list[str], prefix: str) -> Reply:
        tf = tensorflow().compat.v1
        with tf.Graph().as_default(), tf.Session() as session:
            holders = [tf.placeholder(value.dtype) for value in values]
            save = tf.raw_ops.SaveV2(
                prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=holders
            )
            session.run(save, dict(zip(holders, values)))
        return None, []

    def read_variables(self, *, names: list[str], prefix: str) -> Reply:
        reader = tensorflow().train.load_checkpoint(prefix)
        return None, [np.asarray(reader.get_tensor(name)) for name in names]


def serve(replies_descriptor: int) -> None:
    exit_with_parent()
    sys.modules["matplotlib"] = None  # type: ignore[assignment]  # Keras would import it, only to draw galleries
    gc.disable()  # importing TensorFlow makes a million objects, none of them garbage
    with contextlib.suppress(Torch2pbError):  # the first request reports it
        tensorflow()
    gc.freeze()
    gc.enable()
    worker, replies = Worker(), os.fdopen(replies_descriptor, "wb")
    while True:
        try:
            request, arrays = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            with blaming("TensorFlow failed"):
                value, arrays = getattr(worker, request.pop("method"))(*arrays, **request)
            send(replies, {"value": value}, arrays)
        except Torch2pbError as error:
            send(replies, {"error": str(error)})
