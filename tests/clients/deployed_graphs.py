"""Old models in the many ways that they were written and saved: `deployed_graphs.py OUT_DIR [NAME ...]`.

TensorFlow 1.15 writes those of `FOR_1`, and current TensorFlow those of `FOR_2`. Each model NAME gets the path
OUT_DIR/NAME/model or model.*, and beside it client.npz: what its own client feeds ("feed|" and a tensor's name or a
signature's key) and what it gets ("fetch|" and the same).
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
random = np.random.RandomState(0)
FOR_1, FOR_2 = {}, {}


def in_1(build):
    def in_a_session(folder):
        with v1.Graph().as_default(), v1.Session() as session:
            build(session, folder)

    FOR_1[build.__name__] = in_a_session


def in_2(build):
    FOR_2[build.__name__] = build


def noise(*shape):
    return random.rand(*shape).astype("float32")


def write_client(folder, feeds, results):
    arrays = {"feed|" + name: value for name, value in feeds.items()}
    arrays.update({"fetch|" + name: value for name, value in results.items()})
    arrays = {name: np.asarray(value) for name, value in arrays.items()}
    np.savez(folder / "client.npz", **{k: v.astype("S") if v.dtype == object else v for k, v in arrays.items()})


def trained_value(variable):
    values = random.normal(0, 0.3, tuple(variable.shape)).astype("float32")
    return np.abs(values) + 0.5 if "variance" in variable.name or "gamma" in variable.name else values


def train(session):
    session.run([v1.global_variables_initializer(), v1.tables_initializer()])
    for variable in v1.global_variables():
        if variable.dtype.base_dtype == tf.float32:
            variable.load(trained_value(variable))


def record(session, folder, feeds, fetches):
    train(session)
    write_client(folder, feeds, dict(zip(fetches, session.run(fetches, feeds))))


def freeze(session, folder, feeds, fetches, also=(), optimise=False):
    record(session, folder, feeds, fetches)
    outputs = [name.split(":")[0] for name in [*fetches, *also]]
    graph_def = v1.graph_util.convert_variables_to_constants(session, session.graph_def, outputs)
    if optimise:
        from tensorflow.python.tools.optimize_for_inference_lib import optimize_for_inference

        inputs = [name.split(":")[0] for name in feeds]
        graph_def = optimize_for_inference(graph_def, inputs, outputs, tf.float32.as_datatype_enum)
        for node in graph_def.node:
            node.attr.pop("shape", None)
    (folder / "model.pb").write_bytes(graph_def.SerializeToString())


def checkpoint(session, folder, feeds, fetches, saver=None):
    record(session, folder, feeds, fetches)
    (saver or v1.train.Saver()).save(session, str(folder / "model"))


def image(*shape, dtype=tf.float32, name="image"):
    return v1.placeholder(dtype, [None, *shape], name)


def classify(x, classes=3):
    return tf.nn.softmax(v1.layers.dense(v1.layers.flatten(x), classes), name="out")


@in_1
def slim(session, folder):
    layers = tf.contrib.slim
    training, labels = v1.placeholder(tf.bool, [], "is_training"), v1.placeholder(tf.int64, [None], "labels")
    normalised = {"is_training": training, "updates_collections": None, "fused": False}
    x = layers.conv2d(image(12, 14, 3), 4, 3, normalizer_fn=layers.batch_norm, normalizer_params=normalised)
    v1.summary.scalar("sparsity", tf.nn.zero_fraction(x))
    x = layers.dropout(layers.flatten(layers.max_pool2d(x, 2)), 0.8, is_training=training)
    logits = layers.fully_connected(x, 5, None)
    tf.nn.softmax(logits, name="out")
    v1.train.AdamOptimizer().minimize(v1.losses.sparse_softmax_cross_entropy(labels, logits))
    checkpoint(session, folder, {"image:0": noise(3, 12, 14, 3), "is_training:0": False}, ["out:0"])


@in_1
def inverted_flag(session, folder):
    training = tf.logical_not(v1.placeholder(tf.bool, [], "deterministic"))
    x = v1.layers.batch_normalization(v1.layers.conv2d(image(9, 8, 2), 4, 3), training=training)
    classify(tf.nn.dropout(x, keep_prob=tf.where(training, 0.75, 1.0)))
    freeze(session, folder, {"image:0": noise(3, 9, 8, 2), "deterministic:0": True}, ["out:0"])


@in_1
def with_tflearn(session, folder):
    import tflearn

    x = tflearn.batch_normalization(tflearn.conv_2d(tflearn.input_data([None, 8, 10, 1], name="input"), 3, 3))
    x = tflearn.fully_connected(tflearn.dropout(x, 0.6), 4, activation="softmax")
    tflearn.DNN(tflearn.regression(x), session=session)
    feeds = {"input/X:0": noise(3, 8, 10, 1)}
    record(session, folder, feeds, ["FullyConnected/Softmax:0"])
    tflearn.is_training(True, session)
    v1.train.Saver().save(session, str(folder / "model"))


@in_1
def optimised(session, folder):
    x = v1.layers.conv2d(image(32, 32, 3) / 127.5 - 1, 4, 3, use_bias=False)
    x = v1.layers.max_pooling2d(tf.nn.relu(v1.layers.batch_normalization(x)), 2, 2)
    tf.nn.softmax(v1.layers.dense(tf.reshape(x, [-1, 15 * 15 * 4]), 3), name="out")
    freeze(session, folder, {"image:0": noise(3, 32, 32, 3) * 255}, ["out:0"], optimise=True)


@in_1
def channels_first(session, folder):
    x = v1.layers.conv2d(tf.transpose(image(3, 3, 3), [0, 2, 3, 1]), 3, 1)
    tf.nn.softmax(tf.transpose(x, [0, 3, 1, 2]), axis=1, name="out")
    freeze(session, folder, {"image:0": noise(3, 3, 3, 3)}, ["out:0"])


@in_1
def one_dimension(session, folder):
    x = v1.layers.conv1d(image(None, 2, name="signal"), 4, 3, padding="same", activation=tf.nn.relu)
    tf.sigmoid(v1.layers.conv1d(x, 3, 3, padding="same", dilation_rate=2, use_bias=False), "out")
    freeze(session, folder, {"signal:0": noise(3, 11, 2)}, ["out:0"])


@in_1
def two_inputs_two_heads(session, folder):
    x = v1.layers.flatten(v1.layers.conv2d(image(6, 7, 1), 2, 3))
    x = v1.layers.dense(tf.concat([x, image(4, name="facts")], 1), 6, tf.nn.relu)
    classify(x)
    threshold = v1.placeholder_with_default(0.5, [], "threshold")
    tf.greater(tf.sigmoid(v1.layers.dense(x, 2)), threshold, "flags")
    freeze(session, folder, {"image:0": noise(3, 6, 7, 1), "facts:0": noise(3, 4)}, ["out:0", "flags:0"])


@in_1
def long_skip(session, folder):
    pixels = image(None, None, 3, dtype=tf.uint8)
    x = tf.cast(pixels, tf.float32) / 255
    detail = v1.layers.conv2d(v1.layers.conv2d(x, 4, 3, 2, "same", activation=tf.nn.relu), 3, 3, padding="same")
    detail = v1.image.resize_bilinear(tf.tanh(detail), tf.shape(pixels)[1:3])
    tf.cast(tf.clip_by_value(x + detail, 0, 1) * 255, tf.uint8, "out")
    freeze(session, folder, {"image:0": random.randint(256, size=(3, 9, 12, 3)).astype("uint8")}, ["out:0"])


@in_1
def flat_with_shared_batch(session, folder):
    flat = image(48)
    x = v1.layers.conv2d(tf.reshape(flat, [-1, 6, 8, 1]), 2, 3)
    hidden = v1.layers.dense(tf.reshape(x, [tf.shape(flat)[0], 48]), 5)
    tf.reshape(tf.nn.softmax(v1.layers.dense(hidden, 6)), [tf.shape(hidden)[0], 2, 3], "out")
    freeze(session, folder, {"image:0": noise(3, 48)}, ["out:0"])


@in_1
def queue_in_front(session, folder):
    name = v1.WholeFileReader().read(v1.train.string_input_producer(["nowhere.png"]))[1]
    pixels = tf.reshape(tf.cast(tf.image.decode_png(name), tf.float32), [6, 5, 1])
    labels, x = v1.train.batch([tf.constant(1), pixels], 4, allow_smaller_final_batch=True)
    logits = v1.layers.dense(v1.layers.flatten(v1.layers.conv2d(x, 2, 3)), 3)
    tf.nn.softmax(logits, name="out")
    v1.train.GradientDescentOptimizer(0.1).minimize(v1.losses.sparse_softmax_cross_entropy(labels, logits))
    checkpoint(session, folder, {"batch:1": noise(3, 6, 5, 1)}, ["out:0"])


@in_1
def like_facenet(session, folder):
    queue = v1.FIFOQueue(9, [tf.float32, tf.int64], [(8, 9, 3), ()])
    pixels, labels = queue.dequeue_up_to(v1.placeholder(tf.int32, name="batch_size"))
    tf.identity(labels, "label_batch")
    x = v1.layers.conv2d(tf.identity(tf.identity(pixels, "image_batch"), "input"), 4, 3)
    with tf.control_dependencies([tf.debugging.check_numerics(x, "", name="checked")]):
        x = v1.layers.batch_normalization(tf.identity(x), training=v1.placeholder(tf.bool, name="phase_train"))
    tf.math.l2_normalize(v1.layers.dense(tf.reduce_mean(x, [1, 2]), 5), 1, name="embeddings")
    feeds = {"input:0": noise(3, 8, 9, 3), "phase_train:0": False}
    freeze(session, folder, feeds, ["embeddings:0"], also=["label_batch"])


@in_1
def autoencoder(session, folder):
    x = image(6)
    restored = v1.layers.dense(v1.layers.dense(x, 2, tf.nn.relu), 6, tf.sigmoid)
    v1.train.AdamOptimizer().minimize(tf.reduce_mean(tf.square(restored - x)))
    checkpoint(session, folder, {"image:0": noise(3, 6)}, [restored.name])


@in_1
def renamed_and_partitioned(session, folder):
    with v1.variable_scope("net", partitioner=v1.fixed_size_partitioner(2), use_resource=True):
        table = v1.get_variable("words", [20, 4])
    ids = image(5, dtype=tf.int64, name="ids")
    classify(tf.nn.embedding_lookup(tf.convert_to_tensor(table), ids))
    others = {"old/" + each.op.name: each for each in v1.global_variables() if "words" not in each.name}
    saver = v1.train.Saver({"old/words": list(table), **others})
    checkpoint(session, folder, {"ids:0": random.randint(20, size=(3, 5))}, ["out:0"], saver)


@in_1
def tagger(session, folder):
    ids, lengths = image(None, dtype=tf.int32, name="ids"), v1.placeholder(tf.int32, [None], "lengths")
    cell = v1.nn.rnn_cell.DropoutWrapper(
        v1.nn.rnn_cell.GRUCell(5), output_keep_prob=v1.placeholder(tf.float32, [], "keep")
    )
    steps, _ = v1.nn.dynamic_rnn(cell, tf.gather(v1.get_variable("words", [9, 4]), ids), lengths, dtype=tf.float32)
    tags = tf.argmax(v1.layers.dense(steps, 3, use_bias=False), -1)
    tf.multiply(tags, tf.sequence_mask(lengths, dtype=tf.int64), "out")
    feeds = {"ids:0": random.randint(9, size=(3, 6)).astype("int32"), "lengths:0": np.int32([6, 2, 4])}
    freeze(session, folder, {**feeds, "keep:0": np.float32(1)}, ["out:0"])


@in_1
def unrolled_to_the_end(session, folder):
    steps = tf.unstack(image(4, 3, name="signal"), axis=1)
    tf.identity(v1.nn.static_rnn(v1.nn.rnn_cell.LSTMCell(5), steps, dtype=tf.float32)[0][-1], "out")
    freeze(session, folder, {"signal:0": noise(3, 4, 3)}, ["out:0"])


@in_1
def mel_front(session, folder):
    spectrum = tf.abs(tf.signal.stft(image(800, name="sound"), 128, 64))
    filters = session.run(tf.signal.linear_to_mel_weight_matrix(8, 65, 8000, 80, 3800))
    classify(v1.layers.conv1d(tf.math.log(tf.tensordot(spectrum, filters, 1) + 1e-3, "mel"), 4, 3))
    freeze(session, folder, {"sound:0": noise(3, 800)}, ["out:0"])


@in_1
def label_table(session, folder):
    scores = classify(image(4))
    table = tf.contrib.lookup.index_to_string_table_from_tensor(["a", "b", "c"])
    tf.identity(table.lookup(tf.argmax(scores, 1)), "label")
    freeze(session, folder, {"image:0": noise(3, 4)}, ["label:0", "out:0"], also=[v1.tables_initializer().name])


@in_1
def keeps_state(session, folder):
    state = tf.Variable(tf.zeros([1, 3]))
    x = v1.layers.dense(image(4), 3) + state
    with tf.control_dependencies([v1.assign(state, x[:1], name="remember")]):
        tf.identity(x, "out")
    checkpoint(session, folder, {"image:0": noise(3, 4)}, ["out:0"])


def example(**features):
    made = tf.train.Example()
    for key, values in features.items():
        feature = made.features.feature[key]
        (feature.bytes_list if isinstance(values[0], bytes) else feature.float_list).value.extend(values)
    return made.SerializeToString(deterministic=True)


@in_1
def estimator_with_vocabulary(session, folder):
    (folder / "colours.txt").write_text("teal\nplum\nrust\n")
    columns = tf.feature_column
    colour = columns.categorical_column_with_vocabulary_file("colour", str(folder / "colours.txt"))
    features = [columns.indicator_column(colour), columns.numeric_column("x", [2])]
    estimator = tf.estimator.DNNClassifier([4], features, str(folder / "training"), 3, label_vocabulary=["a", "b", "c"])
    estimator.train(lambda: ({"colour": [["teal"], ["rust"]], "x": noise(2, 2)}, tf.constant(["a", "c"])), steps=1)
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(columns.make_parse_example_spec(features))
    exported = estimator.export_saved_model(str(folder / "model"), receiver)
    (folder / "colours.txt").unlink()
    feeds = {"inputs": [example(colour=[name], x=[0.3, 0.7]) for name in (b"plum", b"rust")]}
    write_client(folder, feeds, tf.contrib.predictor.from_saved_model(exported)(feeds))


@in_1
def served_two_ways(session, folder):
    """As TensorFlow Serving's own examples are."""
    serialised = v1.placeholder(tf.string, name="tf_example")
    x = tf.identity(v1.parse_example(serialised, {"x": v1.FixedLenFeature([20], tf.float32)})["x"], "x")
    scores = classify(v1.layers.conv2d(tf.reshape(x, [-1, 4, 5, 1]), 2, 3))
    signatures = {
        "serving_default": v1.saved_model.classification_signature_def(serialised, None, scores),
        "predict": v1.saved_model.predict_signature_def({"images": x}, {"scores": scores}),
    }
    train(session)
    builder = v1.saved_model.Builder(str(folder / "model"))
    builder.add_meta_graph_and_variables(session, ["serve"], signatures)
    builder.save()
    examples = [example(x=[0.1] * 19 + [0.7])]
    write_client(folder, {"inputs": examples}, {"scores": session.run(scores, {serialised: examples})})


@in_1
def padded_to_a_limit(session, folder):
    """As DeepLab is: it takes any size up to its own."""
    pixels = v1.placeholder(tf.float32, [1, None, None, 3], "image")
    x = v1.layers.conv2d(tf.image.pad_to_bounding_box(pixels, 0, 0, 65, 65), 2, 3, padding="same")
    tf.slice(tf.argmax(x, 3), [0, 0, 0], tf.shape(pixels)[:3], "out")
    freeze(session, folder, {"image:0": noise(1, 30, 20, 3)}, ["out:0"])


def small_keras_model(keras):
    layers = keras.layers
    pixels = keras.Input((10, 12, 3), name="pixels")
    x = layers.BatchNormalization()(layers.SeparableConv2D(4, 3, padding="same")(pixels))
    x = layers.Add()([layers.Activation("hard_sigmoid")(x), layers.Conv2D(4, 1)(pixels)])
    x = layers.Dropout(0.25)(layers.GlobalAveragePooling2D()(x))
    return with_trained_weights(keras.Model(pixels, layers.Dense(3, activation="softmax", name="out")(x)))


def recurrent_keras_model(keras):
    layers = keras.layers
    ids = keras.Input((None,), dtype="int32", name="ids")
    x = layers.Bidirectional(layers.LSTM(3))(layers.Embedding(11, 4)(ids))
    return with_trained_weights(keras.Model(ids, layers.Dense(2, name="out")(x)))


def with_trained_weights(model):
    model.set_weights([trained_value(weight) for weight in model.weights])
    return model


@in_1
def keras_2_file(session, folder):
    model, pixels = small_keras_model(tf.keras), noise(3, 10, 12, 3)
    model.save(str(folder / "model.h5"))
    write_client(folder, {model.input.name: pixels}, {model.output.name: model.predict(pixels)})


@in_1
def keras_2_recurrent_file(session, folder):
    model, ids = recurrent_keras_model(tf.keras), random.randint(11, size=(3, 5)).astype("int32")
    model.save(str(folder / "model.h5"))
    write_client(folder, {model.input.name: ids}, {model.output.name: model.predict(ids)})


@in_1
def keras_with_lambda(session, folder):
    layers = tf.keras.layers
    twice = layers.Lambda(lambda x: 2 * x, name="twice")
    tf.keras.Sequential([layers.Dense(2, input_shape=(3,)), twice]).save(str(folder / "model.h5"))


def call_saved_model(folder, **feeds):
    model = tf.saved_model.load(str(folder / "model"))
    results = model.signatures["serving_default"](**{key: tf.constant(value) for key, value in feeds.items()})
    write_client(folder, feeds, {key: value.numpy() for key, value in results.items()})


@in_2
def keras_3_file(folder):
    import keras

    model, pixels = small_keras_model(keras), noise(3, 10, 12, 3)
    model.save(folder / "model.h5")
    write_client(folder, {"pixels:0": pixels}, {"out:0": model(pixels).numpy()})


@in_2
def keras_3_exported(folder):
    import keras

    small_keras_model(keras).export(str(folder / "model"))
    call_saved_model(folder, pixels=noise(3, 10, 12, 3))


@in_2
def keras_3_recurrent(folder):
    import keras

    recurrent_keras_model(keras).export(str(folder / "model"))
    call_saved_model(folder, ids=random.randint(11, size=(3, 5)).astype("int32"))


@in_2
def keras_2_saved_model(folder):
    import tf_keras

    small_keras_model(tf_keras).save(str(folder / "model"))
    call_saved_model(folder, pixels=noise(3, 10, 12, 3))


@in_2
def module_with_vocabulary(folder):
    (folder / "words.txt").write_text("teal\nplum\nrust\n")
    module = tf.Module()
    lines = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.words = tf.lookup.StaticHashTable(lines, 3)
    module.labels = tf.lookup.experimental.MutableHashTable(tf.int64, tf.string, "")
    module.labels.insert(tf.constant([0, 1], tf.int64), ["no", "yes"])
    module.table, module.kernel = tf.Variable(noise(4, 5)), tf.Variable(noise(5, 2) - 0.5)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.string, "words")])
    def serve(words):
        logits = tf.reduce_mean(tf.gather(module.table, module.words.lookup(words)), 1) @ module.kernel
        return {"scores": tf.nn.softmax(logits), "label": module.labels.lookup(tf.argmax(logits, 1))}

    tf.saved_model.save(module, str(folder / "model"), serve)
    (folder / "words.txt").unlink()
    call_saved_model(folder, words=[[b"plum", b"rust"], [b"teal", b"other"]])


@in_2
def module_with_encoded_images(folder):
    module = tf.Module()
    module.kernel, module.dense = tf.Variable(noise(3, 3, 3, 4) - 0.5), tf.Variable(noise(4, 2))

    def decoded(file):
        return tf.image.resize(tf.io.decode_image(file, 3, expand_animations=False), [8, 10]) / 255

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "files"), tf.TensorSpec([], tf.bool, "training")])
    def serve(files, training):
        x = tf.nn.conv2d(tf.map_fn(decoded, files, fn_output_signature=tf.float32), module.kernel, 1, "SAME")
        x = tf.cond(training, lambda: tf.nn.dropout(x, 0.4), lambda: x)
        best = tf.math.top_k(tf.reduce_mean(x, [1, 2]) @ module.dense, 2)
        return {"scores": best.values, "classes": best.indices}

    tf.saved_model.save(module, str(folder / "model"), serve)
    files = [tf.io.encode_png(random.randint(256, size=(7, 9, 3)).astype("uint8")).numpy() for _ in range(2)]
    call_saved_model(folder, files=files, training=False)


if __name__ == "__main__":
    builders = FOR_1 if tf.__version__.startswith("1.") else FOR_2
    for name in sys.argv[2:] or builders:
        Path(sys.argv[1], name).mkdir(parents=True)
        builders[name](Path(sys.argv[1], name))
