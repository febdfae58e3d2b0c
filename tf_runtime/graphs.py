"""Run a TensorFlow graph by tensor name."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Iterator, List, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from .arrays import as_array, checked_feed
from .contract import node_name, shape_text, tensor_name
from .errors import InputError, abridged, as_input_error, verbose
from .forks import PerProcess

if TYPE_CHECKING:
    import tensorflow as tf
    from numpy.typing import ArrayLike

Shape = Optional[List[Optional[int]]]  # None is a free axis, or a free rank
_STACK = re.compile("Graph execution error|Detected at node|Node: ")  # how TensorFlow 2 begins every message
_OUR_SCOPE = "torch2pb/"  # of the nodes that we add to the copy of a graph that is run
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


def tensorflow() -> ModuleType:
    if tensorflow_is_inherited():
        raise InputError("TensorFlow was started before this process was forked, so only a child can run it now")
    return _imported_tensorflow()


@functools.lru_cache(maxsize=None)
def _imported_tensorflow() -> ModuleType:
    if not verbose():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with silenced(), as_input_error("cannot import TensorFlow"):
        import tensorflow as tf

        _note_tensorflow()
        if not verbose():
            tf.get_logger().setLevel("ERROR")
        with tf.compat.v1.Session(graph=tf.Graph(), config=_on_cpu(tf)) as session:
            session.run(tf.no_op())  # the first session has more to say, and in some releases so has the first run
    return tf


def _on_cpu(library: ModuleType) -> tf.compat.v1.ConfigProto:
    """On a GPU, TensorFlow rounds to TF32, which is not what was verified, and claims all the memory."""
    return library.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)


def new_session(optimised: bool = True) -> tf.compat.v1.Session:
    """For the default graph. TensorFlow optimises it anew for each set of fetches, which only repeated calls repay."""
    config = _on_cpu(tensorflow())
    if not optimised:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = config.graph_options.optimizer_options.L0
    return tensorflow().compat.v1.Session(config=config)


class _Input(NamedTuple):
    """Asking TensorFlow for a tensor's type and shape costs more than a small network does."""

    tensor: tf.Tensor
    dtype: np.dtype
    shape: Shape


class _Repeat:
    """Feeds and fetches that `Session.run` has accepted, run again by the function that it ends in.

    That skips its look-ups and checks. TensorFlow's callables do too, but each optimises and holds the graph anew.
    """

    def __init__(self, session: tf.compat.v1.Session, fed: Sequence[tf.Tensor], fetched: Sequence[tf.Tensor]) -> None:
        self._run = session._call_tf_sessionrun
        self._fed = [tensor._as_tf_output() for tensor in fed]
        self._fetched = [tensor._as_tf_output() for tensor in fetched]

    @staticmethod
    def is_possible(session: tf.compat.v1.Session, fed: Sequence[tf.Tensor], fetched: Sequence[tf.Tensor]) -> bool:
        """The function is not a public one, and it takes no tensor twice."""
        names = [tensor.name for tensor in (*fed, *fetched)]
        return hasattr(session, "_call_tf_sessionrun") and len(set(names)) == len(names)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[ArrayLike] | None:
        """None if it fails, since only `Session.run` says in which node."""
        try:
            return self._run(None, dict(zip(self._fed, arrays)), self._fetched, [], None)
        except _imported_tensorflow().errors.OpError:
            return None


class Graph:
    """A TensorFlow session whose errors say what the graph has."""

    def __init__(self, session: tf.compat.v1.Session, never_fed: Sequence[str] = ()) -> None:
        self.session = session
        self._inputs: dict[str, _Input] = {}
        self._repeats: dict[tuple[tuple[str, ...], tuple[str, ...]], _Repeat] = {}  # by what is fed and fetched
        self.shape_tensors: dict[str, str] = {}  # added by `examining.measure`, by the tensor that each is the shape of
        for name in never_fed:
            session.graph.prevent_feeding(self._tensor(name))

    def initialise(self, operations: Sequence[str], assets: Mapping[str, Path]) -> None:
        """Runs what fills the lookup tables, and feeds it the assets' paths, as a SavedModel's loader does."""
        if operations:
            paths = {tensor: os.fsencode(path) for tensor, path in assets.items()}
            with as_input_error(f"TensorFlow cannot run {abridged(operations)}, which initialises the graph"):
                self._run([self.session.graph.get_operation_by_name(node_name(name)) for name in operations], paths)

    def run(self, feeds: Mapping[str, ArrayLike], fetches: Sequence[str]) -> list[np.ndarray]:
        with as_input_error("TensorFlow cannot run the graph"):
            arrays = [self._checked(name, value) for name, value in feeds.items()]
            names = tuple(feeds), tuple(fetches)
            repeat = self._repeats.get(names)
            values = (repeat and repeat(arrays)) or self._first_run(*names, arrays)
        return [as_array(name, value) for name, value in zip(fetches, values)]

    def _first_run(self, feeds: tuple[str, ...], fetches: tuple[str, ...], arrays: list[np.ndarray]) -> list[ArrayLike]:
        fed, fetched = [self._inputs[name].tensor for name in feeds], [self._tensor(name) for name in fetches]
        values = self._run(fetched, dict(zip(fed, arrays)))
        if _Repeat.is_possible(self.session, fed, fetched):
            self._repeats[feeds, fetches] = _Repeat(self.session, fed, fetched)
        return values

    def describe(self) -> dict[str, tuple[str, Shape]]:
        tensors = [tensor for operation in self.session.graph.get_operations() for tensor in operation.outputs]
        return {tensor.name: (tensor.dtype.base_dtype.name, _shape(tensor)) for tensor in tensors}

    def _run(self, fetches: list[tf.Tensor | tf.Operation], feeds: Mapping[tf.Tensor, ArrayLike]) -> list[ArrayLike]:
        try:
            return self.session.run(fetches, feeds)
        except tensorflow().errors.OpError as error:
            lines = (line for line in error.message.splitlines() if line[:1].strip() and not _STACK.match(line))
            cause, place = next(lines, "it failed"), getattr(error.node_def, "name", "the graph")
            raise InputError(f"TensorFlow cannot run the graph: {cause} (in {place})\n{self._ends()}") from None

    def _checked(self, name: str, value: ArrayLike) -> np.ndarray:
        if name not in self._inputs:
            tensor = self._tensor(name)
            self._inputs[name] = _Input(tensor, np.dtype(tensor.dtype.as_numpy_dtype), _shape(tensor))
        _, dtype, shape = self._inputs[name]
        return checked_feed(name, value, dtype, shape)

    def _tensor(self, name: str) -> tf.Tensor:
        try:
            return self.session.graph.get_tensor_by_name(tensor_name(name))
        except (KeyError, ValueError):
            raise InputError(f"the graph has no tensor {name}\n{self._ends()}") from None

    def _ends(self) -> str:
        inputs, outputs = [], []
        for operation in self.session.graph.get_operations():
            if not operation.outputs or operation.type == "Const" or operation.name.startswith(_OUR_SCOPE):
                continue
            if operation.type.startswith("Placeholder"):
                inputs.append(_described(operation.outputs[0]))
            elif not any(tensor.consumers() for tensor in operation.outputs):
                outputs.append(_described(operation.outputs[0]))
        return f"  its inputs: {abridged(inputs)}\n  its outputs: {abridged(outputs)}"


def _shape(tensor: tf.Tensor) -> Shape:
    return None if tensor.shape.ndims is None else tensor.shape.as_list()


def _described(tensor: tf.Tensor) -> str:
    return f"{tensor.name} {tensor.dtype.name} {shape_text(_shape(tensor))}"
