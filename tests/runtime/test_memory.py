"""Heavy models are verified without many copies of their weights, and a child that lacks memory is called that."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from torch import nn

import torch2pb
from conversion.sources import onnx_sessions
from tests.conversion.test_lowering import model
from tests.runtime.test_serving import fake_python
from tests.support import ROOT
from tf_runtime import InputError, process
from tf_runtime.child import TensorFlow
from tf_runtime.manifest import MANIFEST, checksum
from tf_runtime.vectors import Case, write_cases

# Replays a bundle as if it were heavy, and prints each verdict's problems and latencies, and the variables made.
AS_IF_HEAVY = """
import json, pathlib, sys
from tf_runtime import formats, large_weights, replay
large_weights.MAX_CONSTANT_BYTES = 50_000
found = {}
for bundle in map(pathlib.Path, sys.argv[1:]):
    found[bundle.name] = [[each.problems, each.milliseconds] for each in replay.replay(bundle)]
operations = formats.open_to_check(bundle / "frozen_model.pb").session.graph.get_operations()
found["variables"] = [each.outputs[0].shape.as_list() for each in operations if each.type == "ReadVariableOp"]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 100), nn.Tanh(), nn.Linear(100, 9))


@pytest.fixture(scope="module")
def bundle(network, warm, tmp_path_factory):
    out = tmp_path_factory.mktemp("memory") / "right"
    return torch2pb.convert(network, torch.randn(2, 3, 8, 8), out, formats=["saved-model"]).bundle


def with_a_wrong_weight(bundle, weight, out):
    shutil.copytree(bundle, out)
    manifest = json.loads((out / MANIFEST).read_text())
    for name in ("frozen_model.pb", "saved_model/saved_model.pb"):
        content = (out / name).read_bytes()
        assert content.count(weight.tobytes()) == 1
        (out / name).unlink()  # it may be linked to the copy that is served
        (out / name).write_bytes(content.replace(weight.tobytes(), np.float32(5).tobytes()))
        manifest["checksums"][name] = checksum(out / name)
    (out / MANIFEST).write_text(json.dumps(manifest))
    return out


def test_a_heavy_graph_is_replayed_with_the_weights_in_its_file(bundle, network, both, tmp_path):
    wrong = with_a_wrong_weight(bundle, network[3].weight[7, 7].detach().numpy(), tmp_path / "wrong")
    for child in both:
        words = [child.python, "-c", AS_IF_HEAVY, wrong, bundle]
        found = json.loads(subprocess.run(words, cwd=ROOT, check=True, capture_output=True).stdout)
        assert found["right"] == [[[], {}], [[], {}]]
        assert [bool(problems) for problems, _ in found["wrong"]] == [True, True]
        assert [sorted(shape) for shape in found["variables"]] == [[100, 288]]


def test_a_heavy_onnx_model_is_fed_its_weights_and_keeps_them(bundle, warm, monkeypatch, tmp_path):
    monkeypatch.setattr(onnx_sessions, "MAX_HELD_BYTES", 50_000)
    path, feeds = bundle / "model.onnx", {"input": np.random.default_rng(0).standard_normal([3, 3, 8, 8], np.float32)}
    [expected] = onnxruntime.InferenceSession(path).run(None, feeds)
    loaded = ir.load(path)
    assert onnx_sessions.Session(loaded).run(feeds)[0] == pytest.approx(expected, abs=1e-5)
    assert len(loaded.graph.inputs) == 1

    torch2pb.convert(path, out=tmp_path / "again")
    onnx.checker.check_model(tmp_path / "again/model.onnx")
    assert np.array_equal(onnxruntime.InferenceSession(tmp_path / "again/model.onnx").run(None, feeds)[0], expected)


@pytest.mark.skipif(sys.platform == "win32", reason="the interpreter is a shell script")
@pytest.mark.parametrize(
    ("ending", "kills", "cause"),
    [
        ("kill -9 $$", [3, 4], "was killed because it ran out of memory. Give it more memory"),
        ("kill -9 $$", [None, None], "was killed, probably because it ran out of memory"),
        ("kill -9 $$", [3, 3], "was killed by another program"),
        ("echo '  what():  std::bad_alloc' >&2; kill -6 $$", [3, 3], "python ran out of memory. Give it more memory"),
        ("kill -11 $$", [3, 4], "stopped with status -11$"),
        ("kill -15 $$", [3, 3], "stopped with status -15$"),
    ],
)
def test_the_cause_of_a_childs_death_is_told(ending, kills, cause, monkeypatch, tmp_path):
    """`kills` is the kernel's count of processes killed for memory, before and after."""
    monkeypatch.setattr(process, "kills_for_memory", iter(kills).__next__)
    with TensorFlow(fake_python(tmp_path, f"ulimit -c 0; {ending}")) as child, pytest.raises(InputError, match=cause):
        _ = child.version


def test_an_allocation_that_fails_is_no_failed_verification(current, warm, tmp_path):
    text = "g (int64[1] size) => (float[N] y) { y = ConstantOfShape(size) }"
    onnx.save(model(text), tmp_path / "zeros.onnx")
    bundle = torch2pb.convert(tmp_path / "zeros.onnx", out=tmp_path / "bundle", verify=False).bundle
    past_any_memory = Case("huge", {"size:0": np.array([2**56])}, {"y:0": np.zeros(1, np.float32)})
    write_cases(tmp_path / "vectors.npz", [past_any_memory])
    with pytest.raises(InputError, match=r"ran out of memory.*--no-verify"):
        current.replay(bundle, tmp_path / "vectors.npz")
