"""Run a TensorFlow Lite model by the tensor names of the graph that it was made from."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence

import numpy as np

from .arrays import checked_feed
from .contract import node_name
from .errors import InputError, abridged, as_input_error
from .graphs import silenced, tensorflow
from .lite_operators import unknown_operators
from .parallel import cores
from .safety import refuse_unknown

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _interpreter_class() -> type:
    """The standalone interpreter, where it is installed, and otherwise TensorFlow's own."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        return tensorflow().lite.Interpreter
    return Interpreter


def standalone_runtime() -> str | None:
    try:
        import ai_edge_litert
    except ImportError:
        return None
    return f"LiteRT {ai_edge_litert.__version__}"


def quantised(values: np.ndarray, scale: float | np.ndarray, zero_point: int) -> np.ndarray:
    return np.asarray(np.clip(np.rint(values / scale) + zero_point, -128, 127), np.int8)


class LiteGraph:
    """Where the file takes or gives int8 for real numbers, this takes and gives the real numbers."""

    def __init__(self, path: Path, ignored: Sequence[str]) -> None:
        """A Lite model has no optional inputs, so the `ignored` ones are dropped here."""
        self._ignored = set(map(node_name, ignored))
        content = path.read_bytes()
        refuse_unknown(unknown_operators(content))
        with silenced():
            self._interpreter = _interpreter_class()(model_content=content, num_threads=cores())
        self._inputs = {details["name"]: details for details in self._interpreter.get_input_details()}
        self._outputs = {details["name"]: details for details in self._interpreter.get_output_details()}
        self._shapes: dict[str, tuple[int, ...]] | None = None  # those that the tensors are allocated for
        self._lock = threading.Lock()  # an interpreter has one set of tensors, which every call writes to

    def run(self, feeds: Mapping[str, ArrayLike], fetches: Sequence[str]) -> list[np.ndarray]:
        given = {node_name(name): value for name, value in feeds.items() if node_name(name) not in self._ignored}
        if given.keys() != self._inputs.keys() or any(node_name(name) not in self._outputs for name in fetches):
            raise InputError(f"the Lite model takes {abridged(self._inputs)}, and gives {abridged(self._outputs)}")
        arrays = {}
        for name, details in self._inputs.items():
            shape = [None if size < 0 else size for size in details["shape_signature"].tolist()]
            scale, zero_point = details["quantization"]
            array = checked_feed(name, given[name], np.float32 if scale else details["dtype"], shape)
            arrays[name] = quantised(array, scale, zero_point) if scale else array
        with self._lock, as_input_error("TensorFlow Lite cannot run the model"):
            self._allocate({name: array.shape for name, array in arrays.items()})
            for name, array in arrays.items():
                self._interpreter.set_tensor(self._inputs[name]["index"], array)
            self._interpreter.invoke()
            return [self._fetched(node_name(name)) for name in fetches]

    def _fetched(self, name: str) -> np.ndarray:
        index = self._outputs[name]["index"]
        try:
            array = self._interpreter.get_tensor(index)
        except ValueError:  # which it raises for some empty tensors
            details = next(each for each in self._interpreter.get_output_details() if each["index"] == index)
            if details["shape"].all():
                raise
            array = np.zeros(details["shape"], details["dtype"])
        scale, zero_point = self._outputs[name]["quantization"]
        return np.asarray((array.astype(np.float32) - zero_point) * scale, np.float32) if scale else array

    def _allocate(self, shapes: dict[str, tuple[int, ...]]) -> None:
        if shapes == self._shapes:
            return
        self._shapes = None  # if this fails half way, the next call starts again
        for name, shape in shapes.items():
            self._interpreter.resize_tensor_input(self._inputs[name]["index"], shape)
        with silenced():
            self._interpreter.allocate_tensors()
        self._shapes = shapes
