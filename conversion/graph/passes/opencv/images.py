"""OpenCV holds every image with its channels first, and reads each axis that a graph names as one of NHWC.

It follows no other layout, and no tensor of three or five axes. So all is kept as channels-last images, or as rows.
"""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.layout import moves_data, reshape_stored
from conversion.graph.operators import BROADCASTING
from conversion.graph.passes.driver import Context, Graph, rewrites
from conversion.graph.passes.normalisation import as_standardised
from conversion.graph.tensor import Repeated, in_order, rewritten
from conversion.graph.windows import Window

TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
_UNARY = {"Abs", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Neg", "Reciprocal"}
_UNARY |= {"Relu", "Relu6", "Rsqrt", "Sigmoid", "Softplus", "Sqrt", "Square", "Tanh"}
_REDUCTIONS = {"Max", "Mean", "Sum"}
_IN_ANY_LAYOUT = {*_UNARY, *BROADCASTING, *_REDUCTIONS, "ConcatV2", "StridedSlice", "Pad", "MirrorPad"}


def is_transposed(x: Tensor, order: list[int]) -> bool:
    return x.op == "Transpose" and g.stored(x)[1] == order


def with_stated_layout(image: Tensor, data_format: str = "NHWC") -> Tensor:
    """OpenCV learns a layout only from an operator that has the attribute. Adding zeros is the cheapest such.

    They are written as one number, since OpenCV adds a vector rightly only at a batch of one.
    """
    zeros = np.zeros(int(image.shape[data_format.index("C")]), np.float32).view(Repeated)
    bias = Tensor("Const", [], zeros.dtype, zeros.shape, value=zeros)
    return Tensor("BiasAdd", [image, bias], image.dtype, image.shape, data_format=data_format)


def mixed_channels(image: Tensor, matrix: np.ndarray) -> Tensor:
    """Each pixel times `matrix`."""
    axes = [Window(size) for size in image.shape[1:3]]
    return g.convolution(image, g.constant(matrix[None, None], image.dtype), axes)


def enter_channels_last(graph: Graph) -> list[Tensor]:
    """An input with its channels first says so, and is turned before anything else is done to it.

    before:  x
    after:   Transpose(Identity(Transpose(BiasAdd(x, zeros, NCHW), to NHWC)), to NCHW)
    """
    first: set[Tensor] = set()
    for tensor in reversed(in_order(graph.results)):
        if is_transposed(tensor, TO_LAST) or (tensor in first and tensor.op in _IN_ANY_LAYOUT):
            first.update(x for x in tensor.inputs if x.rank == 4)

    def entered(x: Tensor) -> Tensor:
        if x.op != "Placeholder" or x not in first or x.dtype != np.float32 or not isinstance(x.shape[1], int):
            return x
        image = g.channels_last(with_stated_layout(x, "NCHW"))
        return g.channels_first(Tensor("Identity", [image], x.dtype, image.shape))  # so that the two do not cancel

    return rewritten(graph.results, entered)


@rewrites(*_IN_ANY_LAYOUT)
def stay_channels_last(tensor: Tensor, _: Context) -> Tensor | None:
    """Builds an operator again, now that a pass has changed how its operand is stored.

    before:  Relu(Transpose(x, to NCHW))
    after:   Transpose(Relu(x), to NCHW)
    """
    if not any(is_transposed(x, TO_FIRST) for x in tensor.inputs):
        return None
    x, *others = tensor.inputs
    if tensor.op in _UNARY or tensor.op in BROADCASTING:
        rebuilt = g.elementwise(tensor.op, x, *others, **tensor.attributes)
    elif tensor.op == "ConcatV2":
        rebuilt = g.concat(tensor.inputs[:-1], int(others[-1]))
    elif not all(other.is_constant for other in others):
        return None
    elif tensor.op in _REDUCTIONS:
        rebuilt = g.reduce(tensor.op, x, others[0].value.tolist(), tensor.attributes["keep_dims"])
    elif tensor.op == "StridedSlice":
        rebuilt = g.sliced(x, dict(enumerate(cuts_of(tensor))), dict(enumerate(tensor.shape)))
    else:
        rebuilt = g.pad(x, dict(enumerate(others[0].value.tolist())), mirror=tensor.op == "MirrorPad")
    made_in_place = rebuilt.op == tensor.op and any(is_transposed(x, TO_FIRST) for x in rebuilt.inputs)
    return None if made_in_place else rebuilt


def cuts_of(tensor: Tensor) -> list[slice]:
    """Of a StridedSlice whose bounds are constant."""
    begin_mask, end_mask = (tensor.attributes.get(name, 0) for name in ("begin_mask", "end_mask"))
    bounds = zip(*(x.value.tolist() for x in tensor.inputs[1:]), strict=True)
    return [
        slice(None if begin_mask >> axis & 1 else start, None if end_mask >> axis & 1 else stop, step)
        for axis, (start, stop, step) in enumerate(bounds)
    ]


@rewrites("Transpose")
def reshape_in_one_step(tensor: Tensor, _: Context) -> Tensor | None:
    """As when a flat input becomes an image of one channel.

    before:  Transpose(Reshape(x, [N,1,H,W]), to NHWC)
    after:   Reshape(x, [N,H,W,1])
    """
    is_reshaped = tensor.inputs[0].op == "Reshape" and not moves_data(tensor)
    return reshape_stored(tensor, tensor.shape) if is_reshaped and is_transposed(tensor, TO_LAST) else None


def _keeps_pixels(a: Tensor, b: Tensor) -> bool:
    return a.rank >= 4 and b.rank >= 4 and a.shape[1:3] == b.shape[1:3]


@rewrites("Reshape")
def multiply_pixels_by_convolving(tensor: Tensor, _: Context) -> Tensor | None:
    """A dense layer on the channels of an image, as ConvNeXt has.

    before:  Reshape(MatMul(Reshape(image), W))
    after:   Convolution(image, W as a 1 x 1 kernel)
    """
    product = tensor.inputs[0]
    if product.op != "MatMul" or any(product.attributes.values()) or product.inputs[0].op != "Reshape":
        return None
    rows, weights = product.inputs
    image = rows.inputs[0]
    if not (weights.is_constant and image.rank == tensor.rank == 4 and _keeps_pixels(image, tensor)):
        return None
    return mixed_channels(image, weights.value) if (image.shape[3], tensor.shape[3]) == weights.shape else None


@rewrites("Reshape")
def shuffle_by_convolving(tensor: Tensor, _: Context) -> Tensor | None:
    """ShuffleNet's change of the order of the channels.

    before:  Reshape(Transpose(Reshape(image, [N,H,W,2,C/2])))
    after:   Convolution(image, a permutation as a 1 x 1 kernel)
    """
    groups, order = g.stored(tensor.inputs[0])
    if tensor.rank != 4 or groups.op != "Reshape" or groups.rank < 5 or order[:3] != [0, 1, 2]:
        return None
    image, sizes = groups.inputs[0], groups.static_shape[3:]
    if image.rank != 4 or None in sizes or not (_keeps_pixels(image, groups) and _keeps_pixels(image, tensor)):
        return None
    channels = int(g.product(groups.shape[3:]))
    if not image.shape[3] == tensor.shape[3] == channels:
        return None
    sources = np.arange(channels).reshape(groups.shape[3:]).transpose([axis - 3 for axis in order[3:]])
    return mixed_channels(image, np.eye(channels)[:, sources.ravel()])


@rewrites("Reshape")
def normalise_groups_in_place(tensor: Tensor, _: Context) -> Tensor | None:
    """Group norm. A group's mean is that of its channels' means.

    before:  Reshape(standardised(Reshape(x, [N, groups, rest])))
    after:   (x - M(x)) * Rsqrt(M(Square(x - M(x))) + epsilon), where M(x) is Convolution(Mean(x, [1, 2]))
    """
    found = as_standardised(tensor.inputs[0])
    if found is None or found[0].op != "Reshape":
        return None
    grouped, axes, epsilon = found
    x = grouped.inputs[0]
    if x.rank != 4 or x.static_shape != tensor.static_shape or grouped.rank < 3:
        return None
    if has_channels_first := axes == list(range(2, grouped.rank)):
        image, groups = g.channels_last(x), grouped.shape[1]
    elif axes == [1] and grouped.shape[2:] == x.shape[3:]:  # with one channel in each, they were left last
        image, groups = x, x.shape[3]
    else:
        return None
    channels = image.shape[3]
    if not (isinstance(channels, int) and isinstance(groups, int)) or channels % groups:
        return None
    width = channels // groups
    averaging = np.kron(np.eye(groups), np.full((width, width), 1 / width))

    def mean(y: Tensor) -> Tensor:
        return mixed_channels(g.reduce("Mean", y, [1, 2], keep=True), averaging)

    centred = image - mean(image)
    result = centred * g.elementwise("Rsqrt", mean(g.elementwise("Square", centred)) + epsilon)
    return g.channels_first(result) if has_channels_first else result
