"""Only operators that are known to compute are run, wherever a file holds them."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from conversion.deployed.files.reading import read_saved
from conversion.writers.converted import Converted
from conversion.writers.formats import write_formats
from tests.runtime.graphs import FLOAT, INT64, STRING, node, text
from tests.support import ROOT, ok, script
from tf_runtime import InputError
from tf_runtime.contract import Contract
from tf_runtime.lite_operators import unknown_operators
from tf_runtime.safety import known_operators, unsafe_nodes

NOT_RUN = "is not run"


def function(name, *nodes):
    return {"signature": {"name": name}, "node_def": nodes}


@pytest.mark.parametrize("operator", ["DumpTensor", "FixedUnigramCandidateSampler", "PrintV2", "NotInventedYet"])
def test_a_file_is_neither_emptied_nor_read(operator, both, tmp_path):
    (tmp_path / "file").write_text("word,1\n")
    path = {"s": str(tmp_path / "file").encode()}
    one = {"i": 1}
    dtype, attributes = {
        "DumpTensor": (FLOAT, {"T": FLOAT, "file_name": path, "log_dir_path": {"s": bytes(tmp_path)}}),
        "FixedUnigramCandidateSampler": (
            INT64,
            {"vocab_file": path, "num_true": one, "num_sampled": one, "range_max": one, "unique": {"b": False}},
        ),
        "PrintV2": (STRING, {"output_stream": {"s": b"file://" + path["s"]}}),
        "NotInventedYet": (FLOAT, {}),
    }[operator]
    graph_def = GraphDef(node=[node("x", "Placeholder", dtype=dtype), node("extra", operator, "x", **attributes)])
    for child in both:
        with pytest.raises(InputError, match=rf"{NOT_RUN}.*extra \({operator}\)"):
            child.open(graph_def.SerializeToString())
    assert (tmp_path / "file").read_text() == "word,1\n"


@pytest.mark.parametrize(
    ("main", "library", "unsafe"),
    [
        (node("a", "swish_f32"), {"function": [function("swish_f32", node("b", "Sigmoid"))]}, []),
        (node("a", "If", then_branch={"func": {"name": "Yes"}}), {"function": [function("Yes")]}, []),
        (node("a", "PrintV2", output_stream={"s": b"stderr"}), {}, []),
        (node("a", "NoOp"), {"function": [function("f", node("b", "ReadFile"))]}, ["b (ReadFile)"]),
        (node("a", "WriteFile"), {"function": [function("WriteFile")]}, ["a (WriteFile)"]),
        (node("a", "PartitionedCall", f={"func": {"name": "WriteFile"}}), {}, ["a (WriteFile)"]),
        (node("a", "Case", branches={"list": {"func": [{"name": "ReadFile"}]}}), {}, ["a (ReadFile)"]),
        (node("a", "PrintV2", output_stream={"placeholder": "stream"}), {}, ["a (PrintV2)"]),
        (node("a", "DecodeProtoV2", descriptor_source={"s": b"file"}), {}, ["a (DecodeProtoV2)"]),
        (
            node("a", "NoOp"),
            {"gradient": [{"function_name": "f", "gradient_func": "PyFunc"}]},
            ["the gradient of f (PyFunc)"],
        ),
    ],
)
def test_functions_and_attributes(main, library, unsafe):
    assert unsafe_nodes(GraphDef(node=[main], library=library)) == unsafe


def test_no_known_operator_takes_the_name_of_a_file_in_either_registry(python):
    registry = json.loads(script(python, "string_arguments.py"))
    suspect = re.compile(
        "file|path|dir|prefix|url|uri|address|host|token|stream|descriptor|library|module|device_name$"
    )
    assert len(known_operators() & registry.keys()) > 800
    assert not [(op, name) for op in known_operators() for name in registry.get(op, ()) if suspect.search(name)]
    assert all(re.fullmatch(r"_*[A-Z][A-Za-z0-9>]*", op) for op in registry)  # so no function can be a decoy


def test_what_lowering_can_emit_is_known():
    recorded = json.loads((ROOT / "conversion/graph/operator_tables/1.15.json").read_bytes())["operators"]
    sources = [path for folder in ("graph", "rules") for path in (ROOT / "conversion" / folder).rglob("*.py")]
    quoted = {word for path in sources for word in re.findall(r'"([A-Z]\w+)"', path.read_text())}
    assert len(quoted & recorded.keys()) > 100 and quoted & recorded.keys() <= known_operators()


def test_real_graphs_are_allowed(shared):
    paths = [*shared.glob("deployed/*.pb"), *shared.glob("tf1-models/*.pb")]
    assert paths and not [unsafe for path in paths for unsafe in unsafe_nodes(read_saved(path).graph.graph_def())]


@pytest.fixture(scope="module")
def every_format(common, converted, warm):
    options = ["--formats", "pb,checkpoint,tflite", "--no-verify"]
    return common("every-format", lambda out: ok("convert", converted / "model.onnx", "--out", out, *options))


@pytest.fixture
def meta(every_format, tmp_path):
    return shutil.copytree(every_format, tmp_path / "copy") / "model.ckpt.meta"


def test_a_checkpoint_reads_only_its_own_files(meta, both, tmp_path):
    meta_graph = MetaGraphDef.FromString(meta.read_bytes())
    nodes = {each.name: each for each in meta_graph.graph_def.node}
    names = [name.decode() for name in nodes["save/tensor_names"].attr["value"].tensor.string_val]
    secret = str(tmp_path / "secret")
    both[0].call("write_variables", [np.float32([42])] * len(names), names=names, prefix=secret)
    meta_graph.graph_def.node.add(**text("elsewhere", secret))
    nodes["save/RestoreV2"].input[0] = "elsewhere"
    meta.write_bytes(meta_graph.SerializeToString())
    for child in both:
        child.open(meta)
        assert child.run({"save/Const": secret.encode()}, ["save/RestoreV2"])[0].size > 1
        [pinned] = [name for name in child.call("describe")[0] if name.startswith("torch2pb/")]
        with pytest.raises(InputError, match="may not be fed"):
            child.run({pinned: secret.encode()}, ["save/RestoreV2"])


def test_a_checkpoint_gets_no_saver_that_could_write(meta, both):
    meta_graph = MetaGraphDef.FromString(meta.read_bytes())
    meta_graph.ClearField("saver_def")
    meta.write_bytes(meta_graph.SerializeToString())
    for child in both:
        with pytest.raises(InputError, match=f"{NOT_RUN}.*SaveV2"):
            child.open(meta)


def test_a_saved_model_reads_no_file_that_it_does_not_declare(both, tmp_path):
    nodes = [text("asset", "words.txt"), node("init", "InitializeTableFromTextFileV2", "table", "asset")]
    write_formats(Converted(GraphDef(node=nodes), Contract([], [])), ["saved-model"], tmp_path, None)
    for child in both:
        with pytest.raises(InputError, match=f"{NOT_RUN}.*InitializeTableFromTextFileV2"):
            child.open(tmp_path / "saved_model/saved_model.pb")


def test_a_lite_model_with_a_custom_operator_is_not_run(every_format, current, tmp_path):
    assert unknown_operators((every_format / "model.tflite").read_bytes()) == []
    script(sys.executable, "add_lite_operator.py", every_format / "model.tflite", tmp_path / "m.tflite", "FlexReadFile")
    with pytest.raises(InputError, match=f"{NOT_RUN}.*FlexReadFile"):
        current.open(tmp_path / "m.tflite")
    (tmp_path / "m.tflite").write_bytes(b"\xff" * 9)
    with pytest.raises(InputError, match="not a TensorFlow Lite model"):
        current.open(tmp_path / "m.tflite")
