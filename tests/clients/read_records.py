"""Read a TFRecord as the fnt original did: `read_records.py FILE` prints each label and the sum of its pixels."""

import sys

import numpy as np
import tensorflow.compat.v1 as tf

for record in tf.python_io.tf_record_iterator(sys.argv[1]):
    features = tf.train.Example.FromString(record).features.feature
    pixels = np.frombuffer(features["image_raw"].bytes_list.value[0], np.uint8).reshape(64, 64, 3)
    print(features["label"].int64_list.value[0], *pixels.sum((0, 1)))
