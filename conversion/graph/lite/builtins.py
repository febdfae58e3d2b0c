"""Lite's built-in operator for each of TensorFlow's that it has. Their names are in capitals.

These are rewrites, so an operand may be built as in a rule: its own turn comes afterwards.
"""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.emit import convert
from conversion.graph.lite.model import Option
from conversion.graph.passes.driver import Context, rewrites

ACTIVATION = "fusedActivationFunction"
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FULLY_CONNECTED", "TRANSPOSE_CONV")  # their bias comes last
_TAKE_ACTIVATION = (*LAYERS, "ADD", "SUB", "MUL")

# These take the same operands as in TensorFlow.
_IN_CAPITALS = "Abs Atan2 Bitcast Cast Ceil Cos Cumsum Elu Equal Exp Fill Floor Gelu Greater Less Log Maximum Mean"
_IN_CAPITALS += " Minimum Mul Neg Pack Pad PadV2 Pow Range Relu Relu6 Reshape Rsqrt Shape Sign Sin Softmax Sqrt Square"
_IN_CAPITALS += " Sub Sum Tanh Tile Transpose Where"
SAME_OPERANDS = {name: name.upper() for name in _IN_CAPITALS.split()} | {
    "AddV2": "ADD",
    "All": "REDUCE_ALL",
    "Any": "REDUCE_ANY",
    "ArgMax": "ARG_MAX",
    "ArgMin": "ARG_MIN",
    "AvgPool": "AVERAGE_POOL_2D",
    "BatchMatMulV2": "BATCH_MATMUL",
    "BiasAdd": "ADD",
    "BitwiseXor": "BITWISE_XOR",
    "DepthToSpace": "DEPTH_TO_SPACE",
    "FloorDiv": "FLOOR_DIV",
    "FloorMod": "FLOOR_MOD",
    "GreaterEqual": "GREATER_EQUAL",
    "HardSwish": "HARD_SWISH",
    "LeakyRelu": "LEAKY_RELU",
    "LessEqual": "LESS_EQUAL",
    "LogicalAnd": "LOGICAL_AND",
    "LogicalNot": "LOGICAL_NOT",
    "LogicalOr": "LOGICAL_OR",
    "LRN": "LOCAL_RESPONSE_NORMALIZATION",
    "Max": "REDUCE_MAX",
    "MaxPool": "MAX_POOL_2D",
    "Min": "REDUCE_MIN",
    "MirrorPad": "MIRROR_PAD",
    "NonMaxSuppressionV4": "NON_MAX_SUPPRESSION_V4",
    "NotEqual": "NOT_EQUAL",
    "Prod": "REDUCE_PROD",
    "RealDiv": "DIV",
    "ResizeBilinear": "RESIZE_BILINEAR",
    "ResizeNearestNeighbor": "RESIZE_NEAREST_NEIGHBOR",
    "ReverseSequence": "REVERSE_SEQUENCE",
    "RightShift": "RIGHT_SHIFT",
    "Rint": "ROUND",
    "SelectV2": "SELECT_V2",
    "Sigmoid": "LOGISTIC",
    "TopKV2": "TOPK_V2",
    "TruncateDiv": "DIV",
    "UnsortedSegmentMax": "UNSORTED_SEGMENT_MAX",
    "UnsortedSegmentMin": "UNSORTED_SEGMENT_MIN",
    "UnsortedSegmentProd": "UNSORTED_SEGMENT_PROD",
    "UnsortedSegmentSum": "UNSORTED_SEGMENT_SUM",
    "DynamicUpdateSlice": "DYNAMIC_UPDATE_SLICE",
}
_RENAMED_ATTRIBUTES = {
    "adj_x": "adjX",
    "adj_y": "adjY",
    "align_corners": "alignCorners",
    "batch_dim": "batchDim",
    "block_size": "blockSize",
    "depth_radius": "radius",
    "half_pixel_centers": "halfPixelCenters",
    "keep_dims": "keepDims",
    "seq_dim": "seqDim",
}


def _builtin(name: str, like: Tensor, *operands: Tensor, **options: Option) -> Tensor:
    return Tensor(name, operands, like.dtype, like.shape, **options)


def _int32(x: Tensor) -> Tensor:
    return convert(x, np.int32)


@rewrites(*SAME_OPERANDS)
def same_operands(tensor: Tensor, _: Context) -> Tensor:
    operands = tensor.inputs
    if tensor.op in ("Cumsum", "Reshape", "Tile") or tensor.op.startswith("UnsortedSegment"):
        operands = [operands[0], *map(_int32, operands[1:])]
    return _builtin(SAME_OPERANDS[tensor.op], tensor, *operands, **_options(tensor))


def _options(tensor: Tensor) -> dict[str, Option]:
    attributes = tensor.attributes
    match tensor.op:
        case "AvgPool" | "MaxPool":
            _, height, width, _ = attributes["ksize"]
            return {"filterHeight": height, "filterWidth": width, **_geometry(tensor)}
        case "Gelu":
            return {"approximate": attributes["approximate"] == "tanh"}
        case "LeakyRelu":
            return {"alpha": attributes.get("alpha", 0.2)}
        case "MirrorPad":
            return {"mode": getattr(schema.MirrorPadMode, attributes["mode"])}
        case "NonMaxSuppressionV4":  # Lite always pads its result
            return {}
        case "Pack":
            return {"valuesCount": len(tensor.inputs), "axis": attributes.get("axis", 0)}
        case "Softmax":
            return {"beta": 1.0}
        case "AddV2" | "BiasAdd" | "Sub" | "Mul" | "RealDiv" | "TruncateDiv":
            return {ACTIVATION: schema.ActivationFunctionType.NONE}
    return {_RENAMED_ATTRIBUTES.get(name, name): value for name, value in attributes.items()}


def _geometry(tensor: Tensor) -> dict[str, Option]:
    attributes = tensor.attributes
    axes = "DHW"[2 - tensor.rank :]
    options: dict[str, Option] = {"padding": getattr(schema.Padding, attributes["padding"])}
    options |= {f"stride{axis}": step for axis, step in zip(axes, attributes["strides"][1:], strict=False)}
    if "dilations" in attributes:
        dilations = zip(axes, attributes["dilations"][1:], strict=False)
        options |= {f"dilation{axis}Factor": step for axis, step in dilations}
    return options


def _no_bias(layer: Tensor) -> Tensor:
    return g.full(layer.shape[-1:], 0, layer.dtype)


@rewrites("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolution(tensor: Tensor, _: Context) -> Tensor:
    image, kernel = tensor.inputs
    options = _geometry(tensor)
    if tensor.op == "Conv3D":
        return _builtin("CONV_3D", tensor, image, kernel, _no_bias(tensor), **options)
    if tensor.op == "Conv2D":
        return _builtin("CONV_2D", tensor, image, g.move_axis(kernel, -1, 0), _no_bias(tensor), **options)
    options["depthMultiplier"] = int(kernel.shape[-1])
    kernel = g.reshape(kernel, [1, *kernel.shape[:2], tensor.shape[-1]])
    return _builtin("DEPTHWISE_CONV_2D", tensor, image, kernel, _no_bias(tensor), **options)


@rewrites("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed_convolution(tensor: Tensor, _: Context) -> Tensor:
    shape, kernel, image = tensor.inputs
    if tensor.op == "Conv3DBackpropInputV2":
        return _builtin("CONV_3D_TRANSPOSE", tensor, shape, kernel, image, **_geometry(tensor))
    operands = shape, g.move_axis(kernel, 2, 0), image, _no_bias(tensor)
    return _builtin("TRANSPOSE_CONV", tensor, *operands, **_geometry(tensor))


@rewrites("MatMul")
def matrix_product(tensor: Tensor, _: Context) -> Tensor:
    a, b = tensor.inputs
    turns_a, turns_b = (bool(tensor.attributes.get(name)) for name in ("transpose_a", "transpose_b"))
    if not b.is_constant or tensor.dtype != np.float32:
        return _builtin("BATCH_MATMUL", tensor, a, b, adjX=turns_a, adjY=turns_b)
    rows, weights = g.transpose(a, [1, 0]) if turns_a else a, b if turns_b else g.transpose(b, [1, 0])
    return _builtin("FULLY_CONNECTED", tensor, rows, weights, _no_bias(tensor), keepNumDims=False)


@rewrites("ConcatV2")
def concatenation(tensor: Tensor, _: Context) -> Tensor:
    *parts, axis = tensor.inputs
    return _builtin("CONCATENATION", tensor, *parts, axis=int(axis))


@rewrites("GatherV2")
def gather(tensor: Tensor, _: Context) -> Tensor:
    x, indices, axis = tensor.inputs
    return _builtin("GATHER", tensor, x, _int32(indices) if indices.is_constant else indices, axis=int(axis))


@rewrites("StridedSlice")
def strided_slice(tensor: Tensor, _: Context) -> Tensor:
    x, starts, stops, steps = tensor.inputs
    if stops.is_constant and steps.is_constant:
        # XNNPACK reads a stop of 0 as the end. It leaves steps of 2 to Lite's own kernel, and the result is as empty.
        is_given = [not tensor.attributes.get("end_mask", 0) >> axis & 1 for axis in range(x.rank)]
        steps = g.constant(np.where((stops.value == 0) & (steps.value == 1) & is_given, 2, steps.value))
    bounds = starts, stops, steps
    masks = {"beginMask": "begin_mask", "endMask": "end_mask", "shrinkAxisMask": "shrink_axis_mask"}
    options = {ours: tensor.attributes.get(theirs, 0) for ours, theirs in masks.items()}
    return _builtin("STRIDED_SLICE", tensor, x, *map(_int32, bounds), **options)


@rewrites("BiasAdd", "AddV2")
def fuse_bias(tensor: Tensor, context: Context) -> Tensor | None:
    layer, bias = tensor.inputs
    if layer.op not in LAYERS or layer.attributes.get(ACTIVATION) or not context.owns(layer):
        return None
    *operands, own_bias = layer.inputs
    if not (bias.is_constant and own_bias.is_constant and bias.shape == own_bias.shape):
        return None
    return layer.with_inputs(*operands, g.constant(own_bias.value + bias.value))


@rewrites("Relu", "Relu6")
def fuse_activation(tensor: Tensor, context: Context) -> Tensor | None:
    [x] = tensor.inputs
    if x.op not in _TAKE_ACTIVATION or x.attributes.get(ACTIVATION) or not context.owns(x):
        return None
    fused = x.with_inputs(*x.inputs)
    fused.attributes[ACTIVATION] = getattr(schema.ActivationFunctionType, tensor.op.upper())
    return fused


TO_BUILTINS = (
    fuse_bias,
    fuse_activation,
    same_operands,
    convolution,
    transposed_convolution,
    matrix_product,
    concatenation,
    gather,
    strided_slice,
)
