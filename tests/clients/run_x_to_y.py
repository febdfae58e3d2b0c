"""Feed x.npy to graph.pb, and save y.npy."""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

with tf.Graph().as_default(), tf.Session() as session:
    tf.import_graph_def(tf.GraphDef.FromString(Path("graph.pb").read_bytes()), name="")
    np.save("y.npy", session.run("y:0", {"x:0": np.load("x.npy")}))
