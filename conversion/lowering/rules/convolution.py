"""Convolution. Below the rules, images are channels-last and kernels are [..., inputs, outputs]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from conversion import graph as g
from conversion.errors import Unsupported
from conversion.graph import Dim, Tensor
from conversion.lowering.registry import lowers
from conversion.lowering.rules.indexing import scatter
from conversion.lowering.rules.windows import Window, padded, result_shape, windows, with_named_padding

_SHARED_CHANNELS = 32  # measured: wider costs more in multiplying zeros than it saves in calls


def _with_bias(image: Tensor, bias: Tensor | None) -> Tensor:
    return g.channels_first(image if bias is None else image + bias)


def _kernel(weights: Tensor) -> Tensor:
    if not 3 <= weights.rank <= 5:
        raise Unsupported("TensorFlow convolves over one to three axes")
    return g.transpose(weights, [*range(2, weights.rank), 1, 0])


@lowers("Conv", widen=True)
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    /,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    **geometry: Any,
) -> Tensor:
    axes = windows(x.shape[2:], [int(size) for size in weights.shape[2:]], **geometry)
    return _with_bias(_convolve(g.channels_last(x), _kernel(weights), axes, group), bias)


def _convolve(image: Tensor, kernel: Tensor, axes: list[Window], groups: int) -> Tensor:
    if len(axes) == 1:
        return _convolve(image[:, None], kernel[None], [Window(1, stride=axes[0].stride), *axes], groups)[:, 0]
    depthwise = groups > 1 and kernel.shape[-2] == 1 and len(axes) == 2
    if groups > 1 and not depthwise:
        return _convolve_groups(image, kernel, axes, groups)
    strides, dilations = [w.stride for w in axes], [w.dilation for w in axes]
    if (depthwise and strides[0] != strides[1]) or (max(dilations) > 1 and (depthwise or len(axes) == 3)):
        return _convolve_unstrided(image, kernel, axes, groups)
    options: dict[str, Any] = {"strides": [1, *strides, 1], "shape": result_shape(image, axes, kernel.shape[-1])}
    if depthwise:
        # A last row and column of zeros often turn PyTorch's padding into SAME, which saves copying the image.
        grown = [window._replace(kernel=window.kernel + 1, after=window.after + 1, same=False) for window in axes]
        if not all(window.is_same for window in axes) and all(w.is_same and w.before for w in grown):
            kernel, axes = g.pad(kernel, {0: (0, 1), 1: (0, 1)}), grown
        name, kernel = "DepthwiseConv2dNative", g.reshape(kernel, [*kernel.shape[:2], groups, -1])
    else:
        name, options["dilations"] = f"Conv{len(axes)}D", [1, *dilations, 1]
    widths = [width for window in axes for width in window.padding]
    has_fixed_padding = all(isinstance(n, int) for n in widths) and any(widths)
    if name == "Conv2D" and has_fixed_padding and not all(w.is_same for w in axes):
        return g.op(name, image, kernel, padding="EXPLICIT", explicit_paddings=[0, 0, *widths, 0, 0], **options)
    if name == "Conv3D" and image.op == "Pad":  # oneDNN fuses the two, and would then ignore SAME
        return g.op(name, padded(image, axes), kernel, padding="VALID", **options)
    image, padding = with_named_padding(image, axes)
    return g.op(name, image, kernel, padding=padding, **options)


def _convolve_groups(image: Tensor, kernel: Tensor, axes: list[Window], groups: int) -> Tensor:
    """TensorFlow 1.15 has no grouped convolution. Narrow groups share one, with zeros between them in its kernel."""
    inputs, outputs = int(kernel.shape[-2]), kernel.shape[-1] // groups
    together = max(_SHARED_CHANNELS // inputs, 1) if kernel.is_constant else 1
    counts = [min(together, groups - start) for start in range(0, groups, together)]
    results = []
    images = g.split(image, [count * inputs for count in counts], -1)
    kernels = g.split(kernel, [count * outputs for count in counts], -1)
    for count, part, weights in zip(counts, images, kernels, strict=True):
        own = g.equal(g.arange(count * inputs)[:, None] // inputs, g.arange(count * outputs) // outputs)
        results.append(_convolve(part, g.concat([weights] * count, -2) * g.cast(own, kernel.dtype), axes, 1))
    return g.concat(results, -1)


def _convolve_unstrided(image: Tensor, kernel: Tensor, axes: list[Window], groups: int) -> Tensor:
    """For strides and dilations that TensorFlow 1.15 refuses or ignores: convolve everywhere, then keep some."""
    image = padded(image, axes)
    sizes, blocks = image.shape[1:-1], [window.dilation for window in axes]
    spare = [-size % block for size, block in zip(sizes, blocks, strict=True)]
    plain = [Window((size + extra) // w.dilation, w.kernel) for size, extra, w in zip(sizes, spare, axes, strict=True)]
    if max(blocks) == 1:
        result = _convolve(image, kernel, plain, groups)
    else:
        table = g.reshape(g.vector([width for extra in spare for width in (0, extra)], np.int32), [-1, 2])
        shape = [image.shape[0] * g.product(blocks), *(window.size for window in plain), image.shape[-1]]
        result = _convolve(
            g.op("SpaceToBatchND", image, g.vector(blocks, np.int32), table, shape=shape), kernel, plain, groups
        )
        shape = [image.shape[0], *(size - w.extent + 1 for size, w in zip(sizes, axes, strict=True)), result.shape[-1]]
        result = g.op("BatchToSpaceND", result, g.vector(blocks, np.int32), table, shape=shape)
    for axis, window in enumerate(axes, 1):
        result = g.narrow(result, axis, 0, window.steps, window.stride)
    return result


@lowers("ConvTranspose", widen=True)
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    /,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Tensor:
    axes = windows(x.shape[2:], [int(size) for size in weights.shape[2:]], **geometry)
    kernel = _kernel(weights)
    for axis, window in enumerate(axes):  # TensorFlow 1.15 cannot dilate this, so the kernel gets zeros instead
        if window.dilation > 1:
            taps = [
                place // window.dilation if place % window.dilation == 0 else window.kernel
                for place in range(window.extent)
            ]
            kernel = g.gather(g.pad(kernel, {axis: (0, 1)}), g.constant(taps), axis)
    parts = zip(g.chunks(g.channels_last(x), group, -1), g.chunks(kernel, group, -1), strict=True)
    full = g.concat([_spread(*part, [window.stride for window in axes]) for part in parts], -1)
    widths = {}
    for axis, (window, extra) in enumerate(zip(axes, output_padding or [0] * len(axes), strict=True), 1):
        before, after = window.before, window.after
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - 1 - len(axes)] if output_shape else window.size * window.stride
            total = full.shape[axis] + extra - wanted
            before = g.maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        widths[axis] = (-before, extra - after)
    return _with_bias(g.pad(full, widths), bias)


def _spread(image: Tensor, kernel: Tensor, strides: list[int]) -> Tensor:
    """A transposed convolution with nothing cropped."""
    if len(strides) == 1:
        return _spread(image[:, None], kernel[None], [1, *strides])[:, 0]
    sizes = [
        (size - 1) * step + taps for size, step, taps in zip(image.shape[1:-1], strides, kernel.shape, strict=False)
    ]
    shape = [image.shape[0], *sizes, kernel.shape[-2]]
    name = "Conv2DBackpropInput" if len(strides) == 2 else "Conv3DBackpropInputV2"
    return g.op(name, g.vector(shape, np.int32), kernel, image, shape=shape, strides=[1, *strides, 1], padding="VALID")


@lowers("Col2Im", widen=True)
def col2im(x: Tensor, image_shape: Sequence[Dim], block_shape: Sequence[int], /, **geometry: Any) -> Tensor:
    axes = windows(image_shape, block_shape, **geometry)
    sizes, rank = [w.size + w.before + w.after for w in axes], len(axes)
    places = g.constant(0)
    for axis, (window, size) in enumerate(zip(axes, sizes, strict=True)):  # laid out as [*kernel, *steps]
        taps = g.transpose(window.positions() + window.before, [1, 0])
        places = places * size + g.unsqueeze(taps, [other for other in range(2 * rank) if other % rank != axis])
    n, channels = x.shape[0], x.shape[1] // g.product(block_shape)
    updates = g.move_axis(g.reshape(x, [n, channels, -1]), -1, 0)
    canvas = scatter(g.full([g.product(sizes), n, channels], 0, x.dtype), places, updates, "add")
    canvas = g.reshape(g.move_axis(canvas, 0, -1), [n, channels, *sizes])
    return g.pad(canvas, {axis: (-w.before, -w.after) for axis, w in enumerate(axes, 2)})
