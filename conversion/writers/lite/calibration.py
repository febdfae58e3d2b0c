"""The range of values that each tensor takes on the user's examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conversion.graph.lite.flatbuffer import to_bytes
from conversion.graph.lite.model import Node, Subgraph, Value
from tf_runtime import InputError
from tf_runtime.child import TensorFlow
from torch2pb_host.disks import temporary_folder

_FLOAT32 = np.dtype(np.float32)


class Range(NamedTuple):
    low: float
    high: float


def measure_ranges(
    model: Subgraph, examples: Sequence[Mapping[str, np.ndarray]], tensorflow: TensorFlow
) -> dict[Value, Range]:
    """For the float32 tensors of the main graph, and its constants. One that is not always finite has none."""
    floats = [value for value in model.values() if value.dtype == _FLOAT32 and value.shape is not None]
    computed = [value for value in floats if value.data is None]
    ranges = {value: _range_of(value.data) for value in floats if value.data is not None}
    if computed:
        measuring = _with_extremes(model, computed)
        with temporary_folder() as scratch:
            path = Path(scratch, "measuring.tflite")
            path.write_bytes(to_bytes(measuring))
            graph = tensorflow.load(path)
        try:
            runs = np.array(
                [tensorflow.run(feeds, [value.name for value in measuring.outputs], graph) for feeds in examples]
            )
        except InputError as error:
            raise InputError(f"the model does not take one of the examples that calibrate it: {error}") from None
        ranges |= dict(zip(computed, map(Range, runs[:, 0].min(0).tolist(), runs[:, 1].max(0).tolist()), strict=True))
    users = model.users()
    for node in model.nodes:  # the -inf around a pooled image will be the lowest integer
        if node.operator == "PADV2" and all(user.operator == "MAX_POOL_2D" for user in users[node.outputs[0]]):
            image, padded = node.inputs[0], node.outputs[0]
            if padded in ranges and padded not in model.outputs and ranges[padded].low == -np.inf:
                ranges[padded] = ranges[image]
    return {value: extremes for value, extremes in ranges.items() if np.isfinite(extremes).all()}


def _range_of(data: np.ndarray) -> Range:
    return Range(float(data.min(initial=0)), float(data.max(initial=0)))


def _with_extremes(model: Subgraph, values: Sequence[Value]) -> Subgraph:
    """The model, with two other outputs: the lowest entry of each of `values`, and the highest.

    Each is taken as soon as its tensor is made, so that the interpreter need not keep them all.
    """
    extremes = {name: {value: Value(_FLOAT32, []) for value in values} for name in ("REDUCE_MIN", "REDUCE_MAX")}

    def measures(made: Sequence[Value]) -> list[Node]:
        return [
            Node(name, [value, _all_axes(value)], [results[value]], {"keepDims": False})
            for name, results in extremes.items()
            for value in made
            if value in results
        ]

    nodes = measures(model.inputs)
    for node in model.nodes:
        nodes += [node, *measures(node.outputs)]
    outputs = [Value(_FLOAT32, [len(values)], name=f"calibration/{name}") for name in extremes]
    for results, output in zip(extremes.values(), outputs, strict=True):
        nodes.append(Node("PACK", list(results.values()), [output], {"valuesCount": len(values), "axis": 0}))
    return Subgraph(model.inputs, outputs, nodes)


def _all_axes(value: Value) -> Value:
    return Value.constant(np.arange(len(value.shape or ()), dtype=np.int32))
