"""Signatures, the numbered folder, encoded images and large weights, as TensorFlow Serving meets them."""

import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import tf_runtime
import torch2pb
from conversion import graph as g
from conversion import weight_limits
from conversion.writers.encoded_images import resizing
from tests.support import SHAPES, ok, refused, script
from tf_runtime.manifest import checksum, read_manifest
from tf_runtime.preprocessing import Preprocessing
from torch2pb import InputError, Signature, VerificationError

WIDE, NARROW = 300, 200
WEIGHT_BYTES = 4 * WIDE * NARROW


class Autoencoder(nn.Module):
    """Its decoder is tied to its encoder."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(WIDE, NARROW)

    def encode(self, x):
        return self.layer(x).tanh()

    def decode(self, code):
        return code @ self.layer.weight

    def forward(self, x):
        return self.decode(self.encode(x))


def build():
    model = Autoencoder()
    x, code = torch.randn(2, WIDE), torch.randn(2, NARROW)
    return {
        "encode": Signature(model.encode, x, output_keys=["code"]),
        "decode|é": Signature(model.decode, code, input_keys=["z"]),
        "serving_default": (model, x),
    }


def pythons(both):
    return [child.python for child in both[1:]]


def served(python, bundle, folder, *requests):
    """The answers of the C loader to REST requests, and of TensorFlow 2's own loader too, where there is one."""
    (folder / "requests.json").write_text(json.dumps(requests))
    return json.loads(script(python, "ask_server.py", bundle / "serving", folder / "requests.json"))


def expected(function, x):
    return pytest.approx(function(torch.tensor(x, dtype=torch.float32)).detach().numpy(), abs=1e-4)


@pytest.fixture(scope="module")
def autoencoder(common, warm):
    return common("signatures", lambda out: ok("convert", f"{__file__}:build", "--out", out, *warm))


@pytest.fixture(scope="module")
def with_variables(common, warm, both):
    def convert(out):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(weight_limits, "LARGE_BYTES", WEIGHT_BYTES // 4)
            patch.setattr(weight_limits, "MAX_BYTES", WEIGHT_BYTES // 2)
            torch2pb.convert(build(), out=out, formats=["checkpoint"], runtimes=pythons(both))

    return common("with-variables", convert)


@pytest.fixture(scope="module")
def encoded(common, trained, warm):
    options = "--encoded-images", "--formats", "checkpoint"
    return common("encoded", lambda out: ok("convert", trained, "--out", out, *options, *warm))


# Signatures


def test_each_signature_is_verified_and_gives_pytorchs_answer(autoencoder, both):
    manifest, own = read_manifest(autoencoder), Autoencoder()
    assert len(manifest.verdicts) == 2 * len(both)
    for verdict in manifest.verdicts:
        assert set(verdict.errors) == set(manifest.contract.output_names)
        assert sum(case.startswith("NaN") for case in verdict.shares) == 3
    x, code = np.random.default_rng(0).normal(size=[3, WIDE]), np.ones([5, NARROW])
    for child in both:
        assert not any(verdict.problems for verdict in child.replay(autoencoder))
        model = tf_runtime.load(autoencoder, child=child)
        assert model.run({"x": x}, signature="encode")["code"] == expected(own.encode, x)
        assert model.run({"z": code})["output"] == expected(own.decode, code)
        assert model.run({"x": x})["output"] == expected(own, x)
        assert list(model.run({"encode/x": x})) == ["encode/output:0"]
    assert b"the example" not in (autoencoder / "vectors.npz").read_bytes()


def test_shared_weights_are_stored_once(autoencoder):
    for name in ("frozen_model.pb", "saved_model/saved_model.pb", "model.onnx"):
        assert WEIGHT_BYTES < (autoencoder / name).stat().st_size < 1.2 * WEIGHT_BYTES


def test_the_onnx_model_has_every_signature(autoencoder, with_variables):
    x, code = np.ones([3, WIDE], np.float32), np.ones([5, NARROW], np.float32)
    for bundle in (autoencoder, with_variables):
        onnx.checker.check_model(bundle / "model.onnx")
        session = onnxruntime.InferenceSession(bundle / "model.onnx")
        results = session.run(None, dict(zip([each.name for each in session.get_inputs()], [x, code, x], strict=True)))
        assert results[1] == expected(Autoencoder().decode, code)


def test_signatures_with_loops_and_conditions_stay_apart(warm, both, tmp_path):
    class Last(nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.layer = kind(3, 4, batch_first=True)

        def forward(self, x):
            return self.layer(x.tanh())[0][:, -1]

    torch.manual_seed(0)
    x = torch.randn(2, 5, 3)
    signatures = {
        "lstm": Signature(Last(nn.LSTM), x, dynamic_axes={"x": {0: None, 1: (2, 9)}}),
        "gru": Signature(Last(nn.GRU), x, dynamic_axes={"x": [0, 1]}),
    }
    assert torch2pb.convert(signatures, out=tmp_path, runtimes=pythons(both)).verified
    model, long = tf_runtime.load(tmp_path, child=both[-1]), np.ones([1, 12, 3])
    assert model.run({"x": long}, signature="gru")["output"] == expected(signatures["gru"].module, long)
    with pytest.raises(InputError, match="cannot run"):
        model.run({"x": long}, signature="lstm")
    with pytest.raises(InputError, match="name one of: lstm, gru"):
        model.run({"x": long})


def test_a_wrong_signature_is_named(warm, monkeypatch, tmp_path):
    real = g.elementwise
    monkeypatch.setattr(g.tensor.Tensor, "__matmul__", lambda a, b: real("Abs", g.products.matmul(a, b)))
    model = Autoencoder()
    with pytest.raises(VerificationError, match="in the signature decode, verification failed"):
        torch2pb.convert({"decode": (model.decode, torch.randn(2, NARROW))}, out=tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("signatures", "options", "message"),
    [
        ({}, {}, "is empty"),
        ({"a": nn.ReLU()}, {}, "must be .module_or_method, example_inputs."),
        ({"__a": (nn.ReLU(), torch.ones(2))}, {}, "cannot name a signature"),
        ({"a": (len, torch.ones(2))}, {}, "in the signature a, the model must be"),
        ({"a": (nn.ReLU(), torch.ones(2))}, {"input_names": ["x"]}, "has its own example, keys"),
        ({"a": (nn.ReLU(), torch.ones(2))}, {"formats": ["tflite"]}, "tflite cannot hold several"),
    ],
)
def test_bad_signatures_are_refused(signatures, options, message, warm, tmp_path):
    with pytest.raises(InputError, match=message):
        torch2pb.convert(signatures, out=tmp_path, **options)


def test_a_signature_and_its_keys_are_named_and_versions_count_up(trained, warm, current, tmp_path):
    bundle = tmp_path / "bundle"
    convert = "convert", trained, "--out", bundle, "--no-verify"
    ok(*convert, "--signature", "predict", "--input-keys", "pixels", "--output-keys", "scores", "--model-version", 9)
    model = tf_runtime.load(bundle, "saved-model", current)
    assert {name: str(signature) for name, signature in model.signatures.items()} == {"predict": "(pixels) -> scores"}
    assert model.run({"pixels": np.ones([1, 32, 32, 1])})["scores"].shape == (1, 3)
    assert (bundle / "serving/9/saved_model.pb").samefile(bundle / "saved_model/saved_model.pb")
    assert "2 input keys were given" in refused(*convert, "--input-keys", "a,b")
    ok(*convert, "--formats", "saved-model")
    assert [folder.name for folder in (bundle / "serving").iterdir()] == ["10"]
    assert (bundle / "serving/10/saved_model.pb").samefile(bundle / "saved_model/saved_model.pb")


def test_an_old_saved_model_keeps_its_signature_beside_a_new_one(shared, shapes, warm, current, tmp_path):
    old = shutil.copytree(shared / "deployed/made-serving/1", tmp_path / "old/7")
    model, labels = nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), list("abcdefghij")
    options = {"like": old, "labels": labels, "preprocessing": Preprocessing([28, 28], channels_first=True)}
    arguments = model, torch.rand(2, 1, 28, 28), tmp_path / "new"
    with pytest.raises(InputError, match="name the new one with --signature"):
        torch2pb.convert(*arguments, encoded_images=True, **options)
    torch2pb.convert(*arguments, encoded_images=True, signature="files", **options)
    new, file = tf_runtime.load(tmp_path / "new", "saved-model", current), (shapes / "box/0.png").read_bytes()
    assert list(new.signatures) == ["files", "serving_default"] and (tmp_path / "new/serving/8").is_dir()
    assert new.run({"image_bytes": [file]})["labels"][0].decode() == new.predict(file)[0].label


def test_a_copied_bundle_is_checked_in_both_places(autoencoder, warm, tmp_path):
    bundle = shutil.copytree(autoencoder, tmp_path / "bundle")
    (bundle / "serving/1/saved_model.pb").write_bytes(b"damaged")
    assert "does not match the checksum" in refused("verify", bundle)
    shutil.rmtree(bundle / "serving")
    ok("verify", bundle)


# The server and the clients


def test_the_c_loader_serves_variables(with_variables, python, tmp_path):
    shutil.copytree(with_variables / "serving", tmp_path / "moved/serving")
    x, own = np.linspace(-1, 1, WIDE)[None].tolist(), Autoencoder()
    requests = {"signature_name": "encode", "inputs": {"x": x}}, {"inputs": {"x": x}}
    for code, output in served(python, tmp_path / "moved", tmp_path, *requests):
        assert (np.array(code), np.array(output)) == (expected(own.encode, x), expected(own, x))


def test_every_client_in_the_report_works(encoded, with_variables, shapes, python):
    images = [shapes / shape / "1.png" for shape in SHAPES]
    labels, parts = json.loads(script(python, "run_samples.py", encoded, with_variables, "--", *images))
    assert labels == dict.fromkeys(["pb", "saved-model", "rest", "checkpoint"], SHAPES)
    assert list(parts) == ["saved-model", "rest", "checkpoint"]
    own, zeros = Autoencoder(), np.zeros([1, WIDE])
    for default, encode, decode in parts.values():
        [[first, *_]], [[second, *_]] = default.values(), encode.values()
        assert (np.array([first]), np.array([second])) == (expected(own, zeros), expected(own.encode, zeros))
        assert not np.any(list(decode.values()))


# Encoded images


def test_encoded_images_are_verified_and_the_frozen_graph_is_as_before(encoded, converted, shapes, both):
    assert checksum(encoded / "frozen_model.pb") == checksum(converted / "frozen_model.pb")
    files = [(shapes / shape / "2.png").read_bytes() for shape in SHAPES]
    for child in both:
        levels = {verdict.format: verdict.grey_levels for verdict in child.replay(encoded)}
        assert levels.pop("saved-model") <= 1 and set(levels.values()) == {None}
        model = tf_runtime.load(encoded, "saved-model", child)
        assert [label.decode() for label in model.run({"image_bytes": files})["labels"]] == SHAPES
        assert [prediction.label for prediction in model.predict(files)] == SHAPES
        assert list(tf_runtime.load(encoded, "pb", child).signatures) == ["tensors"]
    assert b"real image files" not in (encoded / "vectors.npz").read_bytes()


def test_a_front_that_resizes_otherwise_fails(warm, monkeypatch, tmp_path):
    monkeypatch.setitem(resizing.RESIZERS, "pil-bicubic", resizing.RESIZERS["pil-lanczos"])
    model, x = nn.Sequential(nn.Flatten(), nn.Linear(3 * 64, 2)), torch.rand(2, 3, 8, 8)
    preprocessing = Preprocessing([8, 8], "rgb", "pil-bicubic", channels_first=True)
    with pytest.raises(VerificationError, match="levels from the preprocessing's, and 2 are allowed"):
        torch2pb.convert(model, x, tmp_path, encoded_images=True, labels=["a", "b"], preprocessing=preprocessing)
    with pytest.raises(InputError, match="preprocessing and labels"):
        torch2pb.convert(model, x, tmp_path, encoded_images=True)


# Large weights


def test_large_weights_lie_beside_the_graphs(with_variables):
    assert list(read_manifest(with_variables).formats) == ["checkpoint", "saved-model"]
    assert not (with_variables / "frozen_model.pb").exists()
    for name in ("saved_model/saved_model.pb", "model.ckpt.meta", "model.onnx"):
        assert (with_variables / name).stat().st_size < WEIGHT_BYTES / 10
    for pattern in ("saved_model/variables/*", "model.ckpt.data*", "model.onnx.data"):
        assert WEIGHT_BYTES <= sum(path.stat().st_size for path in with_variables.glob(pattern)) < 1.3 * WEIGHT_BYTES


def test_a_large_model_is_diagnosed_and_never_frozen(warm, monkeypatch, tmp_path):
    monkeypatch.setattr(weight_limits, "LARGE_BYTES", WEIGHT_BYTES // 4)
    monkeypatch.setattr(weight_limits, "MAX_BYTES", WEIGHT_BYTES // 2)
    model, x = nn.Sequential(nn.Linear(WIDE, NARROW), nn.Tanh()), torch.randn(2, WIDE)
    with pytest.raises(InputError, match="a SavedModel can hold, but not pb"):
        torch2pb.convert(model, x, tmp_path, formats=["pb"])
    real = g.arithmetic.op
    monkeypatch.setattr(g.arithmetic, "op", lambda name, *a, **k: real("Sin" if name == "Tanh" else name, *a, **k))
    with pytest.raises(VerificationError, match=r"The first layer to differ is 1 \(Tanh\)"):
        torch2pb.convert(model, x, tmp_path)


def test_the_inner_layers_of_a_large_onnx_file_are_compared(warm, monkeypatch, tmp_path):
    monkeypatch.setattr(weight_limits, "LARGE_BYTES", WEIGHT_BYTES // 4)
    model = nn.Sequential(nn.Linear(WIDE, NARROW), nn.Tanh(), nn.Linear(NARROW, 2))
    nn.init.zeros_(model[2].weight)  # so that the output proves nothing
    torch2pb.convert(model, torch.randn(2, WIDE), tmp_path / "first", verify=False)
    verdicts = torch2pb.convert(tmp_path / "first/model.onnx", out=tmp_path / "second").manifest.verdicts
    assert [(verdict.format, verdict.layers > 0) for verdict in verdicts] == [("pb", True), ("saved-model", True)]


@pytest.mark.sweep
def test_weights_past_two_gigabytes(both, tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(33))), torch.randn(2, 4096)
    for layer in model:
        nn.init.normal_(layer.weight, std=4096**-0.5)
    bundle = tmp_path / "bundle"
    report = torch2pb.convert(model, x, bundle, runtimes=pythons(both))
    assert [verdict.format for verdict in report.manifest.verdicts] == ["saved-model"] * len(both)
    assert (bundle / "model.onnx.data").stat().st_size > 2**31
    answer = expected(model, x[:1].tolist())
    del model
    for python in [sys.executable, *pythons(both)]:
        for [output] in served(python, bundle, tmp_path, {"inputs": {"input": x[:1].tolist()}}):
            assert np.array(output) == answer
    shutil.rmtree(bundle)
