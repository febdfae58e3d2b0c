"""Times one image through a plain session, `tf_runtime`, and its child, in turns: `beside_a_session.py BUNDLE`."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

import tf_runtime

SECONDS, CALLS_IN_A_TURN = 3, 5


def turn(call):
    """The first call is not counted: it follows another's turn."""
    call()
    start = time.perf_counter()
    for _ in range(CALLS_IN_A_TURN):
        call()
    return 1000 * (time.perf_counter() - start) / CALLS_IN_A_TURN


bundle = Path(sys.argv[1])
with tf.Graph().as_default(), tf.Session() as session, tf_runtime.child.TensorFlow() as child:
    tf.import_graph_def(tf.GraphDef.FromString((bundle / "frozen_model.pb").read_bytes()), name="")
    here, apart = tf_runtime.load(bundle), tf_runtime.load(bundle, child=child)
    image, fetches = here.contract.image, here.contract.output_names
    feeds = {image.name: np.random.default_rng(0).random([1, *image.shape[1:]], np.float32)}
    calls = [lambda: session.run(fetches, feeds), lambda: here.run(feeds, fetches), lambda: apart.run(feeds, fetches)]
    for call in calls:
        call()
    rounds, end = [], time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        rounds.append([turn(call) for call in calls])
print(json.dumps([statistics.median(turns) for turns in zip(*rounds)]))
