"""Smaller weights, which need no calibration. What is computed from them stays float32."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from conversion.graph.lite.model import Node, Quantisation, Subgraph, Value

LARGEST_INT8 = 127
OUTPUT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}  # of their weights
_FEWEST = 64  # values; a smaller constant would save less than its extra node takes
# Below these, quantising a convolution's input takes longer than multiplying in int8 saves.
_FEWEST_CHANNELS, _FEWEST_USES = 8, 16  # of its input, and of each entry of that


def in_float16(subgraph: Subgraph) -> None:
    """The interpreter widens them once, when it loads the model."""

    def halved(weights: np.ndarray, _user: Node, _place: int) -> Value | None:
        fits = np.abs(weights).max() <= np.finfo(np.float16).max
        return Value.constant(weights.astype(np.float16)) if fits else None

    _store_smaller(subgraph, halved)


def in_int8(subgraph: Subgraph) -> None:
    """Dense layers and plain convolutions multiply in int8, with a scale that they find for each input as it comes."""
    shared: dict[Value, Value] = {}
    for node in subgraph.nodes:
        if _has_mixed_kernel(node) and (weights := _floats(node.inputs[1])) is not None:
            if node.inputs[1] not in shared:
                shared[node.inputs[1]] = by_channel(weights, axis=0)
            node.inputs[1] = shared[node.inputs[1]]
            if node.operator == "FULLY_CONNECTED":
                node.options["asymmetricQuantizeInputs"] = True
    _store_smaller(subgraph, _int8_to_be_widened)


def _has_mixed_kernel(node: Node) -> bool:
    if node.operator != "CONV_2D":
        return node.operator == "FULLY_CONNECTED"
    image, kernel = node.inputs[0].shape or [None], node.inputs[1].data
    if kernel is None or image[-1] != kernel.shape[-1]:  # it has groups
        return False
    channels = kernel.shape[-1]
    return channels >= _FEWEST_CHANNELS and kernel.size // channels >= _FEWEST_USES


def _int8_to_be_widened(weights: np.ndarray, user: Node, place: int) -> Value | None:
    """Only what is surely learnt. Another constant may be a mask or a grid of positions, which has to be exact."""
    if (user.operator, place) == ("GATHER", 0) and weights.ndim == 2:
        return by_channel(weights, axis=0)
    axes = OUTPUT_AXES | {"CONV_3D": 4, "CONV_3D_TRANSPOSE": 3}
    return by_channel(weights, axes[user.operator]) if user.operator in axes and place == 1 else None


def by_channel(weights: np.ndarray, axis: int, least_scales: np.ndarray | float = 0) -> Value:
    """Symmetric, with a scale for each slice along `axis`, as Lite's specification of int8 has it."""
    others = tuple(other for other in range(weights.ndim) if other != axis)
    scales = np.maximum(np.abs(weights).max(others) / LARGEST_INT8, least_scales).astype(np.float32)
    scales = np.maximum(scales, np.float32(1e-12))  # a channel of zeros needs a scale too
    integers = np.rint(weights / np.expand_dims(scales, others)).astype(np.int8)
    return Value.constant(integers, Quantisation(scales, axis=axis))


def _floats(value: Value) -> np.ndarray | None:
    """Those of a constant that is worth making smaller."""
    if value.data is None or value.dtype != np.float32 or value.data.size < _FEWEST:
        return None
    return value.data if np.isfinite(value.data).all() else None


def _store_smaller(subgraph: Subgraph, smaller: Callable[[np.ndarray, Node, int], Value | None]) -> None:
    widened: dict[Value, Node] = {}
    for node in subgraph.nodes:
        for place, value in enumerate(node.inputs):
            weights = None if value in widened else _floats(value)
            if weights is not None and (stored := smaller(weights, node, place)):
                widened[value] = Node("DEQUANTIZE", [stored], [Value(value.dtype, value.shape)])
    subgraph.substitute({value: node.outputs[0] for value, node in widened.items()})
    subgraph.nodes[:0] = widened.values()
