"""Details that mean nothing to TensorFlow, and that OpenCV's importer depends on."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.driver import Context, Graph, rewrites
from conversion.graph.passes.opencv.images import cuts_of, with_stated_layout
from conversion.graph.tensor import rewritten

_TAKE_BIAS = ("Conv2D", "DepthwiseConv2dNative", "MatMul")
_DROPPED = ("BiasAdd", "BatchToSpaceND", "Identity")


@rewrites("Conv2D")
def state_data_format(tensor: Tensor, _: Context) -> Tensor | None:
    """NHWC is the default, but OpenCV works out layouts from the attribute.

    before:  Conv2D(x)
    after:   Conv2D(x, data_format NHWC)
    """
    if "data_format" in tensor.attributes:
        return None
    return Tensor(tensor.op, tensor.inputs, tensor.dtype, tensor.shape, **tensor.attributes, data_format="NHWC")


def shield_last_bias(graph: Graph) -> list[Tensor]:
    """OpenCV merges a last bias into its dense layer, and loses the output's name.

    before:  BiasAdd(MatMul(x))
    after:   Reshape(BiasAdd(MatMul(x))), to the same shape
    """
    return [_reshaped(x) if x.op == "BiasAdd" and x.rank == 2 else x for x in graph.results]


def _reshaped(x: Tensor) -> Tensor:
    return g.op("Reshape", x, g.vector([-1, x.shape[1]], np.int32), shape=x.shape)


def keep_output_names(graph: Graph) -> list[Tensor]:
    """The importer drops these operators, or merges them into a convolution, and their names go with them.

    before:  BiasAdd(Conv2D(x))
    after:   BiasAdd(Conv2D(x)) * 1
    """
    return [_times_one(x) if x.op in _DROPPED and _is_image(x) else x for x in graph.results]


def state_layout_after_reshape(graph: Graph) -> list[Tensor]:
    """The importer reshapes to an image rightly, but then takes the axes of what follows for those of NCHW.

    before:  Reshape(x, to an image)
    after:   BiasAdd(Reshape(x, to an image), zeros, NHWC)
    """
    return rewritten(graph.results, lambda x: with_stated_layout(x) if x.op == "Reshape" and _is_image(x) else x)


@rewrites("Conv2D", "DepthwiseConv2dNative")
def keep_padding_apart(tensor: Tensor, _: Context) -> Tensor | None:
    """The importer merges the two, and forgets the Pad's channels and other users, and the layer's own padding.

    before:  Conv2D(Pad(x))
    after:   Conv2D(Pad(x) * 1)
    """
    image, kernel = tensor.inputs
    return tensor.with_inputs(_times_one(image), kernel) if image.op == "Pad" else None


@rewrites("AddV2")
def keep_sum_apart(tensor: Tensor, _: Context) -> Tensor | None:
    """The importer takes any sum that follows a dense layer or a scaling for its bias.

    before:  MatMul(x) + y
    after:   MatMul(x) * 1 + y
    """
    if not any(map(_expects_bias, tensor.inputs)):
        return None
    return tensor.with_inputs(*(_times_one(x) if _expects_bias(x) else x for x in tensor.inputs))


def _expects_bias(x: Tensor) -> bool:
    return x.op == "MatMul" or (x.op == "Mul" and any(each.is_constant and each.value.size > 1 for each in x.inputs))


def _times_one(x: Tensor) -> Tensor:
    return g.op("Mul", x, g.constant(1, x.dtype), shape=x.shape)


def _is_image(x: Tensor) -> bool:
    return x.rank == 4 and x.dtype == np.float32 and isinstance(x.shape[3], int)


@rewrites("AddV2", "Sub", "BiasAdd")
def shift_by_batch_norm(tensor: Tensor, context: Context) -> Tensor | None:
    """OpenCV adds a vector rightly only at a batch of one, unless it can merge it into the layer before.

    before:  x + a value for each channel
    after:   FusedBatchNorm(x, with those as its offset)
    """
    x, shift = sorted(tensor.inputs, key=lambda operand: operand.is_constant)
    if not shift.is_constant or shift.value.size == 1 or shift.value.size != shift.shape[-1] or x.rank not in (2, 4):
        return None
    is_merged = tensor.op == "BiasAdd" and x.op in _TAKE_BIAS and context.owns(x)
    if is_merged or "data_format" in tensor.attributes or x.dtype != np.float32 or x.shape != tensor.shape:
        return None
    offset = shift.value.ravel() * (-1 if tensor.op == "Sub" else 1)
    ones, zeros = np.ones_like(offset), np.zeros_like(offset)
    statistics = map(g.constant, [ones, offset, zeros, ones])  # scale, offset, mean and variance
    image = x if x.rank == 4 else g.reshape(x, [x.shape[0], 1, 1, x.shape[1]])
    options = {"epsilon": 0.0, "is_training": False, "data_format": "NHWC"}
    result = Tensor("FusedBatchNorm", [image, *statistics], image.dtype, image.shape, **options)
    # The Identity takes the name. TensorFlow splits a batch norm into nodes whose names could clash with ours.
    return g.reshape(g.op("Identity", result, shape=image.shape), x.shape)


@rewrites("StridedSlice")
def slice_by_sizes(tensor: Tensor, _: Context) -> Tensor | None:
    """The importer takes only 32-bit bounds, and its releases differ on what a negative end means.

    before:  StridedSlice(x, begin, end)
    after:   Slice(x, begin, size), and for steps a MaxPool of single pixels
    """
    x, *bounds = tensor.inputs
    if x.rank != tensor.rank or not all(bound.is_constant for bound in bounds):
        return None
    cuts, starts, sizes, shape = cuts_of(tensor), [0] * x.rank, [-1] * x.rank, list(x.shape)
    for axis, (cut, old) in enumerate(zip(cuts, x.shape, strict=True)):
        can_step = cut.step == 1 or (cut.step > 1 and x.rank == 4 and axis in (1, 2))
        if isinstance(old, int) and can_step:
            kept = range(old)[cut]
            starts[axis] = kept.start
            sizes[axis] = shape[axis] = len(range(kept.start, kept.stop))
        elif cut != slice(None, None, 1):
            return None
    result = g.op("Slice", x, g.vector(starts, np.int32), g.vector(sizes, np.int32), shape=shape)
    steps = [cut.step for cut in cuts]
    if max(steps) == 1:
        return result
    return g.op("MaxPool", result, shape=tensor.shape, ksize=[1] * 4, strides=steps, padding="VALID")
