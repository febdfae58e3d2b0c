"""Layers that stay whole until a pass spells them out, since each target has its own best spelling.

Gelu, HardSigmoid and HardSwish are such layers too. They need no more than `elementwise`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from conversion.graph.arithmetic import cast, elementwise, reduce, trimmed
from conversion.graph.emit import op
from conversion.graph.layout import in_layout, stored, transpose, with_rank
from conversion.graph.tensor import Dim, Tensor, output
from conversion.graph.windows import Window, result_shape


def convolution(image: Tensor, kernel: Tensor, axes: Sequence[Window], groups: int = 1) -> Tensor:
    """A convolution in `groups`, without a bias.

    `image` is channels-last, and `kernel` is [..., inputs of one group, outputs]. `axes` has a `Window` for each
    spatial axis, with its stride, dilation and padding.
    """
    shape = result_shape(image, axes, kernel.shape[-1])
    return op("Convolution", image, kernel, shape=shape, axes=list(axes), groups=groups)


def transposed_convolution(
    image: Tensor, kernel: Tensor, strides: Sequence[int], dilations: Sequence[int], groups: int = 1
) -> Tensor:
    """A transposed convolution in `groups`, without a bias and with nothing cropped.

    `image` is channels-last, and `kernel` is [..., outputs of one group, inputs]. `strides` and `dilations` have an
    entry for each spatial axis.
    """
    extents = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel.shape[:-2], dilations, strict=True)]
    sizes = [(size - 1) * step + extent for size, step, extent in zip(image.shape[1:-1], strides, extents, strict=True)]
    shape = [image.shape[0], *sizes, kernel.shape[-2] * groups]
    return op("TransposedConvolution", image, kernel, shape=shape, strides=strides, dilations=dilations, groups=groups)


def layer_norm(x: Tensor, scale: Tensor, shift: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`x`, standardised over `axes` with `epsilon`, times `scale`, plus `shift`.

    Those two broadcast to `x`. The `axes` that the node records are those of the stored tensor.
    """
    source, layout = stored(x)
    if source is not x:
        scale, shift = (trimmed(in_layout(with_rank(each, x.rank), layout)) for each in (scale, shift))
    places = [layout[axis] for axis in axes]
    return transpose(op("LayerNorm", source, scale, shift, shape=source.shape, axes=places, epsilon=epsilon), layout)


def standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` at mean 0 and deviation 1 over `axes`; then the mean; then one over the deviation.

    `epsilon` is added to the variance. Every normalisation layer begins with this.
    """
    wide = cast(x, np.promote_types(x.dtype, np.float32))
    mean = reduce("Mean", wide, axes, keep=True)
    centred = wide - mean
    variance = reduce("Mean", elementwise("Square", centred), axes, keep=True)
    scale = elementwise("Rsqrt", variance + epsilon)
    return cast(centred * scale, x.dtype), mean, scale


def non_max_suppression(
    boxes: Tensor, scores: Tensor, limit: Dim, iou: Tensor, score_threshold: Tensor | None
) -> Tensor:
    """The positions of at most `limit` of the `boxes`: those that no better one overlaps by more than `iou`.

    Of equal `scores` the first wins. With a `score_threshold`, only boxes that score above it are kept.
    """
    optional = [] if score_threshold is None else [score_threshold]
    return op("SuppressOverlaps", boxes, scores, limit, iou, *optional, shape=[None], dtype=np.int64)


@dataclass(frozen=True)
class Recurrence:
    """One direction of a recurrent layer. Gates lie side by side in ONNX's order, along the weights' last axis.

    Attributes:
        cell: The kind of layer.
        sequence: Its input, [time, batch, features].
        input_weights: A matrix of [features, gates].
        state_weights: A matrix of [hidden, gates].
        input_bias: Added to the product with the input.
        state_bias: Added to the product with the state.
        state: The state before the first step, [batch, hidden].
        activations: The names of TensorFlow's operators, in ONNX's order.
        backwards: It runs from the last step to the first.
        lengths: Past its length, a sample keeps its state and gives zeros.
        clip: Bounds what enters each activation.
        linear_before_reset: A GRU resets after the product with the state, as PyTorch's does.
        memory: An LSTM's cell state, before the first step.
        peepholes: An LSTM's weights from its cell state to its gates.
        input_forget: An LSTM forgets as much as it writes.
    """

    cell: Literal["RNN", "GRU", "LSTM"]
    sequence: Tensor
    input_weights: Tensor
    state_weights: Tensor
    input_bias: Tensor
    state_bias: Tensor
    state: Tensor
    activations: Sequence[str]
    backwards: bool = False
    lengths: Tensor | None = None
    clip: float | None = None
    linear_before_reset: bool = False
    memory: Tensor | None = None
    peepholes: Tensor | None = None
    input_forget: bool = False

    @property
    def states(self) -> list[Tensor]:
        return [self.state] if self.memory is None else [self.state, self.memory]

    def emit(self) -> list[Tensor]:
        """Gives the state at every time; then the last state; and then an LSTM's last cell state."""
        operands = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        options = {name: value for name, value in vars(self).items() if name not in operands}
        node = op(self.cell, *operands.values(), shape=[], operand_names=list(operands), options=options)
        shapes = [(self.sequence.shape[0], *self.state.shape), *(state.shape for state in self.states)]
        return [output(node, index, self.sequence.dtype, shape) for index, shape in enumerate(shapes)]

    @classmethod
    def of(cls, node: Tensor) -> Recurrence:
        """The inverse of `emit`."""
        operands = dict(zip(node.attributes["operand_names"], node.inputs, strict=True))
        return cls(**node.attributes["options"] | operands)
