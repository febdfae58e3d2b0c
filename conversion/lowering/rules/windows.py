"""Reading the windows of a convolution or pooling from ONNX's attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict

from conversion import graph as g
from conversion.errors import Invalid
from conversion.graph import Dim
from conversion.graph.windows import Window


class Geometry(TypedDict, total=False):
    """The attributes that say how ONNX's convolutions and poolings slide."""

    kernel_shape: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    auto_pad: Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
    ceil_mode: int


def windows(sizes: Sequence[Dim], geometry: Geometry, kernel: Sequence[Dim] | None = None) -> list[Window]:
    """`kernel` is the kernel's shape, where the operator's weights or inputs give it."""
    rank, auto_pad = len(sizes), geometry.get("auto_pad", "NOTSET")
    taps = geometry.get("kernel_shape", ()) if kernel is None else [int(size) for size in kernel]
    strides = geometry.get("strides") or [1] * rank
    dilations = geometry.get("dilations") or [1] * rank
    is_explicit = auto_pad == "NOTSET"
    pads = (is_explicit and geometry.get("pads")) or [0] * 2 * rank
    if len(taps) != rank or not rank:
        raise Invalid(f"its kernel has {len(taps)} axes, and its input {rank} beside batch and channels")
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        raise Invalid(f"its strides, dilations or pads are not those of {rank} axes")
    if min(*taps, *strides, *dilations) < 1:
        raise Invalid("its kernel sizes, strides and dilations must be positive")
    ceil = is_explicit and bool(geometry.get("ceil_mode"))
    axes = [
        Window(sizes[axis], taps[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis], ceil)
        for axis in range(rank)
    ]
    if auto_pad.startswith("SAME"):
        return [_padded_same(window, upper=auto_pad == "SAME_UPPER") for window in axes]
    return axes


def _padded_same(window: Window, upper: bool) -> Window:
    steps = (window.size + (window.stride - 1)) // window.stride
    total = g.maximum((steps - 1) * window.stride + window.extent - window.size, 0)
    before = total // 2 if upper else total - total // 2
    return window._replace(before=before, after=total - before, same=upper)
