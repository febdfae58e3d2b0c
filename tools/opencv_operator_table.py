"""Record OpenCV's operator table: those of TensorFlow's operators that `cv2.dnn` computes as TensorFlow does.

OpenCV has no registry to read, so each operator is tried. Run it in the project's own environment:

    python tools/opencv_operator_table.py
"""

import json

import cv2
import numpy as np
import tensorflow.compat.v1 as tf
from operator_table import TABLES, as_text

IMAGE = np.random.default_rng(0).normal(size=(2, 4, 6, 3)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(3, 3, 3, 3)).astype(np.float32)
WINDOW = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
STEPS = {"strides": [1, 1, 1, 1], "padding": "SAME"}
PADDINGS = [[0, 0], [1, 2], [2, 1], [0, 0]]
STATISTICS = dict(zip(["scale", "offset", "mean", "variance"], np.abs(KERNEL.reshape(-1, 3)), strict=False))
INPUTS = ["Const", "Placeholder", "PlaceholderWithDefault", "Identity"]


def rows_of(x):
    return tf.reshape(x, [-1, 72])


def dilated(x):
    parts = tf.raw_ops.SpaceToBatchND(input=x, block_shape=[2, 2], paddings=[[2, 2], [2, 2]])
    result = tf.nn.conv2d(parts, KERNEL, [1, 1, 1, 1], "VALID")
    return tf.tanh(tf.raw_ops.BatchToSpaceND(input=result, block_shape=[2, 2], crops=[[0, 0], [0, 0]]))


# Operators of one or two like operands need no row here.
USES = {
    "ArgMax": lambda x: tf.argmax(rows_of(x), 1),
    "ArgMin": lambda x: tf.argmin(rows_of(x), 1),
    "AvgPool": lambda x: tf.raw_ops.AvgPool(value=x, **WINDOW),
    "BatchToSpaceND": dilated,
    "BiasAdd": lambda x: tf.tanh(tf.nn.bias_add(USES["Conv2D"](x), KERNEL[0, 0, 0])),
    "ClipByValue": lambda x: tf.raw_ops.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=1.0),
    "ConcatV2": lambda x: tf.concat([x, tf.tanh(x)], 3),
    "Conv2D": lambda x: tf.raw_ops.Conv2D(input=x, filter=KERNEL, **STEPS),
    "DepthwiseConv2dNative": lambda x: tf.raw_ops.DepthwiseConv2dNative(input=x, filter=KERNEL, **STEPS),
    "FusedBatchNorm": lambda x: tf.raw_ops.FusedBatchNorm(x=x, **STATISTICS, is_training=False).y,
    "LRN": lambda x: tf.raw_ops.LRN(input=x, depth_radius=1, bias=2, alpha=0.5, beta=0.75),
    "MatMul": lambda x: tf.matmul(rows_of(x), IMAGE.reshape(72, 2)),
    "Max": lambda x: tf.reduce_max(x, [1, 2]),
    "MaxPool": lambda x: tf.raw_ops.MaxPool(input=x, **WINDOW),
    "Mean": lambda x: tf.reduce_mean(x, [1, 2]),
    "MirrorPad": lambda x: tf.pad(x, PADDINGS, "REFLECT"),
    "Pad": lambda x: tf.pad(x, PADDINGS),
    "Reshape": rows_of,
    "ResizeBilinear": lambda x: tf.raw_ops.ResizeBilinear(images=x, size=[7, 9], half_pixel_centers=True),
    "ResizeNearestNeighbor": lambda x: tf.raw_ops.ResizeNearestNeighbor(images=x, size=[8, 12]),
    "Slice": lambda x: tf.slice(x, [0, 1, 2, 1], [-1, 2, 3, 2]),
    "Softmax": lambda x: tf.nn.softmax(rows_of(x)),
    "SpaceToBatchND": dilated,
    "Sum": lambda x: tf.reduce_sum(x, [1, 2]),
    "Transpose": lambda x: tf.transpose(x, [0, 1, 2, 3]),
}


def plain_use(name, row):
    """For an operator whose operands and result have one type, and that needs no other attribute."""
    arguments = [word.split(":") for word in row["inputs"].split()]
    kinds = [word.split(":")[1] for word in [*row["inputs"].split(), *row["outputs"].split()]]
    if len(arguments) not in (1, 2) or kinds != ["T"] * (len(arguments) + 1):
        return None
    return lambda x: getattr(tf.raw_ops, name)(**dict(zip(dict(arguments), [x, tf.sigmoid(x)], strict=False)))


def agrees(use):
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [None, *IMAGE.shape[1:]], "x")
        try:
            y = use(tf.nn.avg_pool(x, 1, 1, "VALID"))  # whose attribute tells OpenCV the layout
            wanted = tf.Session().run(y, {x: IMAGE})
            network = cv2.dnn.readNetFromTensorflow(np.frombuffer(graph.as_graph_def().SerializeToString(), np.uint8))
            network.setInput(np.ascontiguousarray(IMAGE.transpose(0, 3, 1, 2)))
            actual = network.forward(y.op.name)
        except (cv2.error, tf.errors.OpError, NotImplementedError, TypeError, ValueError):
            return False
    wanted = wanted.transpose(0, 3, 1, 2) if wanted.ndim == 4 else wanted
    return actual.size == wanted.size and np.allclose(actual.ravel(), wanted.ravel(), 1e-4, 1e-5, equal_nan=True)


def recorded_rows():
    rows = {}
    for name, row in json.loads((TABLES / "current.json").read_text())["operators"].items():
        use = USES.get(name) or (row["types"] and plain_use(name, row))
        if name in INPUTS:
            rows[name] = row
        elif use and agrees(use):
            rows[name] = row | {"types": {"T": "float32"}}
    return rows


if __name__ == "__main__":
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    graph_version = json.loads((TABLES / "1.15.json").read_text())["graph_version"]  # OpenCV reads none
    (TABLES / "opencv.json").write_text(as_text(cv2.__version__, graph_version, recorded_rows()))
