"""Models, threads and forks share a child, and each caller gets its own answer."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.graph_pb2 import GraphDef

import tf_runtime
from tests.conversion.test_lowering import model
from tests.runtime.test_serving import fake_python
from tests.support import CLIENTS, ROOT, ok, refused
from tf_runtime import InputError, memory
from tf_runtime.child import TensorFlow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests fork, send signals and read /proc")


def bundle_of(operator, out):
    onnx.save(model(f"g (float[N] x) => (float[N] y) {{ y = {operator}(x, x) }}"), out.with_suffix(".onnx"))
    ok("convert", out.with_suffix(".onnx"), "--out", out, "--no-verify")
    return out


@pytest.fixture(scope="module")
def bundles(tmp_path_factory, warm):
    """One doubles, and one squares."""
    return [bundle_of(operator, tmp_path_factory.mktemp("bundles") / operator) for operator in ("Add", "Mul")]


def answer(served, x):
    return served.run({"x": [x]})["y:0"].item()


def graphs_in(child):
    return child.call("count_graphs")[0]


def test_each_model_keeps_its_graph_until_it_is_dropped(bundles, both, tmp_path):
    for index, child in enumerate(both):
        copies = [shutil.copytree(bundle, tmp_path / f"{bundle.name}{index}") for bundle in bundles]
        doubling, squaring = (tf_runtime.load(copy, child=child) for copy in copies)
        assert (answer(doubling, 3), answer(squaring, 3)) == (6, 9)
        for copy in copies:
            shutil.rmtree(copy)  # so neither can be loaded again
        child.open(bundles[1] / "frozen_model.pb")
        assert (answer(doubling, 5), answer(squaring, 5)) == (10, 25)
        held = graphs_in(child)
        del doubling
        assert graphs_in(child) < held


def test_threads_get_their_own_answers(bundles, current):
    models = [tf_runtime.load(bundle, child=current) for bundle in bundles]

    def through_open(x):
        current.open(bundles[x % 2] / "frozen_model.pb")
        return current.run({"x": [x]}, ["y"])[0].item()

    wanted = [x * x if x % 2 else 2 * x for x in range(400)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda x: answer(models[x % 2], x), range(400))) == wanted
        assert list(pool.map(through_open, range(24))) == wanted[:24]


@pytest.mark.parametrize("python", ["current", pytest.param("1.15", marks=pytest.mark.sweep)], indirect=True)
def test_threads_and_forks_with_and_without_a_child(trained, shapes, python, warm, common):
    options = ["--formats", "pb,tflite", "--no-verify"]
    bundle = common("with-lite", lambda out: ok("convert", trained, "--out", out, *options))
    formats = ["pb", "tflite"] if python == sys.executable else ["pb"]
    words = [python, CLIENTS / "share_a_model.py", bundle, shapes, *formats]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    finished = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=150)
    assert finished.returncode == 0 and "stderr is open" in finished.stderr, finished.stderr[-3000:]


def test_a_call_that_is_cut_short_leaves_no_reply_behind(bundles, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    bundle = shutil.copytree(bundles[0], tmp_path / "bundle")
    with TensorFlow() as child:
        doubling, squaring = tf_runtime.load(bundle, child=child), tf_runtime.load(bundles[1], child=child)
        assert answer(doubling, 1) == 2
        os.kill(child.pid, signal.SIGSTOP)
        previous = signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            answer(doubling, 2)
        signal.signal(signal.SIGALRM, previous)
        assert (answer(doubling, 3), answer(squaring, 3)) == (6, 9)

        os.kill(child.pid, signal.SIGKILL)
        with pytest.raises(InputError, match="was killed"):
            answer(doubling, 4)
    with pytest.raises(InputError, match="closed"):
        answer(doubling, 5)


def test_a_bundle_that_was_replaced_does_not_answer_for_the_old_one(bundles, current, tmp_path):
    bundle = shutil.copytree(bundles[0], tmp_path / "bundle")
    doubling = tf_runtime.load(bundle, child=current)
    bundle_of("Mul", bundle)
    with pytest.raises(InputError, match="changed since it was loaded"):
        answer(doubling, 3)


def test_a_model_is_loaded_from_home_and_pickled(bundles, current, monkeypatch):
    monkeypatch.setenv("HOME", str(bundles[0].parent))
    monkeypatch.setattr("tf_runtime.served.shared_child", {current.python: current}.get)
    assert answer(pickle.loads(pickle.dumps(tf_runtime.load("~/Add", child=current))), 3) == 6


def test_what_cannot_be_sent_costs_nothing(bundles, current):
    doubling, pid = tf_runtime.load(bundles[0], child=current), current.pid
    for value in ([None], [[1], [1, 2]], {"a": 1}, "text"):
        with pytest.raises(InputError):
            doubling.run({"x": value})
    assert answer(doubling, 3) == 6 and current.pid == pid


def test_a_child_sees_no_gpu(bundles, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    python = fake_python(tmp_path, 'echo "devices $CUDA_VISIBLE_DEVICES" >&2; exit 3')
    assert "devices -1" in refused("verify", bundles[0], "--runtime", python)


@pytest.mark.sweep
def test_a_child_gives_back_the_memory_of_a_large_graph():
    weights = np.ones(100_000_000, np.float32)
    graph_def = GraphDef()
    node = graph_def.node.add(name="weights", op="Const")
    tensor = node.attr["value"].tensor
    node.attr["dtype"].type = tensor.dtype = types_pb2.DT_FLOAT
    tensor.tensor_shape.dim.add(size=weights.size)
    tensor.tensor_content = weights.tobytes()
    with TensorFlow() as child:
        assert graphs_in(child) == 0
        before = memory.resident_bytes(child.pid)
        for _ in range(3):
            child.run({}, ["weights"], child.load(graph_def.SerializeToString()))
        assert graphs_in(child) == 0
        assert memory.resident_bytes(child.pid) < before + memory.SPARE_BYTES
