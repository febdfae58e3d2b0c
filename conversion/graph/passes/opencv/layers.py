"""Convolution and pooling, in the forms that OpenCV's importer reads rightly."""

from __future__ import annotations

import functools

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes import convolution, transposed_convolution
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.passes.lite.padding import padding_never_wins
from conversion.graph.windows import Window

_MOST_SLICES = 128  # for one uneven pooling along one axis


@rewrites("Convolution")
def dilate_between_batch_operators(tensor: Tensor, _: Context) -> Tensor | None:
    """The importer ignores the attribute, and takes the dilation from this pattern.

    before:  Convolution(x, dilations)
    after:   BatchToSpaceND(Convolution(SpaceToBatchND(Pad(x))))
    """
    layer = convolution.Layer.of(tensor)
    return convolution.by_space_to_batch(layer) if any(window.dilation > 1 for window in layer.axes) else None


@rewrites("TransposedConvolution")
def transpose_by_phases(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow's kernel is told the batch size, which the importer takes only as a constant.

    Each place within a stride is a plain convolution, with the taps that reach it.

    before:  TransposedConvolution(x, stride 2)
    after:   Slice(Reshape(Concat(Convolution(x) for even rows, Convolution(x) for odd rows)))
    """
    image, kernel, strides, _dilations, groups = transposed_convolution.Layer.of(tensor)
    if image.rank != 4 or groups > 1 or not kernel.is_constant:
        return None
    (down, across), (height, width, outputs, inputs) = strides, kernel.value.shape
    taps = -(-height // down), -(-width // across)
    whole = np.pad(kernel.value, [(0, taps[0] * down - height), (0, taps[1] * across - width), (0, 0), (0, 0)])
    phases = whole.reshape(taps[0], down, taps[1], across * outputs, inputs)[::-1, :, ::-1]
    axes = [Window(size, n, before=n - 1, after=n - 1) for size, n in zip(image.shape[1:3], taps, strict=True)]
    rows = [g.convolution(image, g.constant(phases[:, row].swapaxes(2, 3)), axes) for row in range(down)]
    result = g.reshape(g.concat(rows, 2), [image.shape[0], axes[0].steps * down, axes[1].steps * across, outputs])
    return g.narrow(g.narrow(result, 1, 0, tensor.shape[1]), 2, 0, tensor.shape[2])


@rewrites("MaxPool")
def pad_within_max_pool(tensor: Tensor, _: Context) -> Tensor | None:
    """OpenCV's Pad fills with zeros only. TensorFlow has this attribute from 2.4 on.

    before:  MaxPool(PadV2(x, -inf))
    after:   MaxPool(x, EXPLICIT)
    """
    if not padding_never_wins(tensor) or tensor.attributes["padding"] != "VALID":
        return None
    x, widths, _filler = tensor.inputs[0].inputs
    options = tensor.attributes | {"padding": "EXPLICIT", "explicit_paddings": widths.value.ravel().tolist()}
    return Tensor("MaxPool", [x], tensor.dtype, tensor.shape, **options)


@rewrites("Sum")
def pool_unevenly_by_slices(tensor: Tensor, _: Context) -> Tensor | None:
    """Adaptive pooling whose windows differ in size, and whatever else weighs some gathered rows or columns.

    before:  Sum(Gather(x, places) * weights)
    after:   Concat(Slice(x) * weight + Slice(x) * weight, ...)
    """
    gathered, weights = _weighted(tensor.inputs[0])
    if gathered.op != "GatherV2" or tensor.attributes["keep_dims"]:
        return None
    x, places, axis = gathered.inputs[0], gathered.inputs[1], int(gathered.inputs[2])
    if not places.is_constant or places.rank != 2 or tensor.inputs[1].value.tolist() != [axis + 1]:
        return None
    weights = np.moveaxis(
        weights.reshape((1,) * (gathered.rank - weights.ndim) + weights.shape), [axis, axis + 1], [0, 1]
    )
    if x.rank != 4 or places.value.size > _MOST_SLICES or np.prod(weights.shape[2:]) != 1:
        return None
    weights = np.broadcast_to(weights.reshape(weights.shape[:2]), places.value.shape)
    parts = []
    for own_places, own_weights in zip(places.value.tolist(), weights.tolist(), strict=True):
        terms = [
            g.narrow(x, axis, at, 1) * weight for at, weight in zip(own_places, own_weights, strict=True) if weight
        ]
        parts.append(functools.reduce(Tensor.__add__, terms or [g.narrow(x, axis, 0, 1) * 0]))
    return g.concat(parts, axis)


def _weighted(y: Tensor) -> tuple[Tensor, np.ndarray]:
    """`y` as a tensor times constants."""
    if y.op in ("Mul", "RealDiv") and y.inputs[1].is_constant:
        x, factor = y.inputs[0], y.inputs[1].value ** (1 if y.op == "Mul" else -1)
    elif y.op == "SelectV2" and y.inputs[0].is_constant and y.inputs[2].is_constant and not y.inputs[2].value.any():
        x, factor = y.inputs[1], y.inputs[0].value
    else:
        return y, np.ones([])
    source, weights = _weighted(x)
    return source, weights * factor
