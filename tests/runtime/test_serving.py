"""Bundles in use: by tensor name, on a bare server, and when something is wrong."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef

import tf_runtime
from tests.support import ROOT, SHAPES, call, class_folders, drawing, ok, refused
from tf_runtime import InputError
from tf_runtime.errors import as_input_error
from tf_runtime.manifest import checksum

X, Y = "InputData/X:0", "FullyConnected_1/Softmax:0"


def test_predict_takes_files_arrays_and_images(converted, shapes, current):
    images = [shapes / "box/0.png", np.asarray(drawing("cross", 50)), drawing("ring", 50)] * 200
    predictions = tf_runtime.load(converted, child=current).predict(images, top=2)
    assert [prediction.label for prediction in predictions] == SHAPES * 200
    assert [p.label for p in tf_runtime.load(converted, child=current).predict(images[1])] == ["cross"]  # not its rows
    assert len(predictions[0].top) == 2 and predictions[0].probability > predictions[0].top[1][1]


def test_the_predict_command_takes_a_folder(converted, shapes, warm):
    assert [row["label"] for row in ok("predict", converted, shapes / "ring", "--json")] == ["ring"] * 12


@pytest.mark.parametrize(
    ("feeds", "fetch", "message"),
    [
        (
            {"input": np.zeros([1, 32, 32, 1])},
            Y,
            r"no tensor input\n  its inputs: InputData/X:0 float32 \[\?,32,32,1\]",
        ),
        ({X: np.zeros([1, 32, 32, 1])}, "softmax", r"(?s)no tensor softmax.*its outputs: FullyConnected_1/Softmax:0"),
        ({X: np.zeros([32, 32])}, Y, r"takes float32 \[\?,32,32,1\], but was fed float64 \[32,32\]"),
        ({X: np.zeros([1, 32, 32, 1], complex)}, Y, "but was fed complex128"),
        ({}, Y, "(?s)must feed.*its inputs: InputData/X:0"),
    ],
)
def test_a_wrong_name_shape_or_type_lists_what_the_graph_has(feeds, fetch, message, converted, both):
    for child in both:
        with pytest.raises(InputError, match=message):
            tf_runtime.load(converted, child=child).run(feeds, [fetch])


def test_the_folder_works_alone_and_quietly(converted, shapes, python, tmp_path):
    shutil.copytree(ROOT / "tf_runtime", tmp_path / "tf_runtime")
    for arguments, wanted in [
        (["verify"], "verified frozen_model.pb"),
        (["predict", shapes / "ring/1.png"], "  ring "),
    ]:
        words = [python, "-m", "tf_runtime", arguments[0], converted, *arguments[1:]]
        finished = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert wanted in finished.stdout and finished.stderr == ""


def test_labels_and_file_names_stay_text(tmp_path, warm):
    data = class_folders(tmp_path / "data", names=["<script>alert(1)", "\x1b[31m$^{", "汉 字"])
    output = ok("train", "hanzi32", "--data", data, "--out", tmp_path / "run", "--epochs", 1)
    output += ok("convert", tmp_path / "run", "--out", tmp_path / "b") + ok("predict", tmp_path / "b", data)
    output += ok("evaluate", tmp_path / "b", "--data", data, "--out", tmp_path / "pictures") + ok("data", "count", data)
    page = (tmp_path / "b/report.html").read_text()
    assert "@font-face" in page
    assert "\x1b" not in output and "汉 字" in output and "<script" not in page and "&lt;script&gt;" in page


@pytest.fixture
def copy(converted, tmp_path):
    return shutil.copytree(converted, tmp_path / "copy")


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def reseal(bundle):
    edit_manifest(bundle, checksums={path.name: checksum(path) for path in bundle.iterdir()})


def test_a_changed_graph_is_refused(copy, shapes, warm):
    (copy / "frozen_model.pb").write_bytes((copy / "frozen_model.pb").read_bytes() + b"\x18\x01")
    assert "checksum" in refused("predict", copy, shapes / "box/0.png") and "checksum" in refused("verify", copy)


def test_a_newer_format_is_refused_by_name(copy, warm):
    edit_manifest(copy, format_version=7, novelty=True)
    assert "format version 7" in refused("verify", copy)


def test_verify_fails_on_other_answers(copy, warm):
    arrays = dict(np.load(copy / "vectors.npz"))
    np.savez(
        copy / "vectors.npz",
        **{key: value[..., ::-1] if "|outputs|" in key else value for key, value in arrays.items()},
    )
    reseal(copy)
    assert call("verify", copy).status == 1


def test_vectors_are_never_unpickled(copy, warm):
    np.savez(copy / "vectors.npz", **{"a|inputs|x": np.array([print], object)})
    reseal(copy)
    assert "allow_pickle" in refused("verify", copy)


@pytest.mark.parametrize("operator", ["WriteFile", "ReadFile", "PyFunc", "PyFuncStateless", "SaveV2", "ImmutableConst"])
def test_a_graph_with_file_or_python_operators_is_not_run(operator, copy, shapes, warm):
    graph_def = GraphDef.FromString((copy / "frozen_model.pb").read_bytes())
    graph_def.node.add(name="extra", op=operator)
    graph_def.node[-2].input.append("^extra")
    (copy / "frozen_model.pb").write_bytes(graph_def.SerializeToString())
    reseal(copy)
    assert f"extra ({operator})" in refused("predict", copy, shapes / "box/0.png")
    assert f"extra ({operator})" in refused("import", copy / "frozen_model.pb", "--out", copy.with_name("run"))
    assert f"extra ({operator})" in ok("inspect", copy)


def fake_python(folder, body):
    (folder / "python").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "python").chmod(0o755)
    return folder / "python"


def test_a_child_does_not_inherit_the_behaviour_of_tensorflow_2(copy, tmp_path, monkeypatch):
    monkeypatch.setenv("TF2_BEHAVIOR", "1")
    python = fake_python(tmp_path, 'echo "behaviour $TF2_BEHAVIOR" >&2; exit 3')
    assert "behaviour 0" in refused("verify", copy, "--runtime", python)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo 'Illegal instruction' >&2; exit 132", "stopped with status 132: Illegal instruction"),
        ("sleep 60", "no answer in 1 seconds"),
        ("echo hello; sleep 60", "is that a Python interpreter"),
        (f'exec {sys.executable} -S "$@"', "No module named"),
    ],
    ids=["crash", "hang", "not python", "no packages"],
)
def test_a_broken_runtime_gets_one_line_and_is_not_left_running(body, message, converted, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH2PB_TIMEOUT", "1")
    error = refused("verify", converted, "--runtime", fake_python(tmp_path, f"echo $$ > {tmp_path}/pid\n{body}"))
    assert message in error and error.count("\n") == 1
    assert ends_soon(int((tmp_path / "pid").read_text()))


def test_a_bug_in_the_child_comes_back_with_its_traceback(both):
    for child in both:
        with pytest.raises(Exception, match=r"(?s)worker.py.*TypeError.*misspelt") as caught, as_input_error("input"):
            child.call("version", misspelt=True)
        assert not isinstance(caught.value, tf_runtime.Torch2pbError)
        with pytest.raises(InputError, match="TensorFlow failed"):
            child.call("read_variables", names=["w"], prefix="/no/checkpoint")


def test_a_missing_runtime(converted):
    assert "cannot start the Python interpreter /no/python" in refused("verify", converted, "--runtime", "/no/python")


def ends_soon(group):
    for _ in range(100):
        listing = subprocess.run(["ps", "-A", "-o", "pid=,pgid=,stat="], capture_output=True, text=True).stdout
        if not any(str(group) in row.split()[:2] and "Z" not in row for row in listing.splitlines()):
            return True
        time.sleep(0.1)
    return False


def test_the_child_ends_with_a_killed_parent():
    code = "import os, tf_runtime; t = tf_runtime.child.TensorFlow(); t.version; print(t.pid, flush=True); "
    code += "os.kill(os.getpid(), 9)"
    assert ends_soon(int(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE).stdout))
