"""The usual client of hanzi32, with its session kept open: `one_at_a_time.py GRAPH.pb LIST` prints its seconds."""

import sys
import time
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from PIL import Image

with tf.Graph().as_default(), tf.Session() as session:
    tf.import_graph_def(tf.GraphDef.FromString(Path(sys.argv[1]).read_bytes()), name="")
    session.run("FullyConnected_1/Softmax:0", {"InputData/X:0": np.zeros([1, 32, 32, 1])})
    start = time.perf_counter()
    for path in Path(sys.argv[2]).read_text().splitlines():
        image = np.asarray(Image.open(path).convert("L").resize((32, 32), Image.LANCZOS)) / 255
        session.run("FullyConnected_1/Softmax:0", {"InputData/X:0": image.reshape(1, 32, 32, 1)})[0].argsort()[-3:]
    print(time.perf_counter() - start)
