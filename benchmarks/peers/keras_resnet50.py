"""Freezes Keras's ResNet-50 with random weights, as TensorFlow 1 did: `keras_resnet50.py OUT.pb`."""

import sys
from pathlib import Path

import tensorflow.compat.v1 as tf
import tf_keras

with tf.Graph().as_default() as graph, tf.Session() as session:
    model = tf_keras.applications.ResNet50(weights=None)
    session.run([weight.initializer for weight in model.weights])
    session.run(
        [weight.assign(tf.random.normal(weight.shape, 0, 0.1)) for weight in model.weights if "bias" in weight.name]
    )
    frozen = tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), [model.output.op.name])
Path(sys.argv[1]).write_bytes(frozen.SerializeToString())
