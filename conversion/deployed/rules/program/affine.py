"""Give a layer the bias, or the scale, that TensorFlow applies in a node of its own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from conversion.deployed.rules.program.layout import with_rank
from conversion.deployed.rules.program.nodes import Layer, Node
from conversion.deployed.rules.program.sizes import Dim, symbols
from conversion.deployed.rules.program.values import Constant, Tensor, Value

_FEATURES_LAST = ("nn.Linear", "nn.LayerNorm")
_NO_AFFINE = ("affine", "elementwise_affine")  # the options of a norm that say so


def shifted(x: Value, bias: Value) -> Tensor | None:
    """None unless `x` comes from a layer that has no bias yet, and `bias` is a constant for each of its features."""
    return _filled_in(x, bias, "bias")


def scaled(x: Value, scale: Value) -> Tensor | None:
    return _filled_in(x, scale, "weight")


def _filled_in(x: Value, constant: Value, slot: str) -> Tensor | None:
    if not (isinstance(x, Tensor) and isinstance(constant, Constant) and constant.rank <= x.rank):
        return None
    passes_bias_on = x.node.kind in ("operator.getitem", "Tensor.unflatten") and _is_layers_own(x.node)
    node = x.node.source if passes_bias_on else x.node
    layer = node.target
    if not isinstance(layer, Layer) or slot not in layer.vacant:
        return None
    unflattened = len(x.node.arguments[2]) if x.node.kind == "Tensor.unflatten" else 1  # type: ignore[arg-type]
    features = x.order[-unflattened:] if layer.kind in _FEATURES_LAST else x.order[1 : 1 + unflattened]
    aligned = with_rank(constant, x.rank)
    assert isinstance(aligned, Constant)
    if any(size != (x.shape[axis] if axis in features else 1) for axis, size in enumerate(aligned.shape)):
        return None
    others = [axis for axis in range(x.rank) if axis not in features]
    values = aligned.array.transpose([*others, *features]).ravel()
    changed = replace(node, target=_with_weight(layer, slot, values, constant.sources))
    return in_place_of(
        x, node, replace(x.node, arguments=(changed, *x.node.arguments[1:])) if passes_bias_on else changed
    )


def _is_layers_own(node: Node) -> bool:
    """Whether it is the crop that ends a transposed convolution, or splits features into heads or groups."""
    if node.kind == "Tensor.unflatten":
        return (node.source.kind, node.arguments[1]) in (("nn.Linear", -1), ("nn.GroupNorm", 1))
    index = node.arguments[1]
    is_crop = isinstance(index, tuple) and index[:2] == (slice(None),) * 2 and all(isinstance(i, slice) for i in index)
    return is_crop and node.source.kind.startswith("nn.ConvTranspose")


def _with_weight(layer: Layer, slot: str, values: np.ndarray, sources: frozenset[str]) -> Layer:
    options = {name: value for name, value in layer.options.items() if name not in ("bias", *_NO_AFFINE)}
    weights = dict(layer.weights)
    if "Norm" in layer.kind:  # it has both or neither
        weights = {"weight": np.ones_like(values), "bias": np.zeros_like(values)} | weights
    if "InstanceNorm" in layer.kind:
        options["affine"] = True
    still_vacant = layer.vacant[layer.vacant.index(slot) + 1 :]
    return Layer(layer.kind, layer.arguments, options, weights | {slot: values}, layer.sources or sources, still_vacant)


def in_place_of(x: Tensor, old: Node, new: Node) -> Tensor:
    """`x`, computed by `new`. Sizes that were read from `old` are read anew, or it would have to run too."""

    def is_stale(size: Dim) -> bool:
        return any(
            symbol.node.kind == "Tensor.size" and symbol.node.source in (old, x.node) for symbol in symbols(size)
        )

    return Tensor(new, x.order, [None if is_stale(size) else size for size in x.shape], x.dtype)
