"""Small graphs of TensorFlow's operators, and what TensorFlow computes for them: `operator_graphs.py OUT_DIR RANDOM_CHAINS`.

To test a new import rule, add a row to CASES. Each row is built twice, with fixed sizes and with free ones.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import gen_nn_ops

nn, raw, image = tf.nn, tf.raw_ops, tf.image
random = np.random.RandomState(0)
SIZES = [(2, 12, 18, 4), (3, 17, 10, 4)]
EVEN_SIZES = [(2, 12, 18, 4), (3, 6, 24, 4)]


def w(*shape):
    return tf.constant(random.normal(0, 0.5, shape).astype("float32"), name="weights")


def positive(*shape):
    return tf.constant(random.uniform(0.5, 2, shape).astype("float32"), name="weights")


def size(x, axis):
    return tf.shape(x)[axis]


def rows(x):
    return tf.reduce_mean(x, [1, 2])


def ids(x):
    return tf.cast(tf.abs(x[:, :, 0, 0]) * 3, tf.int32) % 4


def deconv(x, kernel, stride, padding, extra=0):
    grown = 0 if padding == "SAME" else max(kernel - stride, 0)
    sides = [size(x, axis) * stride + grown + extra for axis in (1, 2)]
    return nn.conv2d_transpose(x, w(kernel, kernel, 3, 4), [size(x, 0), *sides, 3], [1, stride, stride, 1], padding)


def normalised(x, axes, width=4):
    mean, variance = nn.moments(x, axes, keep_dims=True)
    return nn.batch_normalization(x, mean, variance, w(width), w(width), 1e-3)


def group_norm(x):
    groups = tf.reshape(x, [size(x, 0), size(x, 1), size(x, 2), 2, 2])
    mean, variance = nn.moments(groups, [1, 2, 4], keep_dims=True)
    return tf.reshape((groups - mean) / tf.sqrt(variance + 1e-5), tf.shape(x)) * w(4) + w(4)


def shared(x):
    kernel, bias = w(3, 3, 4, 4), w(4)
    return nn.conv2d(nn.conv2d(x, kernel, 1, "SAME") + bias, kernel, 1, "SAME") + bias


def tied(x):
    table = w(4, 5)
    return tf.tensordot(tf.gather(table, ids(x)), tf.transpose(table), 1)


def resized(operator, **options):
    return lambda x: operator(images=x, size=[size(x, 1) * 2 - 5, 7], **options)


GRIDS = {"origin": {}, "corners": {"align_corners": True}, "centres": {"half_pixel_centers": True}}
UNARY = "Abs Acosh Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh IsNan IsInf IsFinite Softmax LogSoftmax ZerosLike OnesLike StopGradient Snapshot"
BINARY = "Add AddV2 Sub Mul RealDiv Div FloorDiv FloorMod Atan2 Maximum Minimum SquaredDifference DivNoNan Equal NotEqual Less LessEqual Greater GreaterEqual"

# A name may end in "=" and the layers that must result. "even" in it asks for sides that 2 and 3 divide, and "fixed" for no free sizes.
CASES = {
    **{op: lambda x, op=op: tf.get_default_graph().create_op(op, [x * x * 0.05 + 1.01 if op in ("Acosh", "Log", "Log1p", "Rsqrt", "Sqrt", "Tan") else x], attrs={"T": x.op.node_def.attr["dtype"]}).outputs[0] for op in UNARY.split()},
    **{op: lambda x, op=op: getattr(raw, op)(x=x, y=positive(4)) for op in BINARY.split()},
    **{op: lambda x, op=op: getattr(raw, op)(x=tf.tanh(x) * 0.9) for op in ("Acos", "Asin", "Atanh")},
    **{f"{op} {keep}": lambda x, op=op, keep=keep: getattr(raw, op)(input=x, axis=[1, -1], keep_dims=keep) for op in ("Mean", "Sum", "Max", "Min", "Prod") for keep in (False, True)},
    **{f"{op} {grid}": resized(getattr(raw, op), **options) for op in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic") for grid, options in GRIDS.items()},
    "ResizeNearestNeighbor twice": lambda x: image.resize_nearest_neighbor(x, tf.shape(x)[1:3] * 2, half_pixel_centers=True),
    "ResizeArea fixed": lambda x: image.resize_area(x, [4, 9]),
    "Pow": lambda x: tf.pow(x * x + 1, 1.5) + 2.0**x - (-x) ** 2,
    "scalars on the left": lambda x: (1 - (2 - x)) / (3 / (x * x + 1)) - -1.5 * x,
    "AddN": lambda x: tf.add_n([x, x * x, tf.tanh(x)]),
    "logic": lambda x: tf.reduce_any((x > 1) & ~(x > 1.5) | (x < -2), 1) & tf.reduce_all(x < 2, 1),
    "Cast": lambda x: tf.cast(tf.cast(x * 5, tf.int32) // 2 % 3, tf.float32) + tf.cast(x > 0, tf.float32),
    "sums of integers": lambda x: tf.reduce_sum(ids(x), 1) + tf.cumsum(ids(x), 1)[:, -1],
    "Select rows": lambda x: tf.where(rows(x)[:, 0] > 0, x, tf.zeros_like(x)),
    "SelectV2": lambda x: tf.where_v2(x[:, :, :, :1] > 0, -1e9, tf.where_v2(x > 1, w(4), x)),
    "ClipByValue": lambda x: raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.7),
    "LeakyRelu": lambda x: nn.leaky_relu(x, 0.1),
    "divided by a size": lambda x: tf.reduce_sum(x, [1, 2]) / tf.cast(size(x, 1) * size(x, 2), tf.float32) * tf.rsqrt(tf.cast(size(x, 1), tf.float32)),
    "scaled sizes": lambda x: image.resize_bilinear(x, tf.cast(tf.cast(tf.shape(x)[1:3], tf.float32) * 1.5, tf.int32)),
    "Size and Rank": lambda x: x * tf.cast(raw.Size(input=x) + raw.Rank(input=x), tf.float32),
    "ArgMax": lambda x: tf.argmax(x, -1) + tf.cast(tf.argmin(x, 3, output_type=tf.int32), tf.int64),
    "Cumsum": lambda x: tf.cumsum(x, 1, exclusive=True) + tf.cumsum(x, 3, exclusive=True, reverse=True),
    "TopKV2": lambda x: nn.top_k(x, 2)[0] + tf.cast(nn.top_k(x, 2)[1], tf.float32),
    # Activations that are spelt out
    "leaky by maximum = leaky_relu": lambda x: tf.maximum(0.2 * x, x),
    "leaky by abs = leaky_relu": lambda x: 0.55 * x + 0.45 * tf.abs(x),
    "clipped = relu6": lambda x: tf.minimum(nn.relu(x * 4), 6.0),
    "clipped far out = relu clamp": lambda x: tf.minimum(nn.relu(x), 1e4),
    "swish = silu": lambda x: x * tf.sigmoid(x),
    "hard swish = hardswish": lambda x: x * nn.relu6(x + 3.0) * (1 / 6),
    "mish = mish": lambda x: x * tf.tanh(tf.log(1 + tf.exp(tf.minimum(x, 20.0)))),
    "gelu = gelu": lambda x: 0.5 * x * (1 + tf.erf(x / np.sqrt(2).astype("float32"))),
    "gelu by tanh = gelu": lambda x: x * (0.5 * (1 + tf.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * tf.pow(x, 3))))),
    "selu = selu": lambda x: 1.0507009873554805 * tf.where(x > 0, x, 1.6732632423543772 * nn.elu(x)),
    "prelu = PReLU": lambda x: nn.relu(x) + -w(1, 1, 4) * nn.relu(-x),
    "prelu by select = PReLU": lambda x: tf.where(x < 0, w(4) * x, x),
    "softmax = softmax": lambda x: (lambda e: e / tf.reduce_sum(e, 1, True))(tf.exp(x - tf.reduce_max(x, 1, True))),
    # Convolution and pooling
    "conv with bias = Conv2d": lambda x: nn.conv2d(x, w(3, 3, 4, 5), 1, "SAME") + w(5),
    "conv after pad = Conv2d": lambda x: nn.conv2d(tf.pad(x, [[0, 0], [2, 2], [1, 1], [0, 0]]), w(3, 3, 4, 5), 2, "VALID"),
    "conv after reflection = Conv2d": lambda x: nn.conv2d(tf.pad(x, [[0, 0], [2, 2], [1, 1], [0, 0]], "REFLECT"), w(3, 3, 4, 5), 1, "VALID"),
    "conv explicit": lambda x: nn.conv2d(x, w(3, 2, 4, 5), 2, [[0, 0], [1, 2], [0, 3], [0, 0]]),
    "conv computed kernel": lambda x: nn.conv2d(x, w(3, 3, 4, 5) * tf.reduce_mean(x), 2, "SAME"),
    "conv1d = Conv1d": lambda x: nn.bias_add(nn.conv1d(x[:, :, 0], w(3, 4, 5), 1, "SAME"), w(5)),
    "conv1d dilated = Conv1d": lambda x: nn.convolution(x[:, :, 0], w(3, 4, 5), "SAME", dilation_rate=[2]) + w(5),
    "conv3d = Conv3d": lambda x: nn.conv3d(x[..., None], w(3, 2, 2, 1, 3), [1, 2, 1, 2, 1], "SAME"),
    "atrous = Conv2d": lambda x: nn.atrous_conv2d(x, w(3, 3, 4, 5), 3, "SAME") + w(5),
    "atrous even kernel = Conv2d": lambda x: nn.convolution(x, w(2, 3, 4, 5), "SAME", dilation_rate=[3, 2]),
    "atrous depthwise = Conv2d": lambda x: nn.depthwise_conv2d(x, w(3, 3, 4, 2), [1] * 4, "VALID", rate=[2, 2]),
    "atrous pool": lambda x: nn.pool(x, [2, 2], "MAX", "VALID", dilation_rate=[2, 3]),
    # TensorFlow itself gets these two wrong from the second image on.
    "FusedPadConv2D": lambda x: raw.FusedPadConv2D(input=x[:1], paddings=[[0, 0], [1, 1], [1, 1], [0, 0]], filter=w(3, 3, 4, 2), mode="REFLECT", strides=[1] * 4, padding="VALID"),
    "FusedResizeAndPadConv2D": lambda x: raw.FusedResizeAndPadConv2D(input=x[:1], size=[24, 20], paddings=[[0, 0]] * 4, filter=w(3, 3, 4, 2), mode="REFLECT", strides=[1] * 4, padding="SAME"),
    "deconv with bias = ConvTranspose2d": lambda x: deconv(x, 3, 2, "SAME") + w(3),
    "deconv to a skip": lambda x: nn.conv2d_transpose(nn.conv2d(x, w(3, 3, 4, 2), 2, "SAME"), w(4, 4, 4, 2), tf.shape(x), 2, "SAME"),
    "deconv1d": lambda x: nn.conv1d_transpose(x[:, :, 0], w(3, 2, 4), [size(x, 0), size(x, 1) * 2, 2], 2),
    "deconv3d": lambda x: nn.conv3d_transpose(x[..., None], w(2, 3, 2, 2, 1), [size(x, 0), size(x, 1) * 2, size(x, 2), 8, 2], [1, 2, 1, 2, 1]),
    "pool1d": lambda x: nn.max_pool1d(x[:, :, 0], 3, 2, "SAME") + nn.avg_pool1d(x[:, :, 0], 2, 2, "SAME"),
    "pool3d": lambda x: nn.max_pool3d(x[..., None], 2, 2, "SAME") + nn.avg_pool3d(x[..., None], 3, 2, "SAME"),
    "MaxPoolV2": lambda x: gen_nn_ops.max_pool_v2(x, [1, 2, 3, 1], [1, 1, 2, 1], "SAME"),
    "shared weights = Conv2d": shared,
    "pixel shuffle = Conv2d relu PixelShuffle": lambda x: tf.depth_to_space(nn.relu(nn.conv2d(x, w(1, 1, 4, 12), 1, "SAME") + w(12)), 2),
    "DepthToSpace": lambda x: tf.depth_to_space(tf.concat([x, -x], 3), 2),
    "SpaceToDepth even": lambda x: tf.space_to_depth(x, 3),
    # Normalisation
    "FusedBatchNorm = BatchNorm2d": lambda x: nn.fused_batch_norm(x, w(4), w(4), w(4), positive(4), 0.01, is_training=False)[0],
    "batch's own statistics": lambda x: nn.fused_batch_norm(x, w(4), w(4))[0],
    "unfused = BatchNorm2d": lambda x: nn.batch_normalization(x, w(4), positive(4), w(4), w(4), 0.01),
    "unfused without scale = BatchNorm1d": lambda x: nn.batch_normalization(rows(x), w(4), positive(4), w(4), None, 0.01),
    "textbook = BatchNorm2d": lambda x: w(4) * ((x - w(4)) / tf.sqrt(positive(4) + 1e-3)) + w(4),
    "instance norm = InstanceNorm2d": lambda x: normalised(x, [1, 2]),
    "layer norm = LayerNorm": lambda x: normalised(x[:, :, 0], [-1]),
    "layer norm of an image = GroupNorm": lambda x: normalised(x, [1, 2, 3]),
    "group norm = GroupNorm": group_norm,
    "norm over time": lambda x: normalised(x[:, :, 0], [1]),
    "LRN": lambda x: nn.lrn(x, 1, 2.0, 0.3, 0.6),
    # Products
    "flatten fixed = Conv2d Linear": lambda x: tf.matmul(tf.reshape(nn.conv2d(x, w(3, 3, 4, 2), 3, "VALID"), [-1, 48]), w(48, 3)) + w(3),
    "flattened and joined fixed": lambda x: tf.matmul(tf.concat([rows(x), tf.tanh(tf.reshape(x[:, :2, :3], [-1, 24]))], 1), w(3, 28), transpose_b=True),
    "dense on pixels = Linear": lambda x: tf.tensordot(x, w(4, 3), 1) + w(3),
    "MatMul of two": lambda x: tf.matmul(rows(x), rows(x * x), transpose_a=True),
    "weights on the left": lambda x: tf.matmul(w(3, 4), rows(x), transpose_b=True),
    "attention": lambda x: tf.matmul(nn.softmax(tf.matmul(x, x, transpose_b=True)), x),
    "BatchMatMul broadcast": lambda x: tf.matmul(x, x[:, :1, :4]),
    "Einsum": lambda x: raw.Einsum(inputs=[x, x], equation="bthd,bshd->bhts"),
    "Einsum heads = Linear": lambda x: raw.Einsum(inputs=[x[:, :, 0], w(4, 2, 3)], equation="abc,cde->abde") + w(2, 3),
    "embedding = Embedding": lambda x: nn.embedding_lookup(w(4, 5), ids(x)),
    "tied embedding = Embedding Linear": tied,
    # Shapes and indexing
    "Pack and Unpack": lambda x: tf.stack(tf.unstack(x, axis=3)[::-1], 1),
    "Split": lambda x: tf.split(x, 2, 3)[1] * tf.split(x, [1, -1, 1], -1)[1] + tf.split(x, [2, -1], 1)[0][:, :1, :, :2],
    "Tile": lambda x: tf.tile(x, [1, 2, 1, 3]) + tf.tile(rows(x)[:, None, None], [1, 1, size(x, 2), 3]),
    "repeat": lambda x: tf.reshape(tf.tile(x[:, :, None], [1, 1, 2, 1, 1]), [size(x, 0), -1, size(x, 2), 4]),
    "BroadcastTo": lambda x: tf.broadcast_to(w(4), tf.shape(x)) + tf.fill([size(x, 2), 1], 2.0) + tf.fill([size(x, 0), 1, 1, 1], x[0, 0, 0, 0]),
    "Range": lambda x: x + tf.cast(tf.range(size(x, 2)), tf.float32)[:, None] + tf.cast(tf.range(3, size(x, 1) + 3), tf.float32)[:, None, None],
    "PadV2": lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 0], [2, size(x, 1) % 3]], constant_values=-1.0),
    **{f"MirrorPad {mode} {n}": lambda x, mode=mode, n=n: tf.pad(x, [[0, 0], [n, 1], [0, n], [0, n - 1]], mode) for mode in ("REFLECT", "SYMMETRIC") for n in (1, 3)},
    "Slice": lambda x: tf.slice(x, [0, 1, size(x, 2) // 3, 1], [-1, size(x, 1) - 3, 2, -1]),
    "StridedSlice by sizes": lambda x: x[:, size(x, 1) // 2 :, : size(x, 2) - 3, None, ..., size(x, 0) - 1],
    "ReverseV2": lambda x: tf.reverse(x, [1, -1]),
    "ReverseSequence": lambda x: tf.reverse_sequence(x, ids(x)[:, 0] + 3, 2, 0),
    "Roll": lambda x: tf.roll(x, [2, -1], [1, 3]),
    "Gather": lambda x: tf.gather(tf.gather(x, [[3, 0], [1, 1]], axis=3), 2, axis=1),
    "Gather by sample": lambda x: raw.GatherV2(params=x, indices=ids(x), axis=1, batch_dims=1),
    "GatherNd": lambda x: tf.gather_nd(x, tf.stack([tf.range(size(x, 0)), ids(x)[:, 0]], 1)),
    "OneHot": lambda x: tf.one_hot(ids(x), 3) + tf.transpose(tf.one_hot(ids(x), 3, 2.0, -1.0, axis=1), [0, 2, 1]),
    "MatrixBandPart": lambda x: tf.matrix_band_part(x, 2, 0) + tf.matrix_band_part(x, -1, 1),
    "sequence_mask": lambda x: tf.sequence_mask(ids(x)[:, 0], size(x, 1), tf.float32),
}  # fmt: skip


def random_step(x, choose):
    """One operator with random options. The channels stay fixed, and last."""
    channels, padding = int(x.shape[-1]), choose(["SAME", "SAME", "VALID"])
    kernel, stride = [choose([1, 2, 3, 4]) for _ in "hw"], choose([1, 2, 3])
    strides, order = [1, stride, choose([1, 2, 3]), 1], list(random.permutation(4))
    bounds = [None, None, -2, 1, 2, 30]
    index = [slice(choose(bounds), None, choose([1, -1, 2, -3])), slice(None, choose(bounds), choose([1, 2, -1]))]
    return choose([
        lambda: nn.conv2d(x, w(*kernel, channels, choose([1, 3])), strides, padding),
        lambda: nn.conv2d(x, w(*kernel, channels, 2), [1] * 4, padding, dilations=[1, 2, choose([1, 3]), 1]),
        lambda: nn.depthwise_conv2d(x, w(*kernel, channels, choose([1, 2])), [1, stride, stride, 1], padding),
        lambda: nn.max_pool(x, [1, *kernel, 1], strides, padding),
        lambda: nn.avg_pool(x, [1, *kernel, 1], strides, padding),
        lambda: deconv(nn.conv2d(x, w(1, 1, channels, 4), 1, "SAME"), kernel[0], stride, padding, -(padding == "SAME" and stride > 1) * choose([0, 1])),
        lambda: x[(slice(None), *index)],
        lambda: tf.transpose(x, [0, 2, 1, 3]),
        lambda: tf.transpose(tf.cumsum(tf.transpose(x, order), choose([0, 1, 2, 3])), np.argsort(order)),
        lambda: tf.reshape(x, [size(x, 0), -1, 1, channels]),
        lambda: tf.reshape(x, [-1, size(x, 2), size(x, 1), channels]),
        lambda: tf.reshape(tf.reshape(tf.transpose(x, order), [-1]), tf.shape(x)) + tf.zeros([1, 1, 1, channels]),
        lambda: x * tf.sigmoid(tf.expand_dims(tf.reduce_max(x, stride), stride)),
        lambda: tf.concat([x, tf.reduce_mean(x, 3, keepdims=True)], 3),
    ])()  # fmt: skip


def random_chain(x):
    for _ in range(3):
        x = random_step(x, lambda options: options[random.randint(len(options))])
        x.set_shape([None, None, None, x.shape[-1]])
    return x


def write(name, build, seed, folder):
    sizes = EVEN_SIZES if " even" in name else SIZES
    for form, shapes in {"fixed": sizes[:1], "free": [] if " fixed" in name else sizes}.items():
        if not shapes:
            continue
        random.seed(seed)
        with tf.Graph().as_default() as graph, tf.Session(config=PLAIN) as session:
            x = tf.placeholder(tf.float32, [None, *shapes[0][1:]] if form == "fixed" else [None, None, None, 4], "x")
            y, arrays = tf.identity(build(x), "y"), {}
            for place, shape in enumerate(shapes):
                arrays[f"x{place}"] = random.normal(size=shape).astype("float32")
                arrays[f"y{place}"] = session.run(y, {x: arrays[f"x{place}"]})
            if all(array.size for array in arrays.values()):
                serialised = np.frombuffer(graph.as_graph_def().SerializeToString(), np.uint8)
                np.savez(str(folder / f"{seed} {form}.npz"), name=name, graph=serialised, **arrays)


PLAIN = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
PLAIN.graph_options.rewrite_options.disable_meta_optimizer = True
out = Path(sys.argv[1])
out.mkdir(parents=True)
for seed, (name, build) in enumerate(CASES.items()):
    write(name, build, seed, out)
for seed in range(1000, 1000 + int(sys.argv[2])):
    with contextlib.suppress(ValueError, TypeError, tf.errors.InvalidArgumentError):  # nothing is left of the image
        write(f"random chain {seed}", random_chain, seed, out)
