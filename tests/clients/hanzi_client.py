"""The client of the hanzi32 original: `hanzi_client.py FROZEN_MODEL.pb TEST_FOLDER` prints its accuracy."""

import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from PIL import Image

folders = sorted(Path(sys.argv[2]).iterdir())
samples = [(path, label) for label, folder in enumerate(folders) for path in folder.iterdir()]
images = [np.asarray(Image.open(path).convert("L").resize((32, 32), Image.LANCZOS)) / 255 for path, _ in samples]
with tf.Graph().as_default(), tf.Session() as session:
    tf.import_graph_def(tf.GraphDef.FromString(Path(sys.argv[1]).read_bytes()), name="")
    session.run(tf.global_variables_initializer())
    scores = session.run("FullyConnected_1/Softmax:0", {"InputData/X:0": np.reshape(images, [-1, 32, 32, 1])})
print(np.mean(scores.argmax(1) == [label for _, label in samples]))
