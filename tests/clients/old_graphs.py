"""Classifiers in the many ways that TensorFlow 1 programs wrote them: `old_graphs.py OUT_DIR`."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

random = np.random.RandomState(0)


def weights(*shape):
    return tf.Variable(random.normal(0, 0.3, shape).astype("float32"))


def head(x):
    return tf.nn.softmax(tf.layers.dense(tf.layers.flatten(x), 3), name="out")


def image(channels=1, dtype=tf.float32, batch=None):
    return tf.placeholder(dtype, [batch, 13, 16, channels], name="in")


def layers_api():
    training = tf.placeholder(tf.bool, name="training")
    x = tf.layers.conv2d(tf.cast(image(3, tf.uint8), tf.float32) / 255 - [0.4, 0.5, 0.6], 4, (4, 3), 2, "same")
    x = tf.nn.leaky_relu(tf.layers.batch_normalization(x, training=training), 0.1)
    x = tf.layers.separable_conv2d(
        tf.layers.average_pooling2d(x, 3, 2, "same"), 5, 3, padding="same", depth_multiplier=2
    )
    x = tf.layers.dense(tf.layers.flatten(tf.layers.dropout(tf.nn.elu(x), 0.3, training=training)), 7)
    return head(tf.tanh(tf.layers.batch_normalization(x, training=training)))


def by_hand():
    keep, rate = tf.placeholder(tf.float32, name="keep"), tf.placeholder_with_default(0.0, [], name="rate")
    x = tf.nn.conv2d(image() - random.rand(13, 16, 1), weights(5, 5, 1, 6), [1, 3, 2, 1], "SAME") + weights(6)
    x = tf.nn.lrn(tf.nn.max_pool(tf.maximum(0.2 * x, x), [1, 3, 3, 1], [1, 2, 2, 1], "SAME"), 2, 2.0, 0.1, 0.6)
    x = tf.nn.relu6(
        tf.nn.conv2d(
            tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]]), weights(2, 2, 6, 4), [1] * 4, "VALID", dilations=[1, 2, 1, 1]
        )
    )
    x = tf.reshape(x, [tf.shape(x)[0], -1])
    x = tf.div(x, keep) * tf.floor(keep + tf.random_uniform(tf.shape(x)))  # dropout before TensorFlow 1.13
    x = tf.nn.dropout(tf.sigmoid(tf.matmul(x, weights(8, 80), transpose_b=True)), rate=rate)
    return tf.argmax(tf.matmul(x, weights(8, 3)), 1, name="out")


def keras():
    k = tf.keras.layers
    model = tf.keras.Sequential([k.Conv2D(4, 3, 2, "same", input_shape=(13, 16, 1)), k.BatchNormalization(), k.ReLU()])
    for layer in (k.SpatialDropout2D(0.2), k.GlobalAveragePooling2D(), k.Dropout(0.5), k.Dense(3, "softmax")):
        model.add(layer)
    return tf.identity(model.output, "out")


def moving_averages():
    x, training = tf.layers.conv2d(image(), 2, 3), tf.placeholder(tf.bool, [], "training")
    moments, averages = tf.nn.moments(x, [0, 1, 2], name="variance"), tf.train.ExponentialMovingAverage(0.5)

    def updated():
        with tf.control_dependencies([averages.apply(moments)]):
            return [tf.identity(moment) for moment in moments]

    mean, variance = tf.cond(training, updated, lambda: [averages.average(moment) for moment in moments])
    return head(tf.nn.batch_normalization(x, mean, variance, weights(2), weights(2), 1e-3))


def batch_of_one():
    x = tf.layers.conv2d(image(batch=1), 2, 3, activation=tf.nn.relu)
    return head(tf.reshape(x, [1, 11 * 14 * 2]))


def residual():
    x = tf.layers.conv2d(image(), 2, 1)
    return head(tf.cos(tf.add(x, tf.layers.conv2d(x, 2, 1), name="shortcut"), name="wave"))


def odd_operators():
    x = tf.lgamma(tf.layers.conv2d(image(), 2, 1), name="gamma")
    return head(tf.digamma(tf.layers.conv2d(x, 2, 1), name="psi"))


def always_random():
    return head(tf.nn.dropout(tf.layers.conv2d(image(), 2, 1), rate=0.5, name="baked"))


def tempered():
    logits = tf.layers.dense(tf.layers.flatten(image()), 3)
    return tf.nn.softmax(logits / tf.placeholder(tf.float32, [], "temperature"), name="out")


def two_heads():
    x = tf.layers.flatten(image())
    return [head(x), tf.identity(tf.layers.dense(x, 4), "boxes")]


CLASSIFIERS = [layers_api, by_hand, keras, moving_averages, batch_of_one, residual]
for build in (*CLASSIFIERS, odd_operators, always_random, tempered, two_heads):
    with tf.Graph().as_default(), tf.Session() as session:
        outputs = tf.nest.flatten(build())
        for variable in tf.global_variables():
            values = random.normal(0, 0.3, variable.shape.as_list())
            variable.load(np.abs(values) + 0.5 if "variance" in variable.name or "gamma" in variable.name else values)
        folder = Path(sys.argv[1], build.__name__)
        folder.mkdir(parents=True)
        tf.train.Saver().save(session, str(folder / "model.ckpt"))
        if build is not keras:  # TensorFlow 1.15 cannot freeze its variables inside a cond
            frozen = tf.graph_util.convert_variables_to_constants(
                session, session.graph_def, [y.op.name for y in outputs]
            )
            folder.with_suffix(".pb").write_bytes(frozen.SerializeToString())
