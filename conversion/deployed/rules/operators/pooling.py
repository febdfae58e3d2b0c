"""Pooling. TensorFlow leaves the padding out of an average, even where there is more on one side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from conversion.deployed.rules.operators.windows import Image, Window, compact, sliding, spatial
from conversion.deployed.rules.program.nodes import Node, call
from conversion.deployed.rules.program.values import Tensor
from conversion.deployed.rules.registry import imports


@imports("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(x: Tensor, /, *, op: str, ksize: Sequence[int], data_format: str = "NHWC", **geometry: Any) -> Tensor:
    image = sliding(x, spatial(ksize, data_format), data_format=data_format, **geometry)
    function = f"F.{op[:3].lower()}_pool{len(image.windows)}d"
    if all(map(_pytorch_pads_it, image.windows)) and (image.is_symmetric or all(map(_may_round_up, image.windows))):
        node = _pooled(function, image, image.node, **_padding_options(image, averages=op.startswith("Avg")))
    elif op.startswith("Max"):
        node = _pooled(function, image, image.padded(image.node, -math.inf))
    else:
        size = [1, 1, *(window.size for window in image.windows)]
        ones = call("torch.ones", size, dtype=x.dtype, device=call("Tensor.device", image.node))
        total, count = (_pooled(function, image, image.padded(each)) for each in (image.node, ones))
        node = call("operator.truediv", total, count)
    return image.result(node, x.shape[image.channels])


@imports("MaxPoolV2")
def max_pool(x: Tensor, ksize: Sequence[int], strides: Sequence[int], /, **geometry: Any) -> Tensor:
    return pool(x, op="MaxPool", ksize=ksize, strides=strides, **geometry)


def _pooled(function: str, image: Image, node: Node, **options: object) -> Node:
    stride = [] if image.each("stride") == image.each("kernel") else [image.each("stride")]
    return call(function, node, image.each("kernel"), *stride, **options)


def _pytorch_pads_it(window: Window) -> bool:
    """With an odd pixel at the end, PyTorch's ceil_mode adds the window that reaches it."""
    if window.padding is None:
        return window.kernel == window.stride == 2
    before, after = window.padding
    return 2 * before <= window.kernel and (after == before or (after == before + 1 and window.stride > 1))


def _may_round_up(window: Window) -> bool:
    """ceil_mode holds for every axis. It must add no window where the padding is even."""
    if not window.is_symmetric:
        return window.padding is None or isinstance(window.size, int) and _ends_flush(window)
    return _ends_flush(window)


def _ends_flush(window: Window) -> bool:
    spare = window.size + sum(window.widths) - window.kernel
    return window.stride == 1 or (isinstance(spare, int) and spare % window.stride == 0)


def _padding_options(image: Image, averages: bool) -> dict[str, object]:
    padding = compact([window.padding[0] if window.padding else 0 for window in image.windows])
    options: dict[str, object] = {"padding": padding} if padding else {}
    if not image.is_symmetric:
        options["ceil_mode"] = True
    return options | ({"count_include_pad": False} if averages and options else {})
