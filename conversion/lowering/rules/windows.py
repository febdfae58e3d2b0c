"""The geometry that convolution and pooling share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from conversion import graph as g
from conversion.errors import Unsupported
from conversion.graph import Dim, Tensor


class Window(NamedTuple):
    """How a kernel slides along one axis."""

    size: Dim
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0  # padding
    after: Dim = 0
    ceil: bool = False
    same: bool = False  # the padding is TensorFlow's SAME by definition, whatever the size

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> Dim:
        if self.same:
            return (self.size + (self.stride - 1)) // self.stride
        slack = self.before + self.after - self.extent + self.stride + self.ceil * (self.stride - 1)
        steps = (self.size + slack) // self.stride
        # With `ceil`, a last window that would start beyond the data is dropped.
        return g.minimum(steps, (self.size + self.before + self.stride - 1) // self.stride) if self.ceil else steps

    @property
    def padding(self) -> tuple[Dim, Dim]:
        """What the windows really reach."""
        if isinstance(self.size, Tensor) and not self.ceil:
            return self.before, self.after
        return self.before, g.maximum((self.steps - 1) * self.stride + self.extent - self.size - self.before, 0)

    @property
    def is_same(self) -> bool:
        if self.same or isinstance(self.size, Tensor):
            return self.same or (self.stride, self.before, self.after) == (1, (self.extent - 1) // 2, self.extent // 2)
        return self.steps == -(-self.size // self.stride) and self.before == sum(self.padding) // 2

    def positions(self) -> Tensor:
        """Where each step's taps fall in the unpadded input: [steps, kernel]."""
        return (g.arange(self.steps) * self.stride - self.before)[:, None] + g.arange(self.kernel) * self.dilation


def windows(
    sizes: Sequence[Dim],
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    """From ONNX's attributes."""
    rank = len(sizes)
    if len(kernel_shape) != rank:
        raise Unsupported(f"its kernel has {len(kernel_shape)} axes, and its input {rank} beside batch and channels")
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    columns = sizes, kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    explicit = [
        Window(*row)._replace(ceil=bool(ceil_mode) and auto_pad == "NOTSET") for row in zip(*columns, strict=True)
    ]
    return [_padded_same(w, auto_pad == "SAME_UPPER") if auto_pad.startswith("SAME") else w for w in explicit]


def _padded_same(window: Window, upper: bool) -> Window:
    steps = (window.size + (window.stride - 1)) // window.stride
    total = g.maximum((steps - 1) * window.stride + window.extent - window.size, 0)
    before = total // 2 if upper else total - total // 2
    return window._replace(before=before, after=total - before, same=upper)


def padded(image: Tensor, axes: Sequence[Window], value: float = 0) -> Tensor:
    """`image` is channels-last, here and below."""
    return g.pad(image, {axis: window.padding for axis, window in enumerate(axes, 1)}, value)


def with_named_padding(image: Tensor, axes: Sequence[Window], value: float = 0) -> tuple[Tensor, str]:
    """The input and `padding` attribute for a TensorFlow operator."""
    if all(window.is_same for window in axes):
        return image, "SAME"
    return padded(image, axes, value), "VALID"


def taps(image: Tensor, axes: Sequence[Window], value: float = 0) -> Iterator[Tensor]:
    """For each position in the kernel, what it sees at every step."""
    image = padded(image, axes, value)
    for offsets in itertools.product(*(range(window.kernel) for window in axes)):
        tap = image
        for axis, (window, offset) in enumerate(zip(axes, offsets, strict=True), 1):
            tap = g.narrow(tap, axis, offset * window.dilation, window.steps, window.stride)
        yield tap


def result_shape(image: Tensor, axes: Sequence[Window], channels: Dim) -> list[Dim]:
    return [image.shape[0], *(window.steps for window in axes), channels]
