"""Folding scales and shifts into the weights of the convolution or dense layer beside them. This removes batch norm."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.operators import GROUPS
from conversion.graph.passes.driver import Context, rewrites

# In the weights of all these, input channels run along the last axis but one.
_LAYERS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")
_SCALES, _SHIFTS = ("Mul", "RealDiv"), ("AddV2", "Sub")
AFFINE = (*_SCALES, *_SHIFTS)
_FUSED_ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu")


class ChannelStep(NamedTuple):
    """x + values or x * values, for finite constants that vary along the last axis at most."""

    x: Tensor
    values: np.ndarray  # one, or one for each channel


def channel_step(tensor: Tensor, operators: tuple[str, ...]) -> ChannelStep | None:
    if tensor.op not in operators or tensor.dtype not in (np.float32, np.float64) or not tensor.rank:
        return None
    x, other = tensor.inputs
    if x.is_constant and tensor.op in ("AddV2", "Mul"):
        x, other = other, x
    if not other.is_constant or x.shape != tensor.shape or any(size != 1 for size in other.shape[:-1]):
        return None
    values = other.value.reshape(-1)
    if tensor.op == "Sub":
        values = -values
    elif tensor.op == "RealDiv":
        with np.errstate(all="ignore"):
            values = 1 / values
    return ChannelStep(x, values) if np.isfinite(values).all() else None


def _is_own_layer(x: Tensor, context: Context) -> bool:
    """A layer with constant weights, and perhaps its bias, that has no other user."""
    if not context.owns(x):
        return False
    if x.op == "BiasAdd":
        return x.inputs[1].is_constant and _is_own_layer(x.inputs[0], context)
    return x.op in _LAYERS and x.inputs[1].is_constant and not x.attributes.get("transpose_b")


def _step_after_layer(tensor: Tensor, operators: tuple[str, ...], context: Context) -> ChannelStep | None:
    """`tensor` as a step, if it is the only user of a layer. Its other operand is then the constant."""
    return channel_step(tensor, operators) if any(_is_own_layer(x, context) for x in tensor.inputs) else None


def _step_before(layer: Tensor, operators: tuple[str, ...], context: Context) -> ChannelStep | None:
    """The step that makes the input of `layer`, if the weights can take it in."""
    x, weights = layer.inputs
    channels_match_rows = not any(layer.attributes.get(name) for name in ("transpose_a", "transpose_b", GROUPS))
    return channel_step(x, operators) if weights.is_constant and channels_match_rows and context.owns(x) else None


def _operand_of_step(step: Tensor, operator: str, context: Context) -> Tensor | None:
    """The operand, if `step` is one that a layer could take in, and it is the only user of an `operator`."""
    if step.op not in AFFINE:
        x = step.inputs[0]
    elif any(x.op == operator for x in step.inputs) and (affine := channel_step(step, AFFINE)):
        x = affine.x
    else:
        return None
    return x if x.op == operator and context.owns(x) else None


@rewrites("Transpose")
def transpose_before_scaling(tensor: Tensor, context: Context) -> Tensor | None:
    """Puts the normalisation of an input next to the layer that can take it in.

    before:  Transpose(input * c)
    after:   Transpose(input) * c
    """
    step, order = g.stored(tensor)
    if step.op not in AFFINE or not context.owns(step) or not step.inputs[1].is_constant:
        return None
    x, values = step.inputs
    if x.shape != step.shape or x.op not in ("Placeholder", "Cast", *AFFINE):
        return None
    moved = [g.transpose(x, order), g.transpose(g.with_rank(values, x.rank), order)]
    return Tensor(step.op, moved, tensor.dtype, tensor.shape)


@rewrites(*_SCALES)
def fold_scale_after_layer(tensor: Tensor, context: Context) -> Tensor | None:
    """Half of a batch norm.

    before:  BiasAdd(Conv2D(x, W), b) * s
    after:   BiasAdd(Conv2D(x, W * s), b * s)
    """
    step = _step_after_layer(tensor, _SCALES, context)
    return _scaled(step.x, step.values) if step else None


@rewrites(*_SCALES)
def fold_scalar_into_earlier_layer(tensor: Tensor, context: Context) -> Tensor | None:
    """Such as the scale of attention, whether it is put on the query or on the scores.

    before:  BatchMatMul(Transpose(Reshape(MatMul(x, W))), keys) * s
    after:   BatchMatMul(Transpose(Reshape(MatMul(x, W * s))), keys)
    """
    step = channel_step(tensor, _SCALES)
    if step is None or step.values.size != 1:
        return None
    x, between = step.x, []
    while x.op in ("Reshape", "Transpose", "BatchMatMulV2") and context.owns(x):
        between.append(x)
        x = x.inputs[0]
    if not _is_own_layer(x, context):
        return None
    x = _scaled(x, step.values)
    for each in reversed(between):
        x = each.with_inputs(x, *each.inputs[1:])
    return x


@rewrites("Mul")
def dequantise_before_layer(tensor: Tensor, context: Context) -> Tensor | None:
    """A dynamically quantised dense layer then fuses with its bias and activation, as a float one does.

    before:  MatMul(Minimum(Rint(x)), W) * (the step of x * that of W)
    after:   MatMul(Minimum(Rint(x)) * the step of x, W * its step)
    """
    view, steps = tensor.inputs
    layer = _unreshaped(view)
    if layer.op != "MatMul" or steps.op != "Mul" or not (context.owns(view) and _is_own_layer(layer, context)):
        return None
    rows, own_step, weights_step = layer.inputs[0], *steps.inputs
    levels = _unreshaped(rows)
    if levels.op != "Minimum" or levels.inputs[0].op != "Rint" or own_step.rank or not weights_step.is_constant:
        return None
    if weights_step.rank > 1 or not tensor.shape[-1:] == view.shape[-1:] == layer.shape[-1:]:
        return None
    product = _scaled(layer.with_inputs(rows * own_step, layer.inputs[1]), weights_step.value)
    return view.with_inputs(product, view.inputs[1]) if view is not layer else product


def _unreshaped(x: Tensor) -> Tensor:
    return x.inputs[0] if x.op == "Reshape" else x


def _scaled(layer: Tensor, scale: np.ndarray) -> Tensor:
    x, weights = layer.inputs
    if layer.op == "BiasAdd":
        x = _scaled(x, scale)
    elif layer.op == "DepthwiseConv2dNative" and scale.size > 1:
        scale = scale.reshape(weights.value.shape[-2:])
    return layer.with_inputs(x, g.constant(weights.value * scale))


@rewrites(*_SHIFTS)
def fold_bias_after_layer(tensor: Tensor, context: Context) -> Tensor | None:
    """TensorFlow fuses a BiasAdd with the layer before and the activation after.

    before:  Conv2D(x) + a + b
    after:   BiasAdd(Conv2D(x), a + b)
    """
    step = _step_after_layer(tensor, _SHIFTS, context)
    if step is None:
        return None
    layer, bias = step.x, np.broadcast_to(step.values, int(tensor.shape[-1]))
    if layer.op == "BiasAdd":
        layer, bias = layer.inputs[0], layer.inputs[1].value + bias
    return Tensor("BiasAdd", [layer, g.constant(bias)], tensor.dtype, tensor.shape)


@rewrites(*_LAYERS)
def fold_scale_before_layer(layer: Tensor, context: Context) -> Tensor | None:
    """Such as the division of pixels by 255.

    before:  Conv2D(x * s, W)
    after:   Conv2D(x, s * W)
    """
    step = _step_before(layer, _SCALES, context)
    if step is None:
        return None
    return layer.with_inputs(step.x, g.constant(layer.inputs[1].value * step.values[:, None]))


@rewrites("Conv2D")
def fold_shift_before_layer(layer: Tensor, context: Context) -> Tensor | None:
    """Not with padding, whose zeros would not be shifted.

    before:  Conv2D(x + c, W)
    after:   Conv2D(x, W) + Sum(c * W)
    """
    step = _step_before(layer, _SHIFTS, context)
    if step is None or layer.attributes["padding"] != "VALID":
        return None
    weights = layer.inputs[1]
    bias = (weights.value * step.values[:, None].astype(np.float64)).sum((0, 1, 2))
    return g.op("AddV2", layer.with_inputs(step.x, weights), g.constant(bias, layer.dtype), shape=layer.shape)


@rewrites(*AFFINE, *_FUSED_ACTIVATIONS, "Gelu")
def move_step_through_reshape(step: Tensor, context: Context) -> Tensor | None:
    """Puts a scale, shift or activation where the rewrites above, and TensorFlow's own, can see it.

    before:  Relu(Reshape(MatMul(x)))
    after:   Reshape(Relu(MatMul(x)))
    """
    view = _operand_of_step(step, "Reshape", context)
    if view is None:
        return None
    layer, sizes = view.inputs
    if not _is_own_layer(layer, context) or layer.shape[-1:] != view.shape[-1:]:
        return None
    inputs = [layer if x is view else g.constant(x.value.reshape(-1)) for x in step.inputs]
    return view.with_inputs(Tensor(step.op, inputs, step.dtype, layer.shape, **step.attributes), sizes)


@rewrites(*AFFINE, *_FUSED_ACTIVATIONS)
def move_step_into_parts(step: Tensor, context: Context) -> Tensor | None:
    """So that the batch norm of a convolution that was split into groups folds too.

    before:  Relu(Concat(Conv2D(a), Conv2D(b)))
    after:   Concat(Relu(Conv2D(a)), Relu(Conv2D(b)))
    """
    whole = _operand_of_step(step, "ConcatV2", context)
    if whole is None:
        return None
    *parts, axis = whole.inputs
    if int(axis) != whole.rank - 1 or not all(_is_own_layer(part, context) for part in parts):
        return None
    bounds = list(itertools.accumulate((int(part.shape[-1]) for part in parts), initial=0))

    def share(values: Tensor, start: int, stop: int) -> Tensor:
        return g.constant(np.broadcast_to(values.value.ravel(), bounds[-1])[start:stop])

    results = []
    for part, (start, stop) in zip(parts, itertools.pairwise(bounds), strict=True):
        inputs = [part if x is whole else share(x, start, stop) for x in step.inputs]
        results.append(Tensor(step.op, inputs, step.dtype, part.shape, **step.attributes))
    return whole.with_inputs(*results, axis)
