"""Freezes a small classifier as TensorFlow 1's tutorials do: `freeze_small_cnn.py FILE`."""

import sys

import tensorflow as tf

images = tf.placeholder(tf.float32, [None, 8, 8, 1], "images")
features = tf.layers.conv2d(images, 2, 3, activation=tf.nn.relu)
tf.nn.softmax(tf.layers.dense(tf.reshape(features, [-1, 72]), 3), name="scores")
with tf.Session() as session, open(sys.argv[1], "wb") as file:
    session.run(tf.global_variables_initializer())
    frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["scores"])
    file.write(frozen.SerializeToString())
