"""Nodes that belong to the layer before them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from conversion.deployed.rules.operators.windows import Image, Window, compact
from conversion.deployed.rules.program.affine import scaled, shifted
from conversion.deployed.rules.program.layout import along, arranged
from conversion.deployed.rules.program.nodes import Layer, call
from conversion.deployed.rules.program.reshaping import resolved
from conversion.deployed.rules.program.values import Constant, Operation, Tensor, Value, dims
from conversion.deployed.rules.registry import recognises


@recognises("BiasAdd")
def bias(operation: Operation) -> Value | None:
    x, values = operation.operands
    return shifted(x, along(values, 1 if operation.attributes.get("data_format") == "NCHW" else -1, x.rank))


@recognises("Add", "AddV2", "Mul")
def bias_or_scale(operation: Operation) -> Value | None:
    x, values = sorted(operation.operands, key=lambda operand: isinstance(operand, Constant))
    if not isinstance(values, Constant) or not (values.learnt or values.array.size > 1):
        return None
    return (scaled if operation.op == "Mul" else shifted)(x, values)


@recognises("Reshape")
def layer_on_last_axis(operation: Operation) -> Value | None:
    """Reshape, a dense layer or layer norm on the rows, and Reshape back. PyTorch's layers take any leading axes."""
    rows = operation.operands[0]
    if not (isinstance(rows, Tensor) and rows.node.kind in ("nn.Linear", "nn.LayerNorm")):
        return None
    flat = rows.operands[0] if rows.op in ("BiasAdd", "Add", "AddV2") else rows
    if not (flat.op == "MatMul" or flat.op.startswith("FusedBatchNorm")) or flat.operands[0].op != "Reshape":
        return None
    x, shape = flat.operands[0].operands[0], resolved(rows, dims(operation.operands[1]))
    layer = rows.node.target
    assert isinstance(layer, Layer)
    is_transposed = flat.origin is not None and flat.origin.attributes.get("transpose_a")
    if is_transposed or not isinstance(x, Tensor) or x.shape[-1:] != layer.arguments[:1] or x.rank < 3:
        return None
    if shape != [*x.shape[:-1], layer.arguments[-1]]:
        return None
    order = (*(axis for axis in x.order if axis != x.rank - 1), x.rank - 1)
    return Tensor(replace(rows.node, arguments=(arranged(x, order),)), order, shape, x.dtype)


@recognises("BatchToSpaceND")
def dilation(operation: Operation) -> Value | None:
    """SpaceToBatchND, an unpadded convolution and BatchToSpaceND are one dilated convolution."""
    y, blocks, crops = operation.operands
    if not (isinstance(y, Tensor) and isinstance(layer := y.node.target, Layer) and layer.kind.startswith("nn.Conv")):
        return None
    spread: Value = y
    convolutions = 0
    while spread.op in ("BiasAdd", "Squeeze", "ExpandDims", "Conv2D", "Conv3D", "DepthwiseConv2dNative"):
        convolutions += "Conv" in spread.op
        spread = spread.operands[0]
    if spread.op != "SpaceToBatchND" or convolutions != 1 or set(layer.options) - {"groups", "bias"}:
        return None
    x, rates = spread.operands[0], list(map(int, dims(blocks)))
    widths = [padded - cropped for padded, cropped in zip(dims(spread.operands[2]), dims(crops), strict=False)]
    kernel, axes = layer.weights["weight"].shape[2:], y.order[2:]
    is_plain = isinstance(x, Tensor) and y.node.source.kind != "F.pad" and dims(spread.operands[1]) == rates
    if not is_plain or x.rank != y.rank or not all(isinstance(width, int) and width >= 0 for width in widths):
        return None
    if any(rate > 1 and axis not in axes for axis, rate in enumerate(rates, 1)) or axes[-1] > len(rates):
        return None
    pairs = np.reshape(list(map(int, widths)), [-1, 2]).tolist()
    windows = [
        Window(a, x.shape[a], k, 1, rates[a - 1], tuple(pairs[a - 1])) for a, k in zip(axes, kernel, strict=True)
    ]
    assert isinstance(x, Tensor)
    image = Image(x, y.order[1], windows)
    padding = compact([window.widths[0] for window in windows]) if image.is_symmetric else 0
    options = {**({"padding": padding} if padding else {}), "dilation": image.each("dilation"), **layer.options}
    node = call(replace(layer, options=options), image.node if image.is_symmetric else image.padded(image.node))
    node.old_name = y.node.old_name
    return image.result(node, y.shape[y.order[1]])
