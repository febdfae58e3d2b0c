"""From a TransposedConvolution to TensorFlow's kernels, which take neither dilation nor groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, rewrites


class Layer(NamedTuple):
    """The arguments of `graph.transposed_convolution`."""

    image: Tensor
    kernel: Tensor
    strides: Sequence[int]
    dilations: Sequence[int]
    groups: int

    @classmethod
    def of(cls, tensor: Tensor) -> Layer:
        image, kernel = tensor.inputs
        return cls(image, kernel, **tensor.attributes)


@rewrites("TransposedConvolution")
def dilate_transposed_kernel(tensor: Tensor, _: Context) -> Tensor | None:
    """The kernel gets zeros between its taps.

    before:  TransposedConvolution(x, [a, b], dilation 2)
    after:   TransposedConvolution(x, [a, 0, b])
    """
    image, kernel, strides, dilations, groups = Layer.of(tensor)
    if max(dilations) == 1:
        return None
    for axis, dilation in enumerate(dilations):
        if dilation > 1:
            taps = int(kernel.shape[axis])
            sources = np.full((taps - 1) * dilation + 1, taps)  # the zero that is appended
            sources[::dilation] = range(taps)
            kernel = g.gather(g.pad(kernel, {axis: (0, 1)}), g.constant(sources), axis)
    return g.transposed_convolution(image, kernel, strides, [1] * len(strides), groups)


@rewrites("TransposedConvolution")
def split_transposed_groups(tensor: Tensor, _: Context) -> Tensor | None:
    """Each group becomes a layer of its own.

    before:  TransposedConvolution(x, groups)
    after:   Concat(TransposedConvolution(Slice(x)), ...)
    """
    image, kernel, strides, dilations, groups = Layer.of(tensor)
    if groups == 1:
        return None
    parts = zip(g.chunks(image, groups, -1), g.chunks(kernel, groups, -1), strict=True)
    return g.concat([g.transposed_convolution(part, weights, strides, dilations) for part, weights in parts], -1)


@rewrites("TransposedConvolution")
def transpose_rows_as_images(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow has no kernel for one axis.

    before:  TransposedConvolution(rows)
    after:   Reshape(TransposedConvolution(Reshape(rows)))
    """
    image, kernel, strides, dilations, groups = Layer.of(tensor)
    if len(strides) != 1:
        return None
    return g.transposed_convolution(image[:, None], kernel[None], [1, *strides], [1, *dilations], groups)[:, 0]


@rewrites("TransposedConvolution")
def choose_transposed_kernel(tensor: Tensor, _: Context) -> Tensor:
    """The last step, for what the rewrites above leave.

    before:  TransposedConvolution(x)
    after:   Conv2DBackpropInput(x) or Conv3DBackpropInputV2(x)
    """
    layer = Layer.of(tensor)
    name = "Conv2DBackpropInput" if len(layer.strides) == 2 else "Conv3DBackpropInputV2"
    operands = g.vector(tensor.shape, np.int32), layer.kernel, layer.image
    return g.op(name, *operands, shape=tensor.shape, strides=[1, *layer.strides, 1], padding="VALID")
