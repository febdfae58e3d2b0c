"""Rewrites that need to know how often a tensor is used, so they wait until the graph is whole."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np

from conversion.graph.layout import moves_data, reshape_stored, transpose, with_rank
from conversion.graph.tensor import Tensor, constant, in_order, rewritten

# In the weights of all these, input channels run along the last axis but one.
_LINEAR = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"}
_AFFINE = ["AddV2", "Sub", "Mul", "RealDiv"]
_FUSED_ACTIVATIONS = {"Relu", "Relu6", "Elu", "LeakyRelu"}


def optimise(results: Sequence[Tensor], since: int = 0) -> list[Tensor]:
    order = [tensor for tensor in in_order(results, since) if tensor.serial >= since]
    rewriter = _Rewriter(collections.Counter([*results, *(x for tensor in order for x in tensor.inputs)]), since)

    def simplify(tensor: Tensor) -> Tensor:
        better = rewriter.simplest(tensor) if tensor.serial >= since else tensor
        if better is not tensor:
            rewriter.uses[better] += rewriter.uses[tensor]
            better.name = better.name or tensor.name
        return better

    return rewritten(results, simplify, since)


def _like(tensor: Tensor, *inputs: Tensor) -> Tensor:
    return Tensor(tensor.op, inputs, tensor.dtype, tensor.shape, **tensor.attributes)


def _per_channel(tensor: Tensor, ops: Sequence[str]) -> tuple[Tensor, np.ndarray] | None:
    """`x` and `c`, if `tensor` is x + c or x * c for a finite constant that varies along the last axis at most."""
    if tensor.op not in ops or tensor.dtype not in (np.float32, np.float64) or not tensor.rank:
        return None
    x, c = tensor.inputs[::-1] if tensor.inputs[0].is_constant and tensor.op in ("AddV2", "Mul") else tensor.inputs
    if not c.is_constant or x.shape != tensor.shape or any(size != 1 for size in c.shape[:-1]):
        return None
    with np.errstate(all="ignore"):
        values = -c.value if tensor.op == "Sub" else 1 / c.value if tensor.op == "RealDiv" else c.value
    return (x, values.reshape(-1)) if np.isfinite(values).all() else None


class _Rewriter:
    def __init__(self, uses: collections.Counter[Tensor], since: int) -> None:
        self.uses, self.since = uses, since

    def simplest(self, tensor: Tensor) -> Tensor:
        for rewrite in (
            self.reshape,
            self.pad,
            self.transpose_first,
            self.scale_after,
            self.bias_after,
            self.scale_before,
            self.shift_before,
            self.through_reshape,
            self.into_parts,
        ):
            better = rewrite(tensor)
            if better is not None:
                return better
        return tensor

    def owns(self, x: Tensor) -> bool:
        """Whether `x` has no other user, so that changing it leaves no copy behind."""
        return self.uses[x] <= 1 and x.serial >= self.since

    def is_linear(self, x: Tensor) -> bool:
        """A convolution or dense layer with constant weights, and perhaps its bias, that is ours to change."""
        if x.op == "BiasAdd":
            return self.owns(x) and self.is_linear(x.inputs[0])
        return self.owns(x) and x.op in _LINEAR and x.inputs[1].is_constant and not x.attributes.get("transpose_b")

    def operand_of_fusable(self, tensor: Tensor, op: str) -> Tensor | None:
        """The operand, if `tensor` is a step that a layer could absorb, and the operand an `op` of ours."""
        found = _per_channel(tensor, _AFFINE)
        x = found[0] if found else tensor.inputs[0] if tensor.op in _FUSED_ACTIVATIONS else None
        return x if x is not None and x.op == op and self.owns(x) else None

    def reshape(self, tensor: Tensor) -> Tensor | None:
        """A Transpose that moves only axes of size 1 is a Reshape, and two Reshapes are one."""
        if tensor.op == "Transpose" and not moves_data(tensor):
            return reshape_stored(tensor, tensor.shape)
        if tensor.op == "Reshape" and tensor.inputs[0].op == "Reshape":
            return _like(tensor, tensor.inputs[0].inputs[0], tensor.inputs[1])
        return None

    def pad(self, tensor: Tensor) -> Tensor | None:
        """Two Pads are one. oneDNN would fuse each with a Conv3D in turn, and keep the widths of only one."""
        if tensor.op != "Pad" or tensor.inputs[0].op != "Pad" or tensor.inputs[0].serial < self.since:
            return None
        (x, inner_widths), outer_widths = tensor.inputs[0].inputs, tensor.inputs[1]
        return _like(tensor, x, inner_widths + outer_widths)

    def transpose_first(self, tensor: Tensor) -> Tensor | None:
        """Transpose(input * c) becomes Transpose(input) * c, which puts the scaling next to the layer that takes it."""
        step = tensor.inputs[0] if tensor.op == "Transpose" else tensor
        if step is tensor or step.op not in _AFFINE or not self.owns(step) or not step.inputs[1].is_constant:
            return None
        (x, c), order = step.inputs, tensor.inputs[1].value.tolist()
        if x.shape != step.shape or x.op not in ("Placeholder", "Cast", *_AFFINE):
            return None
        moved = [self.simplest(transpose(x, order)), transpose(with_rank(c, x.rank), order)]
        return Tensor(step.op, moved, tensor.dtype, tensor.shape)

    def scale_after(self, tensor: Tensor) -> Tensor | None:
        """(conv(x, W) + b) * s becomes conv(x, W * s) + b * s. With `bias_after`, this folds batch norm."""
        found = _per_channel(tensor, ["Mul", "RealDiv"])
        return self.scaled(*found) if found and self.is_linear(found[0]) else None

    def scaled(self, layer: Tensor, scale: np.ndarray) -> Tensor:
        x, weights = layer.inputs
        if layer.op == "BiasAdd":
            return _like(layer, self.scaled(x, scale), constant(weights.value * scale))
        if layer.op == "DepthwiseConv2dNative" and scale.size > 1:
            scale = scale.reshape(weights.shape[-2:])
        return _like(layer, x, constant(weights.value * scale))

    def bias_after(self, tensor: Tensor) -> Tensor | None:
        """conv(x) + b becomes one BiasAdd, which TensorFlow fuses with the layer before and the activation after."""
        found = _per_channel(tensor, ["AddV2", "Sub"])
        if not (found and self.is_linear(found[0])):
            return None
        layer, bias = found[0], np.broadcast_to(found[1], tensor.shape[-1:])
        if layer.op == "BiasAdd":
            layer, bias = layer.inputs[0], layer.inputs[1].value + bias
        return Tensor("BiasAdd", [layer, constant(bias)], tensor.dtype, tensor.shape)

    def scale_before(self, tensor: Tensor) -> Tensor | None:
        """conv(x * s, W) becomes conv(x, s * W)."""
        if tensor.op not in _LINEAR or not tensor.inputs[1].is_constant or not self.owns(tensor.inputs[0]):
            return None
        found = _per_channel(tensor.inputs[0], ["Mul", "RealDiv"])
        if not found or tensor.attributes.get("transpose_a") or tensor.attributes.get("transpose_b"):
            return None
        return self.simplest(_like(tensor, found[0], constant(tensor.inputs[1].value * found[1][:, None])))

    def shift_before(self, tensor: Tensor) -> Tensor | None:
        """conv(x + c, W) becomes conv(x, W) + c * W, but not with padding, whose zeros would not be shifted."""
        if tensor.op != "Conv2D" or tensor.attributes["padding"] != "VALID" or not tensor.inputs[1].is_constant:
            return None
        found = _per_channel(tensor.inputs[0], ["AddV2", "Sub"]) if self.owns(tensor.inputs[0]) else None
        if not found:
            return None
        bias = (tensor.inputs[1].value * found[1][:, None].astype(np.float64)).sum((0, 1, 2))
        layer = self.simplest(_like(tensor, found[0], tensor.inputs[1]))
        return self.simplest(Tensor("AddV2", [layer, constant(bias, tensor.dtype)], tensor.dtype, tensor.shape))

    def into_parts(self, tensor: Tensor) -> Tensor | None:
        """f(Concat(layers)) becomes Concat(f(layer)...), so that a grouped convolution's batch norm folds too."""
        whole = self.operand_of_fusable(tensor, "ConcatV2")
        if whole is None:
            return None
        *parts, axis = whole.inputs
        if int(axis) != whole.rank - 1 or not all(map(self.is_linear, parts)):
            return None
        results, start = [], 0
        for part in parts:
            own = slice(start, start := start + part.shape[-1])
            inputs = [
                part if x is whole else constant(np.broadcast_to(x.value.ravel(), whole.shape[-1:])[own])
                for x in tensor.inputs
            ]
            results.append(self.simplest(Tensor(tensor.op, inputs, tensor.dtype, part.shape, **tensor.attributes)))
        return _like(whole, *results, axis)

    def through_reshape(self, tensor: Tensor) -> Tensor | None:
        """f(Reshape(layer)) becomes Reshape(f(layer)), where the rewrites above, and TensorFlow's, can see it."""
        view = self.operand_of_fusable(tensor, "Reshape")
        if view is None:
            return None
        layer = view.inputs[0]
        if not self.is_linear(layer) or layer.shape[-1:] != view.shape[-1:]:
            return None
        inputs = [layer if x is view else constant(x.value.reshape(-1)) for x in tensor.inputs]
        moved = Tensor(tensor.op, inputs, tensor.dtype, layer.shape, **tensor.attributes)
        return _like(view, self.simplest(moved), view.inputs[1])
