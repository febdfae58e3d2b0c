"""Where a kernel lies along each axis. Convolution and pooling share this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from conversion.deployed.rules.program.layout import arranged
from conversion.deployed.rules.program.nodes import Node, call
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.values import Order, Tensor
from conversion.errors import Unsupported


class Window(NamedTuple):
    axis: int
    size: Dim
    kernel: int
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] | None = (0, 0)  # None where it is SAME, and depends on a free size

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_symmetric(self) -> bool:
        return self.padding is not None and self.padding[0] == self.padding[1]

    @property
    def widths(self) -> tuple[int, int]:
        assert self.padding is not None
        return self.padding

    @property
    def steps(self) -> Dim | None:
        if self.padding is None:
            return None
        spare = self.size + sum(self.padding) - self.extent
        return spare // self.stride + 1 if self.stride == 1 or isinstance(spare, int) else None

    def with_same_padding(self) -> Window:
        if not isinstance(self.size, int) and self.stride > 1 and self.extent > 1:
            return self._replace(padding=None)
        overhang = (self.size - 1) % self.stride if isinstance(self.size, int) else 0
        total = max(self.extent - 1 - overhang, 0)
        return self._replace(padding=(total // 2, total - total // 2))


class Image(NamedTuple):
    """A tensor, and the windows along those of its axes that PyTorch's layer slides over."""

    x: Tensor
    channels: int  # the axis
    windows: list[Window]

    @property
    def order(self) -> Order:
        return 0, self.channels, *(window.axis for window in self.windows)

    @property
    def node(self) -> Node:
        return arranged(self.x, self.order)

    @property
    def is_symmetric(self) -> bool:
        return all(window.is_symmetric for window in self.windows)

    def each(self, field: str) -> int | tuple[int, ...]:
        return compact([getattr(window, field) for window in self.windows])

    def padded(self, node: Node, value: float = 0.0) -> Node:
        """`node` is this image, or a tensor of its size."""
        options = {"value": value} if value else {}
        if any(window.padding is None for window in self.windows):
            extents, strides = zip(*((window.extent, window.stride) for window in self.windows), strict=True)
            return call("helpers.pad_same", node, extents, strides, **options)
        return call("F.pad", node, [n for window in reversed(self.windows) for n in window.widths], **options)

    def result(self, node: Node, channels: Dim, sizes: Sequence[Dim | None] | None = None) -> Tensor:
        shape: list[Dim | None] = list(self.x.shape)
        shape[self.channels] = channels
        for window, size in zip(self.windows, sizes or [window.steps for window in self.windows], strict=True):
            shape[window.axis] = size
        return Tensor(node, self.order, shape, self.x.dtype)


def compact(numbers: Sequence[int]) -> int | tuple[int, ...]:
    return numbers[0] if len(set(numbers)) == 1 else tuple(numbers)


def image_axes(rank: int, data_format: str) -> tuple[int, list[int]]:
    """The axis of the channels, and the spatial ones."""
    if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
        raise Unsupported(f"its format is {data_format}")
    channels = 1 if data_format.startswith("NC") else rank - 1
    return channels, [axis for axis in range(1, rank) if axis != channels]


def spatial(values: Sequence[int], data_format: str) -> list[int]:
    """From an attribute that has an entry for every axis."""
    channels, axes = image_axes(len(values), data_format)
    if (values[0], values[channels]) != (1, 1) or min(values) < 1:
        raise Unsupported("it slides over the batch or the channels")
    return [values[axis] for axis in axes]


def sliding(
    x: Tensor,
    kernel: Sequence[int],
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
    explicit_paddings: Sequence[int] = (),
) -> Image:
    """The keywords are TensorFlow's attributes."""
    if x.rank != len(kernel) + 2 or len(strides) != x.rank:
        raise Unsupported(f"it slides over {len(kernel)} axes of a tensor of rank {x.rank}")
    channels, axes = image_axes(x.rank, data_format)
    steps, gaps = spatial(strides, data_format), spatial(dilations or [1] * x.rank, data_format)
    windows = [Window(a, x.shape[a], k, s, d) for a, k, s, d in zip(axes, kernel, steps, gaps, strict=True)]
    if padding == "SAME":
        windows = [window.with_same_padding() for window in windows]
    elif padding == "EXPLICIT":
        windows = [
            w._replace(padding=(explicit_paddings[2 * w.axis], explicit_paddings[2 * w.axis + 1])) for w in windows
        ]
    needed = [w for w in windows if w.axis in x.order or (w.kernel, w.padding) != (1, (0, 0))]
    return Image(x, channels, needed or windows)
