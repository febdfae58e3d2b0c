"""TensorFlow Lite models: made from a frozen graph, and run by its tensor names."""

from __future__ import annotations

import threading
import warnings
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from .arrays import checked_feed
from .contract import node_name
from .errors import InputError, abridged, as_input_error
from .graphs import Graph, silenced, tensorflow
from .lite_operators import unknown_operators
from .parallel import cores
from .safety import refuse_unknown


def to_lite(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], calibration: np.ndarray | None) -> bytes:
    """With a batch of `calibration` inputs, weights and activations become int8. What is fed and fetched does not."""
    tf = tensorflow()
    ends = ([graph.session.graph.get_tensor_by_name(name) for name in names] for names in (inputs, outputs))
    converter = tf.compat.v1.lite.TFLiteConverter.from_session(graph.session, *ends)
    converter.canonicalizing_inf_as_min_max_float = False  # or a mask's -inf would become a finite number
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([example[None]] for example in calibration)
    return converter.convert()


class LiteGraph:
    def __init__(self, path: Path, ignored: Sequence[str]) -> None:
        """A Lite model has no optional inputs, so the `ignored` ones are dropped here."""
        self._ignored = set(map(node_name, ignored))
        content = path.read_bytes()
        refuse_unknown(unknown_operators(content))
        with silenced(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._interpreter = tensorflow().lite.Interpreter(model_content=content, num_threads=cores())
            self._interpreter.allocate_tensors()
        self._inputs = {details["name"]: details for details in self._interpreter.get_input_details()}
        self._outputs = {details["name"]: details for details in self._interpreter.get_output_details()}
        self._shapes = {name: tuple(details["shape"]) for name, details in self._inputs.items()}
        self._lock = threading.Lock()  # an interpreter has one set of tensors, which every call writes to

    def run(self, feeds: Mapping[str, Any], fetches: Sequence[str]) -> list[np.ndarray]:
        given = {node_name(name): value for name, value in feeds.items() if node_name(name) not in self._ignored}
        if given.keys() != self._inputs.keys() or any(node_name(name) not in self._outputs for name in fetches):
            raise InputError(f"the Lite model takes {abridged(self._inputs)}, and gives {abridged(self._outputs)}")
        for name, details in self._inputs.items():
            shape = [None if size < 0 else size for size in details["shape_signature"].tolist()]
            given[name] = checked_feed(name, given[name], details["dtype"], shape)
        with self._lock, as_input_error("TensorFlow Lite cannot run the model"):
            self._allocate({name: array.shape for name, array in given.items()})
            for name, array in given.items():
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
