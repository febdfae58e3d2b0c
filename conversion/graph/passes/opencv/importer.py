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
_EPSILON = 0.5  # any will do that adds up to exactly 1 with the variance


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
    return [
        g.op("Mul", x, np.float32(1), shape=x.shape) if x.op in _DROPPED and _is_image(x) else x for x in graph.results
    ]


def state_layout_after_reshape(graph: Graph) -> list[Tensor]:
    """The importer reshapes to an image rightly, but then takes the axes of what follows for those of NCHW.

    before:  Reshape(x, to an image)
    after:   BiasAdd(Reshape(x, to an image), zeros, NHWC)
    """
    return rewritten(graph.results, lambda x: with_stated_layout(x) if x.op == "Reshape" and _is_image(x) else x)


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
    image = x if x.rank == 4 else g.reshape(x, [x.shape[0], 1, 1, x.shape[1]])
    options = {"epsilon": _EPSILON, "is_training": False, "data_format": "NHWC"}
    result = g.op("FusedBatchNorm", image, ones, offset, zeros, ones - _EPSILON, shape=image.shape, **options)
    return g.reshape(result, x.shape)


@rewrites("StridedSlice")
def slice_by_sizes(tensor: Tensor, _: Context) -> Tensor | None:
    """The importer takes only 32-bit bounds, and its releases differ on what a negative end means.

    before:  StridedSlice(x, begin, end)
    after:   Slice(x, begin, size)
    """
    x, *bounds = tensor.inputs
    if x.rank != tensor.rank or not all(bound.is_constant for bound in bounds):
        return None
    starts, sizes = [], []
    for cut, old in zip(cuts_of(tensor), x.shape, strict=True):
        if cut == slice(None, None, 1):
            start, size = 0, -1
        elif isinstance(old, int) and cut.step == 1:
            start, size = range(old)[cut].start, len(range(old)[cut])
        else:
            return None
        starts.append(start)
        sizes.append(size)
    return g.op("Slice", x, g.vector(starts, np.int32), g.vector(sizes, np.int32), shape=tensor.shape)
