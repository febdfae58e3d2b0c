"""Batch norm and its relatives. The layers are made without scale and shift; `affine.py` then fills those in."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from conversion.deployed.rules.operators.arithmetic import binary
from conversion.deployed.rules.operators.reductions import reduce
from conversion.deployed.rules.operators.windows import image_axes
from conversion.deployed.rules.program.affine import scaled, shifted
from conversion.deployed.rules.program.layout import along, arranged, as_tensor, channels_first, including, mapped
from conversion.deployed.rules.program.nodes import Layer, call
from conversion.deployed.rules.program.sizes import in_old_graph
from conversion.deployed.rules.program.values import Constant, Order, Tensor, Value, scalar
from conversion.deployed.rules.registry import imports


@imports("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    x: Tensor,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> Value:
    channels, _ = image_axes(x.rank, data_format)
    if is_training:
        result = by_own_statistics(x, [axis for axis in range(x.rank) if axis != channels], epsilon)
    elif isinstance(mean, Constant) and isinstance(variance, Constant):
        result = by_stored_statistics(x, channels, mean, variance, epsilon)
    else:
        result = _spelt_out(x, along(mean, channels, x.rank), along(variance, channels, x.rank), epsilon)
    return with_affine(result, along(scale, channels, x.rank), along(offset, channels, x.rank))


@imports("BatchNormWithGlobalNormalization")
def first_batch_norm(
    x: Tensor,
    mean: Constant,
    variance: Constant,
    offset: Value,
    scale: Value,
    /,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    result = by_stored_statistics(x, x.rank - 1, mean, variance, variance_epsilon)
    return with_affine(result, scale if scale_after_normalization else None, offset)


@imports("LRN")
def local_response_norm(
    x: Tensor, /, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    order, size = (0, 3, 1, 2), 2 * depth_radius + 1
    node = call(
        "F.local_response_norm", arranged(x, order), size, alpha=float(f"{alpha * size:.9g}"), beta=beta, k=bias
    )
    return Tensor(node, order, x.shape, x.dtype)


def with_affine(x: Tensor, scale: Value | None, offset: Value | None) -> Value:
    result: Value = x
    if scale is not None and scalar(scale) != 1:
        result = scaled(x, scale) or binary(x, scale, op="Mul")
    if offset is not None and scalar(offset) != 0:
        result = shifted(result, offset) or binary(result, offset, op="Add")
    return result


def by_stored_statistics(x: Tensor, channels: int, mean: Constant, variance: Constant, epsilon: float) -> Tensor:
    order = channels_first(x, channels)
    weights = {
        "running_mean": mean.array.ravel(),
        "running_var": variance.array.ravel(),
        "num_batches_tracked": np.zeros([], np.int64),
    }
    options = {"eps": epsilon, "affine": False}
    layer = Layer(f"nn.BatchNorm{max(len(order) - 2, 1)}d", (mean.array.size,), options, weights, mean.sources)
    return _applied(layer, x, order)


def by_own_statistics(x: Tensor, axes: Collection[int], epsilon: float) -> Tensor:
    """Which layer this is follows from the axes that the statistics are taken over."""
    over = [axis for axis in sorted(axes) if in_old_graph(x.shape[axis]) != 1]
    kept = [axis for axis in range(1, x.rank) if axis not in axes and x.shape[axis] != 1]
    if len(kept) == 1 and 0 not in over and (grouped := _in_groups(x, kept[0], epsilon)):
        return grouped
    channels = kept[0] if len(kept) == 1 else x.rank - 1
    count, order = x.shape[channels], including(channels_first(x, channels), over)
    is_image = 3 <= len(order) <= 5 and isinstance(count, int) and len(kept) <= 1 and bool(over)
    if (
        over
        and 0 not in over
        and len(over) == 1
        and over[0] > max(kept, default=0)
        and isinstance(x.shape[over[0]], int)
    ):
        order = (*(axis for axis in sorted(x.order) if axis != over[0]), over[0])
        return _applied(
            Layer("nn.LayerNorm", (x.shape[over[0]],), {"eps": epsilon, "elementwise_affine": False}), x, order
        )
    if is_image and 0 not in over and channels in over:
        return _applied(Layer("nn.GroupNorm", (1, count), {"eps": epsilon, "affine": False}), x, order)
    if is_image and 0 not in over:
        return _applied(
            Layer(f"nn.InstanceNorm{len(order) - 2}d", (count,), {"eps": epsilon, "affine": False}), x, order
        )
    if is_image and channels not in over:
        options = {"eps": epsilon, "affine": False, "track_running_stats": False}
        return _applied(Layer(f"nn.BatchNorm{len(order) - 2}d", (count,), options), x, order)
    mean = reduce(x, list(axes), op="Mean", keep_dims=True)
    squares = mapped("torch.square", as_tensor(binary(x, mean, op="Sub")))
    return _spelt_out(x, mean, reduce(squares, list(axes), op="Mean", keep_dims=True), epsilon)


def _in_groups(x: Tensor, axis: int, epsilon: float) -> Tensor | None:
    """Where `axis` and the next are the channels of an image, split in two."""
    image = x.operands[0] if x.op == "Reshape" and axis + 1 < x.rank else None
    groups, members = (*x.shape[axis : axis + 2], 1)[:2]
    if not isinstance(image, Tensor) or image.shape != (*x.shape[:axis], groups * members, *x.shape[axis + 2 :]):
        return None
    if not isinstance(groups * members, int):
        return None
    whole = channels_first(image, axis)
    normal = _applied(
        Layer("nn.GroupNorm", (groups, groups * members), {"eps": epsilon, "affine": False}), image, whole
    )
    order = (0, axis, axis + 1, *(each + (each > axis) for each in whole[2:]))
    return Tensor(call("Tensor.unflatten", normal.node, 1, (groups, members)), order, x.shape, x.dtype)


def _applied(layer: Layer, x: Tensor, order: Order) -> Tensor:
    return Tensor(call(replace(layer, vacant=("weight", "bias")), arranged(x, order)), order, x.shape, x.dtype)


def _spelt_out(x: Tensor, mean: Value, variance: Value, epsilon: float) -> Tensor:
    spread = as_tensor(binary(variance, Constant(np.array(epsilon, x.dtype)), op="Add"))
    return as_tensor(binary(binary(x, mean, op="Sub"), mapped("torch.rsqrt", spread), op="Mul"))
