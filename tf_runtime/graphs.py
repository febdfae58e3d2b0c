"""Run a TensorFlow graph by tensor name."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from .arrays import as_array, checked_feed
from .contract import shape_text, tensor_name
from .errors import InputError, abridged, as_input_error, verbose
from .forks import PerProcess
from .safety import require_harmless

_STACK = re.compile("Graph execution error|Detected at node|Node: ")  # how TensorFlow 2 begins every message
_silencing = PerProcess(threading.RLock)  # or a second thread would save the shut stderr, and restore that
_imported_in: set[int] = set()  # the processes known to have had TensorFlow: this one, and those it was forked from


def _note_tensorflow() -> None:
    if "tensorflow" in sys.modules:  # the caller's own use counts too
        _imported_in.add(os.getpid())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_tensorflow)


def tensorflow_is_inherited() -> bool:
    """A fork copies TensorFlow without its threads, and it would wait for them for ever."""
    return bool(_imported_in - {os.getpid()})


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Part of TensorFlow's start-up noise obeys no setting, so stderr itself is shut for a moment."""
    with _silencing.get():
        stderr = os.dup(2)
        try:
            if not verbose():
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def tensorflow() -> Any:
    if tensorflow_is_inherited():
        raise InputError("TensorFlow was started before this process was forked, so only a child can run it now")
    return _imported_tensorflow()


@functools.lru_cache(maxsize=None)
def _imported_tensorflow() -> Any:
    if not verbose():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with silenced(), as_input_error("cannot import TensorFlow"):
        import tensorflow as tf

        _note_tensorflow()
        if not verbose():
            tf.get_logger().setLevel("ERROR")
        tf.compat.v1.Session(graph=tf.Graph(), config=_on_cpu(tf)).close()  # the first session has more to say
    return tf


def _on_cpu(tf: Any) -> Any:
    """On a GPU, TensorFlow rounds to TF32, which is not what was verified, and claims all the memory."""
    return tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)


def new_session() -> Any:
    """For the default graph."""
    tf = tensorflow()
    return tf.compat.v1.Session(config=_on_cpu(tf))


class Graph:
    """A TensorFlow session whose errors say what the graph has."""

    def __init__(self, session: Any) -> None:
        self.session = session
        self._inputs: dict[str, tuple[Any, Any, Any]] = {}

    def run(self, feeds: Mapping[str, Any], fetches: Sequence[str]) -> list[np.ndarray]:
        feed_dict = dict(self._feed(name, value) for name, value in feeds.items())
        tensors = [self._tensor(name) for name in fetches]
        try:
            return [as_array(name, value) for name, value in zip(fetches, self.session.run(tensors, feed_dict))]
        except tensorflow().errors.OpError as error:
            lines = [line for line in error.message.splitlines() if line[:1].strip() and not _STACK.match(line)]
            cause = f"{(lines or ['it failed'])[0]} (in {getattr(error.node_def, 'name', 'the graph')})"
            raise InputError(f"TensorFlow cannot run the graph: {cause}\n{self._ends()}") from None

    def describe(self) -> dict[str, tuple[str, list[int | None] | None]]:
        tensors = [tensor for operation in self.session.graph.get_operations() for tensor in operation.outputs]
        return {tensor.name: (tensor.dtype.base_dtype.name, _shape(tensor)) for tensor in tensors}

    def ending(self, name: str) -> Any:
        """The operation that made `name`, seen through copies and casts."""
        operation = self._tensor(name).op
        while operation.type in ("Identity", "Cast", "Transpose", "Reshape"):
            operation = operation.inputs[0].op
        return operation

    def _feed(self, name: str, value: Any) -> tuple[Any, np.ndarray]:
        if name not in self._inputs:  # asking TensorFlow for these costs more than a small network does
            tensor = self._tensor(name)
            self._inputs[name] = tensor, tensor.dtype.as_numpy_dtype, _shape(tensor)
        tensor, dtype, shape = self._inputs[name]
        return tensor, checked_feed(name, value, dtype, shape)

    def _tensor(self, name: str) -> Any:
        try:
            return self.session.graph.get_tensor_by_name(tensor_name(name))
        except (KeyError, ValueError):
            raise InputError(f"the graph has no tensor {name}\n{self._ends()}") from None

    def _ends(self) -> str:
        def described(operations: list[Any]) -> str:
            tensors = [operation.outputs[0] for operation in operations]
            return abridged(f"{t.name} {t.dtype.name} {shape_text(_shape(t))}" for t in tensors)

        operations = [op for op in self.session.graph.get_operations() if op.outputs and op.type != "Const"]
        inputs = [op for op in operations if op.type.startswith("Placeholder")]
        outputs = [op for op in operations if op not in inputs and not any(t.consumers() for t in op.outputs)]
        return f"  its inputs: {described(inputs)}\n  its outputs: {described(outputs)}"


def _shape(tensor: Any) -> list[int | None] | None:
    return None if tensor.shape.ndims is None else tensor.shape.as_list()


def open_graph_def(serialized: bytes) -> Graph:
    tf = tensorflow().compat.v1
    with as_input_error("TensorFlow cannot load the graph"), tf.Graph().as_default():
        graph_def = tf.GraphDef.FromString(serialized)
        require_harmless(graph_def)
        tf.import_graph_def(graph_def, name="")
        return Graph(new_session())
