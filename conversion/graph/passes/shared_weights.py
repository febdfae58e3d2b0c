"""Weights that the model uses in several places are stored once."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from conversion.graph.control import bodies_of, capture, is_inlined
from conversion.graph.passes.driver import Graph
from conversion.graph.tensor import Tensor, in_order

_SAMPLE = 16  # values along each axis, which tell most arrays apart
_BEFORE_ALL = -1  # a serial that lies outside every body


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
    _share_among_branches(graph.results)
    return graph.results


def tied_weights(constants: Sequence[Tensor]) -> set[Tensor]:
    """The matrices that `share_equal_weights` would store once for several uses."""
    kept, tied = _Weights(), set()
    for weights in (x for x in constants if x.rank == 2 and x.is_float and not is_inlined(x)):
        if same := kept.find(weights.value) or kept.find(weights.value.T):
            tied |= {weights, *same}
        else:
            kept.add(weights)
    return tied


def _share_among_branches(results: Sequence[Tensor]) -> None:
    """Each body has transposed and folded the weights for itself.

    before:  If(then: Conv2D(x, W), else: Conv2D(Pad(x), a copy of W))
    after:   If(W, then: Conv2D(x, Argument), else: Conv2D(Pad(x), Argument))
    """
    tensors = list(with_bodies(results, since=0))
    if not any(tensor.op == "StatelessIf" for tensor in tensors):
        return
    kept = _Weights()
    shared: dict[Tensor, Tensor] = {}
    for weights in (x for x in tensors if x.is_constant and x.dtype.kind == "f" and not is_inlined(x)):
        if same := kept.find(weights.value):
            shared[weights] = same[0]
            same[0].serial = _BEFORE_ALL
        else:
            kept.add(weights)
    for tensor in tensors:
        tensor.inputs = [shared.get(x, x) for x in tensor.inputs]
        if bodies_of(tensor):
            capture(tensor)


def with_bodies(results: Sequence[Tensor], since: int) -> Iterator[Tensor]:
    """A body's tensors come before the branch or loop that runs it."""
    for tensor in in_order(results, since):
        if tensor.serial >= since:
            for body in bodies_of(tensor):
                yield from with_bodies(body.results, body.since)
            yield tensor


class _Weights:
    def __init__(self) -> None:
        self._by_sample: dict[object, list[Tensor]] = collections.defaultdict(list)

    def add(self, weights: Tensor) -> None:
        self._by_sample[_sample(weights.value)].append(weights)

    def find(self, values: np.ndarray) -> list[Tensor]:
        """Those that are equal bit by bit."""
        bits = f"u{values.itemsize}"
        alike = self._by_sample[_sample(values)]
        return [x for x in alike if x.value is values or np.array_equal(x.value.view(bits), values.view(bits))]


def _sample(values: np.ndarray) -> object:
    spread_out = tuple(slice(None, None, size // _SAMPLE + 1) for size in values.shape)
    return values.dtype, values.shape, values[spread_out].tobytes()
