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


class LiteGraph:
    def __init__(self, path: Path, ignored: Sequence[str]) -> None:
        """A Lite model has no optional inputs, so the `ignored` ones are dropped here."""
        self._ignored = set(map(node_name, ignored))
        content = path.read_bytes()
        refuse_unknown(unknown_operators(content))
        with silenced():
            self._interpreter = tensorflow().lite.Interpreter(model_content=content, num_threads=cores())
            self._interpreter.allocate_tensors()
        self._inputs = {details["name"]: details for details in self._interpreter.get_input_details()}
        self._outputs = {details["name"]: details for details in self._interpreter.get_output_details()}
        self._shapes = {name: tuple(details["shape"]) for name, details in self._inputs.items()}
        self._lock = threading.Lock()  # an interpreter has one set of tensors, which every call writes to

    def run(self, feeds: Mapping[str, ArrayLike], fetches: Sequence[str]) -> list[np.ndarray]:
        given = {node_name(name): value for name, value in feeds.items() if node_name(name) not in self._ignored}
        if given.keys() != self._inputs.keys() or any(node_name(name) not in self._outputs for name in fetches):
            raise InputError(f"the Lite model takes {abridged(self._inputs)}, and gives {abridged(self._outputs)}")
        arrays = {}
        for name, details in self._inputs.items():
            shape = [None if size < 0 else size for size in details["shape_signature"].tolist()]
            arrays[name] = checked_feed(name, given[name], details["dtype"], shape)
        with self._lock, as_input_error("TensorFlow Lite cannot run the model"):
            self._allocate({name: array.shape for name, array in arrays.items()})
            for name, array in arrays.items():
                self._interpreter.set_tensor(self._inputs[name]["index"], array)
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(self._outputs[node_name(name)]["index"]) for name in fetches]

    def _allocate(self, shapes: dict[str, tuple[int, ...]]) -> None:
        if shapes == self._shapes:
            return
        self._shapes = {}  # if this fails half way, the next call starts again
        for name, shape in shapes.items():
            self._interpreter.resize_tensor_input(self._inputs[name]["index"], shape)
        self._interpreter.allocate_tensors()
        self._shapes = shapes
