"""Record the operator table of Lite's target: try each operator that we translate, in each type, in the real LiteRT.

    python -m tools.lite_operator_table

Lite lists no types for its kernels, so a type counts if a model of that one operator runs. XNNPACK is left out, since
a client may do without it. The rows are TensorFlow's, with these types.
"""

import json
from importlib import metadata
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.lite.builtins import TO_BUILTINS
from conversion.graph.lite.flatbuffer import to_bytes
from conversion.graph.lite.translation import translate
from conversion.graph.operators import TENSORFLOW

TABLES = Path(__file__).parents[1] / "conversion/graph/operator_tables"
TYPES = "bool float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
MOVING_TYPES = [*TYPES, "float16"]
# The other kernels take these types for quantised real numbers, or compute too coarsely in them.
SMALL = {"int8", "uint8", "int16", "uint16"}
MOVES = {"Cast", "Bitcast", "ConcatV2", "Fill", "GatherV2", "Pack", "Reshape", "Shape", "StridedSlice", "Transpose"}
MOVES |= {"Tile"}
IMAGE = [1, 2, 2, 4]
WINDOW = {"padding": "VALID", "strides": [1] * 4}
VOLUME_WINDOW = {"padding": "VALID", "strides": [1] * 5}


def integers(*values):
    return g.constant(values, np.int32)


def operands_and_attributes(name, x):
    """For a trial of the operator on `x`, which is of the shape IMAGE."""
    axis, one = g.constant(3, np.int32), g.reshape(x, [-1])[0]
    widths = integers([0, 0], [1, 1], [0, 0], [0, 0])
    kernel, volume = g.constant(np.ones([1, 1, 4, 4], x.dtype)), x[None]
    if name in ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All"):
        return [x, integers(3)], {"keep_dims": True}
    if name.startswith("UnsortedSegment"):
        return [x, integers(0), g.constant(1, np.int32)], {}
    special = {
        "ArgMax": ([x, axis], {}),
        "ArgMin": ([x, axis], {}),
        "AvgPool": ([x], {"ksize": [1] * 4, **WINDOW}),
        "BatchMatMulV2": ([x, x], {"adj_y": True}),
        "ConcatV2": ([x, x, axis], {}),
        "Conv2D": ([x, kernel], {"dilations": [1] * 4, **WINDOW}),
        "Conv2DBackpropInput": ([integers(*IMAGE), kernel, x], WINDOW),
        "Conv3D": ([volume, kernel[None]], {"dilations": [1] * 5, **VOLUME_WINDOW}),
        "Conv3DBackpropInputV2": ([integers(1, *IMAGE), kernel[None], volume], VOLUME_WINDOW),
        "Cumsum": ([x, axis], {"exclusive": False}),
        "DepthToSpace": ([x], {"block_size": 2}),
        "DepthwiseConv2dNative": ([x, kernel[..., :1]], {"dilations": [1] * 4, **WINDOW}),
        "Fill": ([integers(2), one], {}),
        "GatherV2": ([x, integers(0), axis], {}),
        "Gelu": ([x], {"approximate": "none"}),
        "LRN": ([x], {"depth_radius": 1, "bias": 1.0, "alpha": 1.0, "beta": 1.0}),
        "MatMul": ([x[0, 0], x[0, 0]], {"transpose_b": True}),
        "MaxPool": ([x], {"ksize": [1] * 4, **WINDOW}),
        "MirrorPad": ([x, widths], {"mode": "REFLECT"}),
        "NonMaxSuppressionV4": ([x[0, 0], x[0, 0, :, 0], axis, one, one], {}),
        "Pad": ([x, widths], {}),
        "PadV2": ([x, widths, one], {}),
        "Range": ([g.constant(0, x.dtype), one, one], {}),
        "Reshape": ([x, integers(-1)], {}),
        "ResizeBilinear": ([x, integers(4, 4)], {"align_corners": False}),
        "ResizeNearestNeighbor": ([x, integers(4, 4)], {}),
        "ReverseSequence": ([x, g.constant([1])], {"seq_dim": 1, "batch_dim": 0}),
        "SelectV2": ([g.constant(True), x, x], {}),
        "StridedSlice": ([x, integers(0, 0, 0, 0), integers(1, 1, 1, 1), integers(1, 1, 1, 1)], {}),
        "Tile": ([x, integers(2, 1, 1, 1)], {}),
        "TopKV2": ([x, axis], {}),
        "Transpose": ([x, integers(3, 2, 1, 0)], {}),
    }
    definition = TENSORFLOW.get(name)
    return special.get(name) or ([x] * (len(definition.inputs) if definition else 1), {})


def result_type(name, dtype):
    if name in ("ArgMax", "ArgMin", "Shape", "Where"):
        return np.int64
    if name in ("Cast", "NonMaxSuppressionV4"):
        return np.int32
    if name == "Bitcast":
        return np.uint8
    return bool if name.startswith(("Less", "Greater")) or name.endswith("Equal") else dtype


def runs(name, dtype):
    x = Tensor("Placeholder", [], dtype, IMAGE)
    operands, attributes = operands_and_attributes(name, x)
    y = Tensor(name, operands, result_type(name, dtype), [1, *IMAGE] if "3D" in name else IMAGE, **attributes)
    content = to_bytes(translate({"x": x}, {"y": y}))
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        interpreter.get_signature_runner()(x=np.ones(IMAGE, dtype))
    except (RuntimeError, ValueError):
        return False
    return True


def row(name, tensorflows):
    """Gelu and HardSwish are our composites, and have the operand and result of a Relu."""
    own = tensorflows.get(name, tensorflows["Relu"])
    candidates = MOVING_TYPES if name in MOVES else [kind for kind in TYPES if kind not in SMALL]
    if name.startswith("Logical") or name in ("Any", "All"):
        return {**own, "types": {}}
    attribute = {"GatherV2": "Tparams", "Cast": "SrcT", "Range": "Tidx"}.get(name, "T")
    return {**own, "types": {attribute: " ".join(sorted(kind for kind in candidates if runs(name, kind)))}}


def table_text():
    tensorflows = json.loads((TABLES / "current.json").read_text())["operators"]
    names = sorted({name for rewrite in TO_BUILTINS for name in rewrite.operators} - {"DynamicUpdateSlice"})
    lines = ",\n".join(f"{json.dumps(name)}:{json.dumps(row(name, tensorflows), separators=',:')}" for name in names)
    header = f'"recorded_from":"ai-edge-litert {metadata.version("ai-edge-litert")}","graph_version":0'
    return f'{{{header},"operators":{{\n{lines}\n}}}}\n'


if __name__ == "__main__":
    (TABLES / "lite.json").write_text(table_text())
