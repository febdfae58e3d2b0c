"""Weights that the model uses in several places are stored once."""

from __future__ import annotations

import collections

import numpy as np

from conversion.graph.control import is_inlined
from conversion.graph.passes.driver import Graph
from conversion.graph.tensor import Tensor, in_order

_SAMPLE = 16  # values along each axis, which tell most arrays apart


def share_equal_weights(graph: Graph) -> list[Tensor]:
    """Each call of a layer has been given its own copy, in TensorFlow's order of axes.

    before:  GatherV2(W, words), MatMul(x, a transposed copy of W)
    after:   GatherV2(W, words), MatMul(x, W, transpose_b)
    """
    kept = _Weights()
    # Products come last, since they alone can take their weights either way round.
    for user in sorted(in_order(graph.results), key=lambda tensor: tensor.op == "MatMul"):
        for place, weights in enumerate(user.inputs):
            if not weights.is_constant or weights.rank < 2 or weights.dtype.kind != "f" or is_inlined(weights):
                continue
            if same := kept.find(weights.value):
                user.inputs[place] = same[0]
            elif (user.op, place) == ("MatMul", 1) and (turned := kept.find(weights.value.T)):
                user.inputs[place] = turned[0]
                user.attributes["transpose_b"] = not user.attributes.get("transpose_b")
            else:
                kept.add(weights)
    return graph.results


class _Weights:
    def __init__(self) -> None:
        self._by_sample: dict[object, list[Tensor]] = collections.defaultdict(list)

    def add(self, weights: Tensor) -> None:
        self._by_sample[_sample(weights.value)].append(weights)

    def find(self, values: np.ndarray) -> list[Tensor]:
        """Those that are equal bit by bit."""
        bits = f"u{values.itemsize}"
        alike = self._by_sample[_sample(values)]
        return [each for each in alike if np.array_equal(each.value.view(bits), values.view(bits))]


def _sample(values: np.ndarray) -> object:
    spread_out = tuple(slice(None, None, size // _SAMPLE + 1) for size in values.shape)
    return values.dtype, values.shape, values[spread_out].tobytes()
