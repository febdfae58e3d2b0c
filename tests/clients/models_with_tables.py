"""Writes SavedModels that look words up in an asset: `models_with_tables.py FOLDER`.

Each TensorFlow writes them in its own manner. Beside each is graph.pb, its graph less the saver.
"""

import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

v1 = tf.compat.v1
out = Path(sys.argv[1])
out.mkdir(parents=True, exist_ok=True)
words = out / "words.txt"
words.write_text("zero\none\ntwo\n")


def table():
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1), -1)


def write_with_builder(name, tags):
    with v1.Graph().as_default(), v1.Session() as session:
        text = v1.placeholder(tf.string, [None], "text")
        number = tf.identity(table().lookup(text), "number")
        twice = tf.identity(2 * number, "twice")
        signature = v1.saved_model.predict_signature_def
        signatures = {"serving_default": signature({"word": text}, {"id": number})}
        signatures["doubled"] = signature({"w": text}, {"result": twice})
        options = {} if name == "table_initializer" else {name: v1.tables_initializer()}
        builder = v1.saved_model.Builder(str(out / name))
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, tags, signatures, assets, **options)
        builder.save()
        (out / name / "graph.pb").write_bytes(session.graph_def.SerializeToString())
    if name == "legacy_init_op":  # the builder now files it as the main operation; the key alone differs
        path = out / name / "saved_model.pb"
        model = SavedModel.FromString(path.read_bytes())
        collections = model.meta_graphs[0].collection_def
        collections[name].CopyFrom(collections["saved_model_main_op"])
        del collections["saved_model_main_op"]
        path.write_bytes(model.SerializeToString())


def write_module():
    module = tf.Module()
    module.table = table()
    look_up = tf.function(lambda word: {"id": module.table.lookup(word)})
    signature = look_up.get_concrete_function(tf.TensorSpec([None], tf.string, "word"))
    tf.saved_model.save(module, str(out / "module"), signature)
    meta_graph = SavedModel.FromString((out / "module/saved_model.pb").read_bytes()).meta_graphs[0]
    ends = [tensor.name.split(":")[0] for each in meta_graph.signature_def.values() for tensor in each.outputs.values()]
    graph_def = v1.graph_util.extract_sub_graph(meta_graph.graph_def, ends)
    functions = [function for function in graph_def.library.function if "traced_" not in function.signature.name]
    graph_def.library.CopyFrom(type(graph_def.library)(function=functions))
    (out / "module/graph.pb").write_bytes(graph_def.SerializeToString())


if tf.__version__.startswith("1."):
    write_with_builder("main_op", ["serve"])
    write_with_builder("legacy_init_op", ["serve", "cpu"])
    write_with_builder("table_initializer", ["mine"])
else:
    write_module()
words.unlink()
