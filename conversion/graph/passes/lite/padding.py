"""XNNPACK fuses a Pad with the convolution right after it. Any other Pad is a slow copy of the whole image."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.convolution import Layer
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.windows import Window

_PIXELWISE = {"AddV2", "Sub", "Mul", "RealDiv", "Relu", "Relu6", "LeakyRelu", "Elu", "Gelu", "HardSwish"}


@rewrites("Conv2D", "DepthwiseConv2dNative")
def pad_after_transposing(tensor: Tensor, _: Context) -> Tensor | None:
    """As in a first layer, which is fed channels-first.

    before:  Conv2D(Transpose(Pad(x)))
    after:   Conv2D(Pad(Transpose(x)))
    """
    image, kernel = tensor.inputs
    padded, order = g.stored(image)
    if padded is image or padded.op != "Pad" or not padded.inputs[1].is_constant:
        return None
    x, widths = padded.inputs
    return tensor.with_inputs(g.op("Pad", g.transpose(x, order), widths.value[order], shape=image.shape), kernel)


@rewrites("MaxPool")
def pool_one_step_further(tensor: Tensor, context: Context) -> Tensor | None:
    """PyTorch's usual pool, of 3 with a stride of 2, is SAME on an odd size only. So the layer before makes it odd.

    before:  MaxPool(PadV2(Relu(Convolution(x)), -inf))
    after:   StridedSlice(MaxPool(Relu(Convolution(x), with one more row and column), SAME))
    """
    if not padding_never_wins(tensor):
        return None
    [padded] = tensor.inputs
    image, widths = padded.inputs[0], padded.inputs[1].value.tolist()
    if not context.owns(padded) or any(widths[0] + widths[3]):
        return None
    kernel, strides, extra = tensor.attributes["ksize"], tensor.attributes["strides"], []
    for axis in (1, 2):
        size, (before, after) = image.shape[axis], widths[axis]
        extra.append(0 if after else 1)  # a window that reaches past the end must find nothing there
        if not isinstance(size, int):
            return None
        window = Window(size + extra[-1], kernel[axis], strides[axis], before=before, after=max(before, after))
        last_read = (tensor.shape[axis] - 1) * window.stride + window.kernel - before
        if not window.is_same or window.steps < tensor.shape[axis] or (extra[-1] and last_read > size):
            return None
    larger = _extended(image, extra, context)
    if larger is None:
        return None
    steps = [-(-size // stride) for size, stride in zip(larger.shape[1:3], strides[1:3], strict=True)]
    shape = [tensor.shape[0], *steps, tensor.shape[3]]
    pooled = g.op("MaxPool", larger, shape=shape, ksize=kernel, strides=strides, padding="SAME")
    return pooled[:, : tensor.shape[1], : tensor.shape[2]]


def _extended(image: Tensor, extra: list[int], context: Context) -> Tensor | None:
    """`image` with `extra` rows and columns of any values at its end, if a convolution can add them as it goes."""
    if not context.owns(image):
        return None
    if image.op == "Convolution":
        x, kernel, axes, groups = Layer.of(image)
        if not all(isinstance(window.size, int) for window in axes):
            return None
        return g.convolution(x, kernel, list(map(_with_more_steps, axes, extra)), groups)
    if image.op not in _PIXELWISE or not all(map(_is_same_at_every_pixel, image.inputs[1:])):
        return None
    larger = _extended(image.inputs[0], extra, context) if image.inputs[0].shape == image.shape else None
    if larger is None:
        return None
    return Tensor(image.op, [larger, *image.inputs[1:]], image.dtype, larger.shape, **image.attributes)


def _is_same_at_every_pixel(x: Tensor) -> bool:
    return x.is_constant and all(size == 1 for size in x.shape[:-1])


def _with_more_steps(window: Window, extra: int) -> Window:
    reach = (window.steps + extra - 1) * window.stride + window.extent
    return window._replace(after=g.maximum(reach - window.size - window.before, 0), ceil=False, same=False)


@rewrites("MaxPool")
def pad_rectified_with_zeros(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK pads with zeros only, and those beat nothing that a Relu gives.

    before:  MaxPool(PadV2(Relu(x), -inf))
    after:   MaxPool(Pad(Relu(x)))
    """
    [image] = tensor.inputs
    if not padding_never_wins(tensor) or image.inputs[0].op not in ("Relu", "Relu6"):
        return None
    return tensor.with_inputs(g.op("Pad", *image.inputs[:2], shape=image.shape))


def padding_never_wins(max_pool: Tensor) -> bool:
    """Whether its input is padded with -inf, and no window holds padding alone."""
    [image] = max_pool.inputs
    if image.op != "PadV2":
        return False
    _x, widths, filler = image.inputs
    is_lowest = filler.is_constant and filler.item() == -np.inf
    return is_lowest and widths.is_constant and bool((widths.value.max(1) < max_pool.attributes["ksize"]).all())
