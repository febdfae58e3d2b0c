"""Convolution. TensorFlow's kernels are [..., inputs, outputs], and PyTorch's [outputs, inputs, ...]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from conversion.deployed.rules.operators.resize import resize
from conversion.deployed.rules.operators.shapes import mirror_pad
from conversion.deployed.rules.operators.windows import Image, Window, compact, sliding
from conversion.deployed.rules.program import sizes
from conversion.deployed.rules.program.layout import arranged, as_tensor
from conversion.deployed.rules.program.nodes import Layer, Node, call, item
from conversion.deployed.rules.program.reshaping import reshaped
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.slices import WHOLE
from conversion.deployed.rules.program.values import Constant, Tensor, Value, scalar
from conversion.deployed.rules.registry import imports
from conversion.errors import Unsupported


@imports("Conv2D", "Conv3D")
def conv(x: Tensor, kernel: Value, /, **geometry: Any) -> Tensor:
    image = sliding(x, list(map(int, kernel.shape[:-2])), **geometry)
    channels = x.shape[image.channels]
    return convolved(image, kernel, channels // int(kernel.shape[-2]) if isinstance(channels, int) else 1)


@imports("DepthwiseConv2dNative")
def depthwise(x: Tensor, kernel: Value, /, **geometry: Any) -> Tensor:
    height, width, channels, multiplier = map(int, kernel.shape)
    shape = [height, width, 1, channels * multiplier]
    grouped = Constant(kernel.array.reshape(shape), kernel.sources) if isinstance(kernel, Constant) else None
    return convolved(sliding(x, [height, width], **geometry), grouped or reshaped(as_tensor(kernel), shape), channels)


@imports("FusedPadConv2D")
def pad_and_conv(x: Tensor, widths: Sequence[int], kernel: Value, /, *, mode: str, **geometry: Any) -> Tensor:
    return conv(mirror_pad(x, widths, mode=mode), kernel, **geometry)


@imports("FusedResizeAndPadConv2D")
def resize_pad_and_conv(
    x: Tensor,
    size: Sequence[Dim],
    widths: Sequence[int],
    kernel: Value,
    /,
    *,
    resize_align_corners: bool = False,
    **rest: Any,
) -> Tensor:
    return pad_and_conv(
        resize(x, size, op="ResizeBilinear", align_corners=resize_align_corners), widths, kernel, **rest
    )


def convolved(image: Image, kernel: Value, groups: int) -> Tensor:
    image, padding_mode = _with_own_padding(image)
    order = _kernel_order(image, kernel)
    node = image.node if image.is_symmetric else image.padded(image.node)
    padding = compact([window.widths[0] for window in image.windows]) if image.is_symmetric else 0
    options = _unless_default(
        stride=image.each("stride"), padding=padding, dilation=image.each("dilation"), groups=groups
    )
    if not isinstance(kernel, Constant):
        node = call(f"F.conv{len(image.windows)}d", node, arranged(kernel, order), **options)
        return image.result(node, kernel.shape[-1])
    weight = _weight(kernel, order)
    options |= {"bias": False} | ({"padding_mode": padding_mode} if padding_mode else {})
    arguments = (weight.shape[1] * groups, len(weight), image.each("kernel"))
    layer = Layer(
        f"nn.Conv{len(image.windows)}d", arguments, options, {"weight": weight}, kernel.sources, vacant=("bias",)
    )
    return image.result(call(layer, node), len(weight))


def _kernel_order(image: Image, kernel: Value) -> list[int]:
    first_spatial = 2 if image.channels == 1 else 1
    return [kernel.rank - 1, kernel.rank - 2, *(window.axis - first_spatial for window in image.windows)]


def _weight(kernel: Constant, order: Sequence[int]) -> np.ndarray:
    left_out = [axis for axis in range(kernel.rank) if axis not in order]
    return kernel.array.transpose([*left_out, *order])[(0,) * len(left_out)]


def _unless_default(**options: int | tuple[int, ...]) -> dict[str, object]:
    return {name: value for name, value in options.items() if value != (0 if "padding" in name else 1)}


def _with_own_padding(image: Image) -> tuple[Image, str | None]:
    """A symmetric Pad before the convolution becomes its `padding`. Also gives the mode, unless that is zeros."""
    x = image.x
    reflects = x.op == "MirrorPad" and x.origin is not None and x.origin.attributes["mode"] == "REFLECT"
    has_zeros = x.op == "Pad" or (x.op == "PadV2" and scalar(x.operands[2]) == 0)
    if not (reflects or has_zeros) or any(window.padding != (0, 0) for window in image.windows):
        return image, None
    source, widths = x.operands[:2]
    if not (isinstance(source, Tensor) and isinstance(widths, Constant)):
        return image, None
    pairs = [(before, after) for before, after in widths.array.tolist()]
    windows = [window._replace(size=source.shape[window.axis], padding=pairs[window.axis]) for window in image.windows]
    merged = Image(source, image.channels, windows)
    if not merged.is_symmetric or sum(sum(window.widths) for window in windows) != widths.array.sum():
        return image, None
    return merged, "reflect" if reflects else None


@imports("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(shape: Sequence[Dim], kernel: Constant, x: Tensor, /, *, padding: str, **geometry: Any) -> Tensor:
    """The gradient of a convolution of an image of `shape`. So its padding is what it crops from the full result."""
    named = "VALID" if padding == "SAME" else padding
    image = sliding(x, list(map(int, kernel.shape[:-2])), padding=named, **geometry)
    image = image._replace(
        windows=_all_that_grow(image, shape, sliding(x, [2] * (x.rank - 2), padding=named, **geometry))
    )
    wanted = [
        shape[window.axis] if len(shape) == x.rank else shape[place] for place, window in enumerate(image.windows)
    ]
    paddings, extras, crops = zip(
        *(_cropping(w, size, padding) for w, size in zip(image.windows, wanted, strict=True)), strict=True
    )
    weight = _weight(kernel, _kernel_order(image, kernel))
    if isinstance(x.shape[image.channels], int) and x.shape[image.channels] != len(weight):
        raise Unsupported("it is a transposed convolution in groups")
    options = _unless_default(
        stride=image.each("stride"),
        padding=compact(paddings),
        output_padding=compact(extras),
        dilation=image.each("dilation"),
    )
    arguments = (len(weight), weight.shape[1], image.each("kernel"))
    kind = f"nn.ConvTranspose{len(image.windows)}d"
    node: Node = call(
        Layer(kind, arguments, options | {"bias": False}, {"weight": weight}, kernel.sources, vacant=("bias",)),
        image.node,
    )
    if any(crop != WHOLE for crop in crops):
        node = item(node, [WHOLE, WHOLE, *crops])
    return image.result(node, weight.shape[1], wanted)


def _all_that_grow(image: Image, shape: Sequence[Dim], whole: Image) -> list[Window]:
    """An axis of size 1 that a convolution would leave out still grows here, if it has a stride."""
    kept = {window.axis: window for window in image.windows}
    growing = [w for w in whole.windows if w.axis in kept or len(shape) != image.x.rank or shape[w.axis] != 1]
    return [kept.get(window.axis, window._replace(kernel=1)) for window in growing]


def _cropping(window: Window, wanted: Dim, padding: str) -> tuple[int, int, slice]:
    """PyTorch's padding and output padding, and what to keep of its result."""
    surplus = (window.size - 1) * window.stride + window.extent - wanted
    before = sizes.maximum(surplus, 0) // 2 if padding == "SAME" else window.widths[0]
    if not (isinstance(surplus, int) and isinstance(before, int)):
        return 0, window.stride - 1, slice(before or None, before + wanted)
    after = surplus - before
    return (before, before - after, WHOLE) if after <= before else (before, 0, slice(None, before - after))
