"""Resizing, and moving values between space and channels or the batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conversion.deployed.rules.operators.activations import POINTWISE_FUNCTIONS
from conversion.deployed.rules.operators.shapes import pad
from conversion.deployed.rules.operators.windows import compact, image_axes
from conversion.deployed.rules.program.layout import arranged, as_tensor, cast, relabelled
from conversion.deployed.rules.program.nodes import Layer, Node, call
from conversion.deployed.rules.program.reshaping import reshaped
from conversion.deployed.rules.program.sizes import Dim, exact_quotient, product
from conversion.deployed.rules.program.slices import WHOLE, indexed
from conversion.deployed.rules.program.values import Tensor
from conversion.deployed.rules.registry import imports
from conversion.errors import Unsupported

_NCHW = (0, 3, 1, 2)
_MODES = {"ResizeNearestNeighbor": "nearest", "ResizeBilinear": "linear", "ResizeBicubic": "cubic"}
# What F.interpolate has, by mode and by where the samples lie.
_IN_PYTORCH: dict[tuple[str, str], dict[str, object]] = {
    ("nearest", "origin"): {},
    ("nearest", "centres"): {"mode": "nearest-exact"},
    ("linear", "centres"): {"mode": "bilinear"},
    ("linear", "corners"): {"mode": "bilinear", "align_corners": True},
}


@imports(*_MODES)
def resize(
    x: Tensor, size: Sequence[Dim], /, *, op: str, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    mode, grid = _MODES[op], "corners" if align_corners else "centres" if half_pixel_centers else "origin"
    x = x if mode == "nearest" else cast(x, np.float32)
    node, factors = arranged(x, _NCHW), [exact_quotient(new, old) for new, old in zip(size, x.shape[1:3], strict=True)]
    whole_factors = [factor for factor in factors if isinstance(factor, int)]
    if whole_factors == [1, 1]:
        return x
    if len(whole_factors) == 2 and (mode, grid) == ("nearest", "centres"):
        grid = "origin"  # the two then agree
    if (mode, grid) not in _IN_PYTORCH:
        for place, length in enumerate(size, 2):
            node = call("helpers.resize_axis", node, place, length, mode, grid)
    elif len(whole_factors) == 2:
        node = call("F.interpolate", node, scale_factor=compact(whole_factors), **_IN_PYTORCH[mode, grid])
    else:
        node = call("F.interpolate", node, size, **_IN_PYTORCH[mode, grid])
    return Tensor(node, _NCHW, [x.shape[0], *size, x.shape[3]], x.dtype)


@imports("ResizeArea")
def resize_area(x: Tensor, size: Sequence[int], /, *, align_corners: bool = False) -> Tensor:
    factors = [exact_quotient(old, new) for new, old in zip(size, x.shape[1:3], strict=True)]
    if align_corners or not all(isinstance(factor, int) for factor in factors):
        raise Unsupported("it shrinks by a factor that is not a whole number")
    node = call("F.avg_pool2d", arranged(cast(x, np.float32), _NCHW), factors)
    return Tensor(node, _NCHW, [x.shape[0], *size, x.shape[3]], np.float32)


@imports("DepthToSpace")
def depth_to_space(x: Tensor, /, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    """TensorFlow's channels count [row, column, channel], and PyTorch's [channel, row, column]."""
    channels, axes = image_axes(4, data_format)
    order, count = (0, channels, *axes), int(x.shape[channels]) // block_size**2
    node = arranged(x, order)
    if count > 1:
        rows = np.arange(count * block_size**2).reshape(-1, count).T.ravel()
        node = _with_rows(node, rows) or _regrouped(node, block_size**2, count)
    shape = [
        count if axis == channels else _scaled(size, block_size) if axis else size for axis, size in enumerate(x.shape)
    ]
    return Tensor(call(Layer("nn.PixelShuffle", (block_size,)), node), order, shape, x.dtype)


def _scaled(size: Dim, factor: int) -> int | None:
    return size * factor if isinstance(size, int) else None


def _with_rows(node: Node, rows: np.ndarray) -> Node | None:
    """Reorders the outputs of the convolution that `node` comes from, which costs nothing."""
    if node.kind in POINTWISE_FUNCTIONS:
        source = _with_rows(node.source, rows)
        return source and replace(node, arguments=(source, *node.arguments[1:]))
    if not isinstance(layer := node.target, Layer) or layer.kind != "nn.Conv2d" or "groups" in layer.options:
        return None
    return replace(node, target=replace(layer, weights={name: array[rows] for name, array in layer.weights.items()}))


def _regrouped(node: Node, outer: int, inner: int) -> Node:
    swapped = call("Tensor.transpose", call("Tensor.unflatten", node, 1, (outer, inner)), 1, 2)
    return call("Tensor.flatten", swapped, 1, 2)


@imports("SpaceToDepth")
def space_to_depth(x: Tensor, /, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    channels, axes = image_axes(4, data_format)
    order, count = (0, channels, *axes), int(x.shape[channels])
    node = call(Layer("nn.PixelUnshuffle", (block_size,)), arranged(x, order))
    shape = [
        count * block_size**2 if axis == channels else size // block_size if axis else size
        for axis, size in enumerate(x.shape)
    ]
    return Tensor(_regrouped(node, count, block_size**2) if count > 1 else node, order, shape, x.dtype)


@imports("SpaceToBatchND")
def space_to_batch(x: Tensor, blocks: Sequence[int], widths: Sequence[Dim], /) -> Tensor:
    """Around a convolution this is dilation, which a pattern then finds."""
    count = len(blocks)
    x = pad(x, [0, 0, *widths, *[0, 0] * (x.rank - count - 1)])
    batch, sizes, rest = (
        x.shape[0],
        [n // block for n, block in zip(x.shape[1:], blocks, strict=False)],
        x.shape[count + 1 :],
    )
    split = reshaped(x, [batch, *(n for pair in zip(sizes, blocks, strict=True) for n in pair), *rest])
    moved = relabelled(
        split, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank)]
    )
    return as_tensor(reshaped(as_tensor(moved), [product(blocks) * batch, *sizes, *rest]))


@imports("BatchToSpaceND")
def batch_to_space(x: Tensor, blocks: Sequence[int], crops: Sequence[Dim], /) -> Tensor:
    count = len(blocks)
    batch, rest = x.shape[0] // product(blocks), x.shape[count + 1 :]
    split = reshaped(x, [*blocks, batch, *x.shape[1:]])
    pairs = [axis for place in range(count) for axis in (count + 1 + place, place)]
    moved = relabelled(split, [count, *pairs, *range(2 * count + 1, split.rank)])
    sizes = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    kept = [slice(crops[2 * place], size - crops[2 * place + 1]) for place, size in enumerate(sizes)]
    return indexed(as_tensor(reshaped(as_tensor(moved), [batch, *sizes, *rest])), [WHOLE, *kept, *[WHOLE] * len(rest)])
