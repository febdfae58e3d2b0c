"""Let a graph take an empty batch, which some of TensorFlow's kernels cannot.

With oneDNN, a convolution of an empty batch gives the shape of its input, and the next layer fails. MirrorPad fails in
every version. So an empty batch gets one sample of zeros, and the outputs lose it again. Neither step copies a batch
that has samples.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion.graph.emit import op
from conversion.graph.passes.driver import Graph
from conversion.graph.passes.shared_weights import with_bodies
from conversion.graph.sizes import factors
from conversion.graph.tensor import Tensor, constant, in_order

SCOPE = "empty_batch"  # of the nodes that this adds, but for the outputs
_FAILING = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MirrorPad"}
_TYPES = {"float16", "float32", "float64", "uint8", "int32", "int64", "bool"}  # that both steps have kernels for
_MAX_RANK = 6


class FillEmptyBatch:
    """A pass that runs last. It is made before the others run, while equal sizes are still one tensor.

    before:  Conv2D(x)
    after:   StridedSlice(Conv2D(PadV2(x)))
    """

    __name__ = "fill_empty_batch"

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        batch = next((x.shape[0] for x in inputs if x.rank), 0)
        self._inputs = [x for x in inputs if x.rank and x.shape[0] is batch] if isinstance(batch, Tensor) else []
        self._axes = [[axis for axis, size in enumerate(y.shape) if batch in factors([size]).free] for y in outputs]

    def __call__(self, graph: Graph) -> list[Tensor]:
        """An output with no batch axis, such as a sum over the batch, would show the added sample."""
        if not (self._inputs and all(self._axes) and all(map(_has_kernels, [*self._inputs, *graph.results]))):
            return graph.results
        if not any(tensor.op in _FAILING for tensor in with_bodies(graph.results, since=0)):
            return graph.results
        users, first = in_order(graph.results), self._inputs[0]
        shape = op("Shape", first, shape=[first.rank], dtype=np.int32)
        batch = op("StridedSlice", shape, *np.array([[0], [1], [1]], np.int32), shape=[1])
        filled = {x: _filled(x, batch) for x in self._inputs}
        for user in users:
            user.inputs = [filled.get(x, x) for x in user.inputs]
        return [_emptied(y, axes, batch) for y, axes in zip(graph.results, self._axes, strict=True)]


def _has_kernels(x: Tensor) -> bool:
    return x.dtype.name in _TYPES and x.rank <= _MAX_RANK


def _filled(x: Tensor, batch: Tensor) -> Tensor:
    """PadV2, since oneDNN merges a Pad with its convolution and drops the padding of the batch."""
    one_sample = np.zeros([x.rank, 2], np.int32)
    one_sample[0, 1] = 1
    lacking = op("Maximum", op("Sub", one_sample, batch, shape=[x.rank, 2]), np.int32(0), shape=[x.rank, 2])
    filled = _with_shape(Tensor("PadV2", [x, lacking, constant(0, x.dtype)], x.dtype, x.shape))
    filled.name = f"{SCOPE}/{x.name}"
    return filled


def _emptied(y: Tensor, axes: Sequence[int], batch: Tensor) -> Tensor:
    has_samples = op("Minimum", batch, np.int32(1), shape=[1])
    ends = op("Mul", has_samples, np.full(y.rank, np.iinfo(np.int32).max, np.int32), shape=[y.rank])
    whole = sum(1 << axis for axis in range(y.rank) if axis not in axes)
    starts, steps = constant([0] * y.rank, np.int32), constant([1] * y.rank, np.int32)
    emptied = Tensor("StridedSlice", [y, starts, ends, steps], y.dtype, y.shape, end_mask=whole)
    emptied.name, ends.name, has_samples.name = (f"{SCOPE}/{name}" for name in ("emptied", "ends", "has_samples"))
    y.name = y.name or "network"  # or it would be named after the nodes above
    return _with_shape(emptied)


def _with_shape(x: Tensor) -> Tensor:
    """TensorFlow cannot work it out through these steps. Clients read it, and some layers are fused only with it."""
    known = Tensor("EnsureShape", [x], x.dtype, x.shape)
    known.attributes["shape"] = x.static_shape
    return known
