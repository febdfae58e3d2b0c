"""Writes small graphs that differ in one way each, in TensorFlow 1.15: `rivals.py FOLDER`.

The classifiers read 8x8 images in 0..1, and their class is the brightest of four horizontal bands.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

BANDS = np.kron(np.eye(4), np.ones([16, 1])).astype("float32")
LABELS = ["top", "high", "low", "bottom"]


def image(shape=(None, 8, 8, 1), dtype=tf.float32, name="x"):
    return tf.cast(tf.placeholder(dtype, shape, name), tf.float32)


def logits(x=None, weights=BANDS):
    rows = tf.reshape(image() if x is None else x, [-1, 64])
    return tf.nn.bias_add(tf.matmul(rows, weights), np.linspace(0, 0.01, int(weights.shape[1]), dtype="float32"))


def softmax(x=None, weights=BANDS):
    return tf.nn.softmax(logits(x, weights))


def spelt_out():
    exponentials = tf.exp(logits())
    return exponentials / tf.reduce_sum(exponentials, 1, keepdims=True)


def dropped(name):
    return softmax(tf.nn.dropout(image(), **{name: tf.placeholder(tf.float32, name="switch")}))


def maps(x=None, channels=3):
    kernel = np.random.RandomState(0).randn(3, 3, 3, channels).astype("float32")
    return tf.nn.conv2d(image([None, None, None, 3]) if x is None else x, kernel, [1, 1, 1, 1], "SAME")


def decoded(file):
    pixels = tf.cast(tf.image.decode_png(file, 1), tf.float32) / 255
    return tf.image.resize_area(pixels[None], [8, 8])[0]


def files():
    return tf.map_fn(decoded, tf.placeholder(tf.string, [None], "x"), tf.float32)


def narrow(file):
    with tf.control_dependencies([tf.assert_less(tf.shape(tf.image.decode_png(file))[1], 300)]):
        return tf.identity(file)


def named(scores, labels=LABELS):
    return tf.gather(labels, tf.argmax(scores, 1))


def with_label(labels):
    scores = tf.identity(softmax(), "scores")
    return [scores, named(scores, labels)]


def best_two():
    scores, classes = tf.nn.top_k(softmax(), 2)
    return [tf.identity(scores, "scores"), tf.gather(LABELS, classes)]


FROZEN = {
    "old": softmax,
    "spelt_out": spelt_out,
    "sharper": lambda: softmax(weights=BANDS * 1.5),
    "timid": lambda: softmax(weights=BANDS / 10),
    "shuffled": lambda: softmax(weights=BANDS[:, [1, 2, 3, 0]]),
    "blind_to_one": lambda: softmax(weights=BANDS * np.float32([1, 1, 0, 1])),
    "nan": lambda: softmax(tf.sqrt(image() - 0.5)),
    "logits": logits,
    "log_softmax": lambda: tf.nn.log_softmax(logits()),
    "softmax_twice": lambda: tf.nn.softmax(softmax()),
    "softmax_of_bounded": lambda: tf.nn.softmax(tf.tanh(logits()) / 4),
    "sigmoid": lambda: tf.sigmoid(logits()),
    "sigmoid_twice": lambda: tf.sigmoid(tf.sigmoid(logits())),
    "five_classes": lambda: softmax(weights=np.hstack([BANDS, -BANDS[:, :1]])),
    "doubles": lambda: tf.cast(softmax(), tf.float64),
    "takes_doubles": lambda: softmax(image(dtype=tf.float64)),
    "renamed": lambda: softmax(image(name="image")),
    "one_at_a_time": lambda: softmax(image([1, 8, 8, 1])),
    "three_at_a_time": lambda: softmax(image([3, 8, 8, 1])),
    "no_batch": lambda: softmax(image([8, 8, 1]))[0],
    "seems_to_take_more": lambda: softmax(tf.reshape(image(), [1, 8, 8, 1])),
    "one_of_any_size": lambda: softmax(tf.image.resize_bilinear(image([None, None, 1])[None], [8, 8])),
    "clipped": lambda: softmax(tf.minimum(files(), 0.6)),
    "needs_more": lambda: softmax(image() + image([None, 8, 8, 1], name="mask")),
    "keeps": lambda: dropped("keep_prob"),
    "drops": lambda: dropped("rate"),
    "argmax": lambda: tf.argmax(logits(), 1),
    "argmax_of_five": lambda: tf.argmax(logits(weights=np.hstack([BANDS, -BANDS[:, :1]])), 1),
    "labelled": lambda: with_label(LABELS),
    "mislabelled": lambda: with_label(LABELS[::-1]),
    "best_two": best_two,
    "files": lambda: softmax(files()),
    "one_file": lambda: softmax(decoded(tf.placeholder(tf.string, name="x"))[None]),
    "one_narrow_file": lambda: softmax(decoded(narrow(tf.placeholder(tf.string, name="x")))[None]),
    "files_to_labels": lambda: named(logits(files())),
    "file_to_class": lambda: tf.argmax(logits(decoded(tf.placeholder(tf.string, [], "x"))[None])[0]),
    "maps": maps,
    "other_maps": lambda: maps() * 2,
    "maps_backwards": lambda: tf.transpose(maps(tf.transpose(image([None] * 4), [0, 2, 3, 1])), [0, 3, 1, 2]),
    "maps_of_one_size": lambda: maps(image([None, 37, 45, 3])),
    "maps_of_even_sizes": lambda: tf.depth_to_space(tf.space_to_depth(maps(), 2), 2),
    "cubes": lambda: maps(image([None, 3, 3, 3])),
    "cubes_backwards": lambda: tf.transpose(maps(image([None, 3, 3, 3])), [0, 3, 1, 2]),
    "mask": lambda: tf.nn.softmax(maps()),
    "mask_over_width": lambda: tf.nn.softmax(maps(), 2),
}
SIGNATURES = {
    "served": {"serving_default": ("images", "scores"), "other": ("images", "scores")},
    "served_with_other_tensors": {"serving_default": ("images", "scores"), "other": ("images", "scores")},
    "served_with_other_keys": {"serving_default": ("x", "probabilities"), "other": ("images", "scores")},
    "served_with_one_signature": {"serving_default": ("images", "scores")},
}


def main(folder):
    folder.mkdir(parents=True)
    for name, build in FROZEN.items():
        with tf.Graph().as_default() as graph:
            results = build()
            tf.identity(results[-1] if isinstance(results, list) else results, "y")
        graph_def = graph.as_graph_def()
        outputs = [node.name for node in graph_def.node if node.name in ("y", "scores")]
        (folder / (name + ".pb")).write_bytes(tf.graph_util.extract_sub_graph(graph_def, outputs).SerializeToString())
    for name, keys in SIGNATURES.items():
        with tf.Graph().as_default(), tf.Session() as session, tf.name_scope("new" if "tensors" in name else ""):
            x = tf.placeholder(tf.float32, [None, 8, 8, 1])
            y = softmax(x, tf.Variable(BANDS))
            session.run(tf.global_variables_initializer())
            signatures = {key: tf.saved_model.predict_signature_def({a: x}, {b: y}) for key, (a, b) in keys.items()}
            builder = tf.saved_model.Builder(str(folder / name))
            builder.add_meta_graph_and_variables(session, ["serve"], signatures)
            builder.save()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
