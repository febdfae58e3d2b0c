"""Each writer's files load and answer, with the tables, assets and signatures of the model that they replace."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.graph_pb2 import GraphDef

import tf_runtime
from conversion.graph.tensorflow_messages import SavedModel
from conversion.writers.converted import Converted
from conversion.writers.formats import WRITERS, write_formats
from conversion.writers.report import write_report
from tests.runtime.graphs import FLOAT, INT64, STRING, constant, node, text
from tests.support import ROOT, SHAPES, script
from tf_runtime import InputError, meta_graphs
from tf_runtime.contract import Contract, Signature, TensorSpec
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest, checksum
from tf_runtime.schema import to_json
from tf_runtime.vectors import Case, write_cases

# Each format, whether TensorFlow 1.15 runs it, and whether it can fill a table first.
FORMATS = [("pb", True, True), ("saved-model", True, True), ("checkpoint", True, True), ("tflite", False, False)]
OLD_MODELS = ["main_op", "legacy_init_op", "table_initializer", "module"]
WORDS, NUMBERS = np.array([b"two", b"seven", b"one"], object), np.int64([2, -1, 1])

SCALING = Converted(
    GraphDef(
        node=[
            node("x", "Placeholder", dtype=FLOAT, shape={"shape": {"dim": [{"size": -1}, {"size": 2}]}}),
            constant("save/Const", np.float32([2, 3])),  # names that a checkpoint would like for its own nodes
            node("save/Const/read", "Identity", "save/Const", T=FLOAT),
            node("y", "Mul", "x", "save/Const/read", T=FLOAT),
        ]
    ),
    Contract([TensorSpec("x", shape=[None, 2])], [TensorSpec("y", shape=[None, 2])]),
)
LOOKUP = Converted(
    GraphDef(
        node=[
            node("x", "Placeholder", dtype=STRING),
            node("table", "HashTableV2", key_dtype=STRING, value_dtype=INT64),
            constant("keys", np.array([b"one", b"two" * 99 + b"\0"], object)),
            constant("values", np.int64([1, 2])),
            constant("default", np.int64(-1)),
            node("fill", "LookupTableImportV2", "table", "keys", "values", Tin=STRING, Tout=INT64),
            node("init_all_tables", "NoOp", "^fill"),
            node("y", "LookupTableFindV2", "table", "x", "default", Tin=STRING, Tout=INT64),
        ]
    ),
    Contract([TensorSpec("x", "string")], [TensorSpec("y", "int64")], initialiser="init_all_tables"),
)
LOOKED_UP = Case("one", {"x:0": np.array([[b"two" * 99 + b"\0", b"one"]], object)}, {"y:0": np.int64([[2, 1]])})


def bundle_of(converted, names, folder, tensorflow, case):
    folder.mkdir(exist_ok=True)
    manifest = Manifest(write_formats(converted, names, folder, tensorflow), dict.fromkeys(names, "float32"))
    write_cases(folder / "vectors.npz", [case])
    write_report(folder, manifest, "a table", [case], None, tensorflow)
    checksums = {path.relative_to(folder).as_posix(): checksum(path) for path in folder.rglob("*") if path.is_file()}
    (folder / "manifest.json").write_bytes(to_json(replace(manifest, checksums=checksums)))
    return folder


def meta_graph_of(folder):
    [meta_graph] = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    return meta_graph


@pytest.fixture(scope="module")
def old_models(common, tf1_python):
    def write(out):
        for python in (tf1_python, sys.executable):
            script(python, "models_with_tables.py", out)

    return common("models-with-tables", write)


def replacement_for(old, folder):
    signature = meta_graph_of(old).signature_def["serving_default"]
    text, number = signature.inputs["word"].name, signature.outputs["id"].name
    contract = Contract([TensorSpec(text, "string", [None])], [TensorSpec(number, "int64", [None])])
    converted = Converted(GraphDef.FromString((old / "graph.pb").read_bytes()), contract, old_saved_model=old)
    return bundle_of(converted, ["saved-model"], folder, None, Case("words", {text: WORDS}, {number: NUMBERS}))


def test_every_format_is_written_loaded_and_tested():
    assert list(WRITERS) == list(FILE_OF_FORMAT) == [*(name for name, *_ in FORMATS), "tfjs"]  # see test_tfjs.py


@pytest.mark.parametrize(("name", "in_tensorflow_1", "fills_tables"), FORMATS)
def test_a_format_stands_alone(name, in_tensorflow_1, fills_tables, both, tmp_path):
    scaled = Case("one", {"x:0": np.float32([[1, 2]])}, {"y:0": np.float32([[2, 6]])})
    bundles = {bundle_of(SCALING, [name], tmp_path / "scaling", both[0], scaled): scaled}
    if fills_tables:
        bundles[bundle_of(LOOKUP, [name], tmp_path / "lookup", both[0], LOOKED_UP)] = LOOKED_UP
    else:
        with pytest.raises(InputError, match="needs init_all_tables to run first"):
            write_formats(LOOKUP, [name], tmp_path, both[0])
    for child in both if in_tensorflow_1 else both[:1]:
        for bundle, case in bundles.items():
            assert [verdict.problems for verdict in child.replay(bundle)] == [[]]
            assert tf_runtime.load(bundle, child=child).run(case.inputs)["y:0"].tolist() == case.outputs["y:0"].tolist()


def test_a_saved_model_is_run_by_key_or_by_name(current, tmp_path):
    signatures = {
        "serving_default": Signature({"pair": "x:0"}, {"scaled": "y:0"}),
        "echo": Signature({"in": "x:0"}, {"out": "x:0"}, "tensorflow/serving/regress"),
    }
    converted = replace(SCALING, contract=replace(SCALING.contract, signatures=signatures))
    model = tf_runtime.load(bundle_of(converted, ["saved-model"], tmp_path, None, Case("none")), child=current)

    def run(*arguments, **keywords):
        return {key: value.tolist() for key, value in model.run(*arguments, **keywords).items()}

    assert run({"pair": [[1, 1]]}) == {"scaled": [[2, 3]]}
    assert run({"x:0": [[1, 1]]}) == {"y:0": [[2, 3]]}
    assert run({"pair": [[1, 1]]}, ["y:0", "scaled"]) == {"y:0": [[2, 3]], "scaled": [[2, 3]]}
    assert run({"in": [[1, 1]]}, signature="echo") == {"out": [[1, 1]]}
    with pytest.raises(InputError, match="one of: serving_default, echo"):
        run({}, signature="other")
    written = meta_graph_of(tmp_path / "saved_model")
    assert written.graph_def.node == SCALING.graph_def.node
    assert written.signature_def["echo"].method_name == "tensorflow/serving/regress"
    assert written.signature_def["echo"].inputs["in"].dtype == types_pb2.DT_FLOAT


@pytest.mark.parametrize("name", OLD_MODELS)
def test_an_old_models_signatures_tables_and_assets_are_kept(name, old_models, both, tmp_path):
    bundle = replacement_for(old_models / name, tmp_path)
    old, new = meta_graph_of(old_models / name), meta_graph_of(bundle / "saved_model")
    assert (new.signature_def, new.meta_info_def.tags) == (old.signature_def, old.meta_info_def.tags)
    for child in both[:1] if name == "module" else both:
        assert [verdict.problems for verdict in child.replay(bundle)] == [[]]
        assert tf_runtime.load(bundle, child=child).run({"word": ["one", "three"]})["id"].tolist() == [1, -1]
        child.open(old_models / name / "saved_model.pb")
        signature = old.signature_def["serving_default"]
        assert child.run({signature.inputs["word"].name: ["two"]}, [signature.outputs["id"].name])[0] == 2
    (bundle / "saved_model/assets/words.txt").write_text("other\n")
    with pytest.raises(InputError, match="words.txt does not match the checksum"):
        tf_runtime.load(bundle, child=both[0])


def test_the_reports_clients_run(old_models, converted, shapes, current, python, tmp_path):
    names = OLD_MODELS if python == sys.executable else OLD_MODELS[:-1]
    tables = [replacement_for(old_models / name, tmp_path / name) for name in names]
    lookup = bundle_of(LOOKUP, ["pb", "saved-model", "checkpoint"], tmp_path / "lookup", current, LOOKED_UP)
    images = [shapes / shape / "0.png" for shape in SHAPES]
    printed = script(python, "run_samples.py", converted, lookup, *tables, "--", *images)
    labels, long_strings, *words = json.loads(printed)
    assert labels["pb"] == SHAPES
    by_name, by_key = [{"y:0": [[2, 2]]}], [{"y": [[2, 2]]}]
    assert long_strings == {"pb": by_name, "checkpoint": by_name, "saved-model": by_key, "rest": by_key}
    assert all("saved-model" in clients for clients in words)
    assert all(lines == [{"id": [2, 2, 2]}] for clients in words for lines in clients.values())


def test_only_a_saved_model_holds_assets(old_models, tmp_path):
    converted = Converted(GraphDef.FromString((old_models / "main_op/graph.pb").read_bytes()), Contract([], []))
    with pytest.raises(InputError, match="a SavedModel can hold, but not pb"):
        write_formats(converted, ["pb", "saved-model"], tmp_path, None)


@pytest.mark.parametrize("way", ["link", "parent", "absolute", "undeclared", "computed"])
def test_a_file_outside_the_assets_is_not_read(way, old_models, both, tmp_path):
    folder, outside = shutil.copytree(old_models / "main_op", tmp_path / "model"), tmp_path / "outside.txt"
    outside.write_text("private\n")
    meta_graph = meta_graph_of(folder)
    [asset] = meta_graphs.declared_assets(meta_graph)
    [reader] = [each for each in meta_graph.graph_def.node if "FromTextFile" in each.op]
    if way == "link":
        (folder / "assets/words.txt").unlink()
        (folder / "assets/words.txt").symlink_to(outside)
    elif way in ("parent", "absolute"):
        asset.filename = "../../outside.txt" if way == "parent" else str(outside)
    else:
        meta_graph.graph_def.node.add(**text("undeclared", str(outside)))
        joined = node("computed", "StringJoin", reader.input[1], "undeclared", N={"i": 2})
        meta_graph.graph_def.node.add(**joined)
        reader.input[1] = way
    meta_graph.MergeFrom(type(meta_graph)(asset_file_def=[asset]))
    (folder / "saved_model.pb").write_bytes(SavedModel(meta_graphs=[meta_graph]).SerializeToString())
    for child in both:
        with pytest.raises(InputError, match="lies outside|is not run.*FromTextFile"):
            child.open(folder / "saved_model.pb")
    if way in ("link", "parent", "absolute"):
        with pytest.raises(InputError, match="lies outside"):
            replacement_for(folder, tmp_path / "bundle")


def test_neither_a_feed_nor_an_assets_default_names_another_file(both, tmp_path):
    (tmp_path / "asset").write_text("mine")
    (tmp_path / "other").write_text("private")
    graph_def = GraphDef(node=[text("name", str(tmp_path / "other")), node("content", "ReadFile", "name")])
    for child in both:
        graph = child.load(graph_def.SerializeToString(), assets={"name:0": tmp_path / "asset"})
        for feeds in ({}, {"name": str(tmp_path / "other")}):
            assert child.run(feeds, ["content"], graph)[0].item() == b"mine"


def test_real_saved_models_open_with_their_variables(shared, both):
    example = b"\n\x1b\n\x19\n\x01x\x12\x14\x12\x12\n\x10" + bytes(16)  # four zeros, under the key x
    for child in both:
        child.open(shared / "deployed/made-estimator/saved_model.pb")
        [classes] = child.run({"input_example_tensor": [example]}, ["dnn/head/Tile"])
        assert classes.tolist() == [[b"0", b"1", b"2"]]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_writing_needs_little_memory_beside_the_graph(tmp_path):
    code = """
import pathlib, re, sys, numpy as np
from tests.runtime.graphs import constant
from conversion.writers.formats import Contract, Converted, GraphDef, TensorFlow, write_formats
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
graph_def = GraphDef()
for index in range(25):
    graph_def.node.add(**constant(f"w{index}", np.ones(1_000_000, np.float32)))
before = peak()
write_formats(Converted(graph_def, Contract([], [])), ["pb", "saved-model"], pathlib.Path(sys.argv[1]), None)
print((peak() - before) / 100e6, "tensorflow" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True, text=True)
    extra_copies, has_tensorflow = output.stdout.split()
    assert float(extra_copies) < 0.5 and has_tensorflow == "False"
