"""The geometry that convolution and pooling share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from conversion.graph.arithmetic import maximum, minimum
from conversion.graph.arrays import arange, narrow, pad
from conversion.graph.tensor import Dim, Tensor


class Window(NamedTuple):
    """How a kernel slides along one axis.

    Attributes:
        size: The input's size along that axis.
        kernel: The number of taps.
        stride: The distance between steps.
        dilation: The distance between taps.
        before: The padding before the input.
        after: The padding after it.
        ceil: The number of steps is rounded up, as with ONNX's `ceil_mode`.
        same: The padding is TensorFlow's SAME by definition, whatever the size.
    """

    size: Dim
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0
    ceil: bool = False
    same: bool = False

    @property
    def extent(self) -> int:
        """The size that the kernel covers, with its dilation."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> Dim:
        """The result's size along this axis."""
        if self.same:
            return (self.size + (self.stride - 1)) // self.stride
        slack = self.before + self.after - self.extent + self.stride + self.ceil * (self.stride - 1)
        steps = (self.size + slack) // self.stride
        # With `ceil`, a last window that would start beyond the data is dropped.
        return minimum(steps, (self.size + self.before + self.stride - 1) // self.stride) if self.ceil else steps

    @property
    def padding(self) -> tuple[Dim, Dim]:
        """What the windows really reach."""
        if isinstance(self.size, Tensor) and not self.ceil:
            return self.before, self.after
        return self.before, maximum((self.steps - 1) * self.stride + self.extent - self.size - self.before, 0)

    @property
    def is_same(self) -> bool:
        if self.same or isinstance(self.size, Tensor):
            return self.same or (self.stride, self.before, self.after) == (1, (self.extent - 1) // 2, self.extent // 2)
        return self.steps == -(-self.size // self.stride) and self.before == sum(self.padding) // 2

    def positions(self) -> Tensor:
        """Where each step's taps fall in the unpadded input: [steps, kernel]."""
        return (arange(self.steps) * self.stride - self.before)[:, None] + arange(self.kernel) * self.dilation


def padded(image: Tensor, axes: Sequence[Window], value: float = 0) -> Tensor:
    """`image` is channels-last, here and below."""
    return pad(image, {axis: window.padding for axis, window in enumerate(axes, 1)}, value)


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
            tap = narrow(tap, axis, offset * window.dilation, window.steps, window.stride)
        yield tap


def result_shape(image: Tensor, axes: Sequence[Window], channels: Dim) -> list[Dim]:
    return [image.shape[0], *(window.steps for window in axes), channels]
