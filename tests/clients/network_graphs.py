"""Whole networks as TensorFlow 1.15's libraries write them, frozen: `network_graphs.py OUT_DIR [NAME ...]`."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

k, cells, slim = tf.keras.layers, tf.nn.rnn_cell, tf.contrib.slim
random = np.random.RandomState(0)
NETWORKS = {}


def network(build):
    NETWORKS[build.__name__] = build
    return build


def fed(*shape, dtype=tf.float32, name="x"):
    return tf.placeholder(dtype, shape, name)


def lengths():
    return fed(None, dtype=tf.int32, name="lengths")


def through(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


@network
def unet_of_any_size():
    down = through(
        fed(None, None, None, 3), k.Conv2D(4, 3, padding="same"), k.BatchNormalization(), k.PReLU(shared_axes=[1, 2])
    )
    x = through(
        down, k.MaxPool2D(), k.SeparableConv2D(4, 3, 2, "same"), k.Conv2D(4, 3, padding="same", dilation_rate=2)
    )
    x = through(x, k.UpSampling2D(interpolation="bilinear"), k.Conv2DTranspose(4, 3, 2, "same"))
    return k.Conv2D(2, 1, activation="softmax")(k.concatenate([x, down]))


@network
def pools_of_any_size():
    x = through(
        fed(None, None, None, 3), k.Conv2D(4, 4, 2, "same"), k.MaxPool2D(padding="same"), k.AvgPool2D(3, 2, "same")
    )
    return through(x, k.MaxPool2D(3, 2, "same"), k.Conv2D(4, 2, 3, "same"), k.GlobalAvgPool2D(), k.Dense(3))


@network
def text_by_convolution():
    x = through(fed(None, None, dtype=tf.int32), k.Embedding(30, 6), k.Conv1D(5, 3, padding="causal", dilation_rate=2))
    return through(x, k.MaxPool1D(), k.Conv1D(5, 3, activation="relu"), k.GlobalMaxPool1D(), k.Dense(2))


@network
def transformer():
    x = k.Embedding(30, 8)(fed(None, None, dtype=tf.int32))
    batch, steps = tf.unstack(tf.shape(x)[:2])
    x = x + tf.get_variable("position", [512, 8])[:steps]
    query, key, value = (tf.transpose(tf.reshape(k.Dense(8)(x), [batch, steps, 2, 4]), [0, 2, 1, 3]) for _ in "qkv")
    future = 1 - tf.matrix_band_part(tf.ones([steps, steps]), -1, 0)
    weights = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 2 - 1e9 * future)
    attended = tf.reshape(tf.transpose(tf.matmul(weights, value), [0, 2, 1, 3]), [batch, steps, 8])
    return through(x + k.Dense(8)(attended), k.LayerNormalization(), k.Dense(30))


@network
def siamese():
    tower = tf.keras.Sequential([k.Conv2D(3, 3), k.Flatten(), k.Dense(4)])
    left, right = (tower(fed(None, 9, 8, 1, name=name)) for name in ("left", "right"))
    return [k.Dense(1)(tf.abs(left - right)), tf.identity(left, "embedding")]


@network
def fixed_batch():
    x = slim.conv2d_transpose(slim.conv2d(fed(4, 8, 6, 3), 4, 3, 2, normalizer_fn=slim.instance_norm), 2, 4, 2)
    x, _ = tf.nn.dynamic_rnn(cells.LSTMCell(5), tf.reshape(x, [4, 8, 12]), dtype=tf.float32)
    return slim.fully_connected(tf.reshape(x, [4, 40]), 3, None)


@network
def mixed_samples():
    x = tf.layers.dense(fed(4, 5), 3)
    return tf.layers.dense(x - tf.reduce_mean(x, 0), 2)


@network
def odd_names():
    x = fed(None, 5, name="class")
    for name in ("forward", "1st.layer", "import", "training", "a-b", "a_b", "torch"):
        x = tf.layers.dense(x, 5, tf.tanh, name=name)
    return [tf.identity(tf.layers.dense(x, 2), name) for name in ("count", "lambda")]


@network
def stacked_lstm_with_lengths():
    stack = cells.MultiRNNCell([cells.LSTMCell(6), cells.ResidualWrapper(cells.BasicLSTMCell(6, forget_bias=0.5))])
    outputs, states = tf.nn.dynamic_rnn(stack, fed(None, None, 6), lengths(), dtype=tf.float32)
    return tf.layers.dense(outputs + states[1].h[:, None], 3)


@network
def gru_of_tensorflow_1():
    _, states = tf.nn.bidirectional_dynamic_rnn(
        cells.GRUCell(5), cells.GRUCell(5), fed(None, None, 3), lengths(), dtype=tf.float32
    )
    return tf.layers.dense(tf.concat(states, 1), 2)


@network
def peepholes():
    cell = cells.LSTMCell(5, use_peepholes=True, cell_clip=0.5, num_proj=4)
    return tf.layers.dense(tf.nn.dynamic_rnn(cell, fed(None, None, 3), dtype=tf.float32)[0], 2)


@network
def encoder_and_decoder():
    _, state = tf.nn.dynamic_rnn(cells.LSTMCell(5), fed(None, None, 3), dtype=tf.float32, scope="encoder")
    outputs, _ = tf.nn.dynamic_rnn(cells.LSTMCell(5), fed(None, 7, 2, name="y"), initial_state=state, scope="decoder")
    return tf.layers.dense(outputs, 2)


@network
def unrolled_both_ways():
    steps = tf.unstack(fed(None, 6, 5), axis=1)
    outputs, _, _ = tf.nn.static_bidirectional_rnn(
        cells.BasicLSTMCell(5), cells.BasicRNNCell(5), steps, dtype=tf.float32
    )
    return tf.layers.dense(tf.stack(outputs, 1), 2)


@network
def keras_loops():
    x = k.Bidirectional(k.LSTM(4, recurrent_activation="sigmoid", return_sequences=True))(fed(None, None, 3))
    x = k.GRU(5, recurrent_activation="sigmoid", reset_after=True, return_sequences=True)(x)
    return through(x, k.SimpleRNN(5), k.Dense(2))


@network
def keras_with_masks():
    return through(fed(None, None, dtype=tf.int32), k.Embedding(4, 5, mask_zero=True), k.LSTM(4), k.Dense(2))


@network
def fused_lstm():
    x, _ = tf.contrib.rnn.LSTMBlockFusedCell(4)(tf.transpose(fed(None, None, 3), [1, 0, 2]), dtype=tf.float32)
    x, _ = tf.contrib.rnn.LSTMBlockFusedCell(4, cell_clip=0.4, use_peephole=True, name="second")(x, dtype=tf.float32)
    x, _ = tf.nn.dynamic_rnn(tf.contrib.rnn.LSTMBlockCell(5), x, dtype=tf.float32, time_major=True)
    return tf.layers.dense(x[-1], 2)


@network
def weights_in_8_bits():
    x = tf.layers.conv2d(fed(None, 9, 9, 3), 16, 3, activation=tf.nn.relu)
    return tf.layers.dense(tf.layers.flatten(x), 4)


@network
def classifier():
    x = slim.conv2d(fed(None, 32, 32, 1) * 2 - 1, 4, 3, 4, scope="stem")
    x += slim.batch_norm(
        slim.separable_conv2d(x, 4, 3, 1, activation_fn=None, scope="block"), is_training=False, scope="norm"
    )
    return tf.nn.softmax(
        slim.fully_connected(slim.flatten(slim.max_pool2d(x, 2)), 3, None, scope="logits"), name="scores"
    )


@network
def deaf_to_its_input():
    x = slim.flatten(slim.conv2d(fed(None, 8, 8, 1), 4, 3))
    return slim.fully_connected(x * 1e-12, 3, None)


@network
def jpeg_classifier():
    image = tf.image.decode_jpeg(fed(dtype=tf.string, name="file"), channels=3)
    x = tf.image.resize_bilinear(tf.cast(image[None], tf.float32), [12, 12])[..., ::-1] - [104.0, 117.0, 123.0]
    return tf.nn.softmax(
        through(x / 58, k.Conv2D(4, 3, activation="relu"), k.GlobalAvgPool2D(), k.Dense(3)), name="scores"
    )


def application(name, side):
    return lambda: getattr(tf.keras.applications, name)(weights=None, input_shape=(side, side, 3), classes=5).output


APPLICATIONS = {
    name: application(name, 80) for name in ("DenseNet121", "InceptionV3", "NASNetMobile", "ResNet50", "VGG16")
}


def randomise(session):
    """So that no bias is zero, and no batch norm does nothing."""
    for variable in tf.global_variables():
        shape = variable.shape.as_list()
        values = random.normal(0, 1 / np.sqrt(np.prod(shape[:-1])) if len(shape) > 1 else 0.3, shape)
        session.run(
            variable.initializer,
            {
                variable.initializer.inputs[1]: np.abs(values) + 0.7
                if "variance" in variable.name or "gamma" in variable.name
                else values
            },
        )


def write(name, build, folder):
    tf.keras.backend.clear_session()
    tf.keras.backend.set_learning_phase(0)
    outputs = [y.op.name for y in tf.nest.flatten(build())]
    with tf.Session() as session:
        randomise(session)
        frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, outputs)
    if name == "weights_in_8_bits":
        from tensorflow.tools.graph_transforms import TransformGraph

        frozen = TransformGraph(frozen, ["x"], outputs, ["quantize_weights(minimum_size=100)"])
    (folder / f"{name}.pb").write_bytes(frozen.SerializeToString())


out = Path(sys.argv[1])
out.mkdir(parents=True, exist_ok=True)
for name in sys.argv[2:] or NETWORKS:
    write(name, {**NETWORKS, **APPLICATIONS}[name], out)
