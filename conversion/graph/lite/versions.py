"""The version that a node asks of its kernel. It makes an old runtime refuse an option that it would ignore.

The numbers are those of Lite's tools/versioning/op_version.cc. A kernel refuses types that it lacks in any case.
"""

from __future__ import annotations

import numpy as np

from conversion.graph.lite.model import Node

# For int8 operands; the rest that take them do so from version 1.
_INT8 = dict.fromkeys(["ADD", "SUB", "MUL", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM"], 2)
_INT8 |= dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "SOFTMAX", "LOGISTIC", "TANH", "RELU", "RELU6", "GELU"], 2)
_INT8 |= dict.fromkeys(["CONCATENATION", "PAD", "PADV2", "SLICE", "STRIDED_SLICE", "TRANSPOSE", "GATHER", "PACK"], 2)
_INT8 |= dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "BATCH_MATMUL", "DEQUANTIZE", "LEAKY_RELU"], 2)
_INT8 |= dict.fromkeys(["ARG_MAX", "ARG_MIN", "DEPTH_TO_SPACE", "SPLIT", "UNPACK"], 2)
_INT8 |= {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "TRANSPOSE_CONV": 3}
_INT8_WEIGHTS_ALONE = {"CONV_2D": 5, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 12}


def version_of(node: Node) -> int:
    x = node.inputs[2 if node.operator == "TRANSPOSE_CONV" else 0] if node.inputs else None
    by_type = _INT8.get(node.operator, 1) if x and x.dtype == np.int8 else 1
    if x and x.dtype == np.float32 and node.operator in _INT8_WEIGHTS_ALONE and node.inputs[1].dtype == np.int8:
        by_type = _INT8_WEIGHTS_ALONE[node.operator]
    return max(node.version, by_type, _by_options(node))


def _by_options(node: Node) -> int:
    options = node.options
    match node.operator:
        case "CONV_2D" if (node.inputs[0].shape or [0])[-1] != (node.inputs[1].shape or [0])[-1]:
            return 6  # groups
        case "DEPTHWISE_CONV_2D" if (options["dilationHFactor"], options["dilationWFactor"]) != (1, 1):
            return 2
        case "FULLY_CONNECTED" if options.get("keepNumDims"):
            return 5
        case "TRANSPOSE_CONV" if len(node.inputs) > 3:
            return 4 if options.get("fusedActivationFunction") else 3
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" if options.get("halfPixelCenters"):
            return 3
        case "GATHER" if options.get("batchDims"):
            return 5
        case "DEQUANTIZE" if node.inputs[0].dtype == np.float16:
            return 3
        case "DEQUANTIZE" if (quantisation := node.inputs[0].quantisation) and len(quantisation.scales) > 1:
            return 5
    return 1
