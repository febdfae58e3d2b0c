"""Common layers that XNNPACK would leave to Lite's own, slower kernels, from operators that it takes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.passes.layer_folding import AFFINE, channel_step
from conversion.graph.passes.transposed_convolution import Layer
from conversion.graph.windows import Window

_MOST_JOINED = 5


@rewrites("TransposedConvolution")
def convolve_each_phase(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK takes a transposed convolution only if all its sizes are fixed, and even then is slower than this.

    With a stride of 2, the even rows of the result meet only the even rows of the kernel, and so on.

    before:  TransposedConvolution(x)
    after:   DepthToSpace(Convolution(x, the taps of each phase))
    """
    image, kernel, strides, dilations, groups = Layer.of(tensor)
    if len(strides) != 2 or max(dilations) > 1 or groups > 1 or not kernel.is_constant:
        return None
    taps = kernel.value.shape[:2]
    if tensor.dtype != np.float32 or np.less(taps, strides).any():
        return None
    phases = itertools.product(*map(range, strides))
    kernels = [kernel.value[row :: strides[0], column :: strides[1]] for row, column in phases]
    kernels = [np.flip(each, (0, 1)).swapaxes(2, 3) for each in kernels]
    most_taps = kernels[0].shape[:2]
    if kernels[-1].shape[:2] == most_taps:
        kernels = [np.concatenate(kernels, 3)]

    def convolved(weights: np.ndarray) -> Tensor:
        axes = zip(image.shape[1:3], weights.shape, most_taps, strict=False)
        windows = [Window(size, own, before=own - 1, after=most - 1) for size, own, most in axes]
        return g.convolution(image, g.constant(weights), windows)

    result = _interleaved(g.concat(list(map(convolved, kernels)), 3), strides)
    spare = [-count % stride for count, stride in zip(taps, strides, strict=True)]
    result = g.sliced(result, {axis: slice(-count or None) for axis, count in enumerate(spare, 1)})
    return g.op("Identity", result, shape=tensor.shape)


def _interleaved(phases: Tensor, strides: Sequence[int]) -> Tensor:
    (batch, height, width, depth), (down, across) = phases.shape, strides
    shape = [batch, height * down, width * across, depth // (down * across)]
    if down == across > 1:
        return g.op("DepthToSpace", phases, shape=shape, block_size=down)
    rows = g.reshape(phases, [batch, height, width, down, depth // down])
    return g.reshape(g.transpose(rows, [0, 1, 3, 2, 4]), shape)


@rewrites(*AFFINE, "Relu", "Relu6")
def move_step_before_interleaving(step: Tensor, context: Context) -> Tensor | None:
    """There a bias, a batch norm or a Relu becomes part of the convolution.

    before:  StridedSlice(DepthToSpace(x)) + bias
    after:   StridedSlice(DepthToSpace(x + the bias of each phase))
    """
    x, *constants = step.inputs
    if step.op in AFFINE and not (constants[0].is_constant and channel_step(step, AFFINE)):
        return None
    moves = []
    while context.owns(x) and _keeps_pixels_whole(x):
        moves.append(x)
        x = x.inputs[0]
    if x.op != "DepthToSpace" or not context.owns(x):
        return None
    phases, count = x.inputs[0], x.attributes["block_size"] ** 2
    values = [g.constant(np.tile(each.value.ravel(), count if each.value.size > 1 else 1)) for each in constants]
    result = Tensor(step.op, [phases, *values], step.dtype, phases.shape)
    for move in [x, *reversed(moves)]:
        result = move.with_inputs(result, *move.inputs[1:])
    return result


def _keeps_pixels_whole(tensor: Tensor) -> bool:
    if tensor.op != "StridedSlice":
        return tensor.op == "Identity"
    x, *_bounds, steps = tensor.inputs
    return x.rank == tensor.rank and x.shape[-1] == tensor.shape[-1] and steps.is_constant and steps.value[-1] == 1


@rewrites("SelectV2")
def add_the_two_sides_of_prelu(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK neither compares nor selects.

    before:  Select(x < 0, x * slope, x)
    after:   Maximum(x, 0) + Minimum(x, 0) * slope
    """
    condition, sloped, x = tensor.inputs
    if x.dtype != np.float32 or (condition.op, sloped.op) != ("Less", "Mul") or x.shape != tensor.shape:
        return None
    (compared, bound), (scaled, slope) = condition.inputs, sloped.inputs
    if not (compared is x and scaled is x and bound.is_constant and slope.is_constant):
        return None
    if bound.value.any() or not np.isfinite(slope.value).all():
        return None
    zero = g.constant(0, x.dtype)
    above, below = (g.op(name, x, zero, shape=x.shape) for name in ("Maximum", "Minimum"))
    return g.op("AddV2", above, sloped.with_inputs(below, slope), shape=x.shape)


@rewrites("MirrorPad")
def mirror_by_joining(tensor: Tensor, _: Context) -> Tensor | None:
    """Lite's own kernel works out the source of every entry on its own.

    before:  MirrorPad(x)
    after:   Concat(the first rows of x reversed, x, its last rows reversed)
    """
    x, widths = tensor.inputs
    if not widths.is_constant or tensor.attributes["mode"] != "REFLECT" or x.dtype != np.float32:
        return None
    for axis, (before, after) in enumerate(widths.value.tolist()):
        if before or after:
            start, end = g.narrow(x, axis, 1, before), g.narrow(x, axis, x.shape[axis] - 1 - after, after)
            start, end = (g.flip(edge, axis) if edge.shape[axis] != 1 else edge for edge in (start, end))
            x = g.concat([start, x, end], axis)
    return g.op("Identity", x, shape=tensor.shape)


@rewrites("ConcatV2")
def join_few_at_a_time(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK joins five tensors at most. The narrowest neighbours go first, since they are copied twice.

    before:  Concat(a, b, c, d, e, f)
    after:   Concat(a, b, c, d, Concat(e, f))
    """
    *parts, axis = tensor.inputs
    widths = [part.shape[int(axis)] for part in parts]
    if not _MOST_JOINED < len(parts) < 2 * _MOST_JOINED or not tensor.is_float or int(axis) == 0:
        return None
    if not all(isinstance(width, int) for width in widths):
        return None
    count = len(parts) - _MOST_JOINED + 1
    first = min(range(_MOST_JOINED), key=lambda start: int(sum(widths[start : start + count])))
    shape = list(tensor.shape)
    shape[int(axis)] = sum(widths[first : first + count])
    joined = g.op("ConcatV2", *parts[first : first + count], axis, shape=shape)
    return tensor.with_inputs(*parts[:first], joined, *parts[first + count :], axis)
