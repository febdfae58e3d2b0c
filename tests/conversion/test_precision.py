"""Reduced precision, and its gates."""

import json
import os

import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from torch import nn

import tf_runtime
import torch2pb
from conversion.graph.lite.flatbuffer import from_bytes
from conversion.verification.cases import Cases
from tests.conversion.fault_cases import Fn
from tests.support import SHAPES, call, drawing, ok, refused
from tf_runtime.manifest import checksum
from tf_runtime.reduced import relative_error

pytestmark = pytest.mark.usefixtures("warm")


def new_images(count):
    return [drawing(SHAPES[seed % 3], 1000 + seed) for seed in range(count)]


@pytest.mark.parametrize(
    ("precision", "format"), [("float32", "tflite"), ("int8", "tflite"), ("integer", "tflite"), ("bfloat16", "pb")]
)
def test_lite_and_reduced_precision(precision, format, trained, shapes, current, tmp_path):
    options = {"formats": [format], "precision": precision, "images": new_images(480)}
    manifest = torch2pb.convert(trained, out=tmp_path / "b", **options).manifest
    [verdict] = [verdict for verdict in manifest.verdicts if verdict.format == format]
    is_reduced = precision != "float32"
    assert verdict.agreement >= 0.995 if is_reduced else verdict.agreement is None
    assert (max(verdict.errors.values()) > 1e-5) == is_reduced
    assert bool(manifest.needs_current_tensorflow) == (precision == "bfloat16")
    model = tf_runtime.load(tmp_path / "b", format, current)
    for count in (3, 1):
        assert [p.label for p in model.predict([shapes / name / "3.png" for name in SHAPES[:count]])] == SHAPES[:count]
    assert not any("images" in key for key in np.load(tmp_path / "b/vectors.npz"))
    assert "verified" in ok("verify", tmp_path / "b")


def test_a_replay_of_reduced_precision_can_fail(trained, tmp_path):
    bundle = torch2pb.convert(trained, out=tmp_path / "b", precision="int8", images=new_images(480)).bundle
    arrays = np.load(bundle / "vectors.npz")
    np.savez(bundle / "vectors.npz", **{key: x[..., ::-1] if "|reduced|" in key else x for key, x in arrays.items()})
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["checksums"]["vectors.npz"] = checksum(bundle / "vectors.npz")
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    assert call("verify", bundle).status == 1


@pytest.mark.parametrize(("wrong", "passes"), [(2, True), (3, False)])
def test_the_gate_is_at_995_in_a_thousand(wrong, passes, trained, tmp_path, monkeypatch):
    """Of 480 images 420 are judged, so two may get another label."""
    add = Cases.add_held_out

    def with_other_labels(cases, images):
        add(cases, images)
        for scores in cases.all[-1].outputs.values():
            scores[:wrong] = np.roll(scores[:wrong], 1, 1)

    monkeypatch.setattr(Cases, "add_held_out", with_other_labels)
    options = {"out": tmp_path / "b", "precision": "bfloat16", "images": new_images(480)}
    if passes:
        assert torch2pb.convert(trained, **options).manifest.verdicts[0].agreement == 418 / 420
    else:
        with pytest.raises(torch2pb.VerificationError, match="99.29% of 420 held-out images, and 99.5% is needed"):
            torch2pb.convert(trained, **options)
        assert not os.listdir(tmp_path)


def test_too_few_images_are_refused_before_any_work(trained, tmp_path):
    assert "200 different held-out images" in refused(
        "convert", trained, "--out", tmp_path / "b", "--precision", "int8"
    )
    for images in (new_images(7), new_images(10) * 100):
        with pytest.raises(torch2pb.InputError, match="200 different"):
            torch2pb.convert(trained, out=tmp_path / "b", precision="int8", images=images)
    blank_when_calibrating = [np.zeros([9, 9], np.uint8) if n % 8 == 7 else x for n, x in enumerate(new_images(480))]
    with pytest.raises(torch2pb.InputError, match="calibrated on 25 different images or more, and there are 1"):
        torch2pb.convert(trained, out=tmp_path / "b", precision="int8", images=blank_when_calibrating)


# Any model


def denoiser():
    def forward(down, depthwise, up, head, x):
        low = nn.functional.max_pool2d(depthwise(down(x).relu()), 3, 2, 1)
        maps = torch.cat([up(nn.functional.hardswish(low)), x], 1)
        return maps, head(maps.mean([2, 3])).sigmoid()

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 96, 7, padding=3), nn.Conv2d(96, 96, 3, 1, 1, groups=96), nn.ConvTranspose2d(96, 80, 2, 2)
    head = nn.Linear(83, 64)
    nn.init.normal_(head.weight)
    return Fn(forward, *layers, head).eval()


def plain_run(path, feeds, **options):
    """By Lite's own description of integer inputs and outputs."""
    runner = Interpreter(str(path), **options).get_signature_runner()
    for key, details in runner.get_input_details().items():
        scale, zero = details["quantization"]
        feeds = feeds | ({key: np.clip(np.round(feeds[key] / scale) + zero, -128, 127).astype("i1")} if scale else {})
    scales = {key: details["quantization"] for key, details in runner.get_output_details().items()}
    return {key: (y.astype("f") - scales[key][1]) * (scales[key][0] or 1) for key, y in runner(**feeds).items()}


@pytest.mark.parametrize(
    ("precision", "share", "error"),
    [("float16", 0.53, 0.002), ("int8-weights", 0.32, 0.03), ("int8", 0.33, 0.08), ("integer", 0.33, 0.08)],
)
def test_a_model_without_labels_gets_smaller_and_stays_close(precision, share, error, both, tmp_path):
    module, examples, unseen = denoiser(), torch.rand(60, 3, 8, 8), torch.rand(5, 3, 8, 8)
    options = {"precision": precision, "examples": examples, "runtimes": [each.python for each in both[1:]]}
    report = torch2pb.convert(module, examples[:2], tmp_path / "b", **options)
    [verdict] = [verdict for verdict in report.manifest.verdicts if verdict.format == "tflite"]
    assert 1e-5 < verdict.relative_error < error
    assert f"on {30 if precision in ('int8', 'integer') else 60} held-out examples" in str(report)
    path = report.bundle / "model.tflite"
    assert path.stat().st_size < share * 4 * sum(weights.numel() for weights in module.parameters())
    for resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN_REF):
        results = plain_run(path, {"inputs_0": unseen.numpy()}, experimental_op_resolver_type=resolver)
        for number, wanted in enumerate(module(unseen)):
            assert (torch.tensor(results[f"output_{number}"]) - wanted).square().mean().sqrt() < error * wanted.std()
    types = {tensor["dtype"] for tensor in Interpreter(str(path)).get_tensor_details()}
    assert (np.float32 in types) == (precision != "integer")
    assert not any("example" in key for key in np.load(report.bundle / "vectors.npz"))
    assert "verified model.tflite" in ok("verify", report.bundle)


@pytest.mark.parametrize("precision", ["int8", "integer"])
def test_a_recurrent_layer_is_a_loop_unless_it_must_be_all_integers(precision, tmp_path):
    torch.manual_seed(0)
    module = Fn(lambda layer, x: layer(x)[0], nn.GRU(8, 256, batch_first=True)).eval()
    examples = torch.randn(60, 8, 8)
    report = torch2pb.convert(module, examples[:2], tmp_path / "b", precision=precision, examples=examples)
    assert report.verified
    assert ("WHILE" in ok("inspect", report.bundle / "model.tflite")) == (precision == "int8")
    assert (report.bundle / "model.tflite").stat().st_size < 2 * sum(x.numel() for x in module.parameters())


def test_a_first_layer_is_padded_in_int8_so_that_the_two_are_fused(tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 4, 1)).eval()
    examples = torch.rand(60, 3, 8, 8)
    bundle = torch2pb.convert(module, examples[:2], tmp_path / "b", precision="int8", examples=examples).bundle
    model = from_bytes((bundle / "model.tflite").read_bytes())
    [pad] = [node for node in model.nodes if node.operator == "PAD"]
    assert [node.operator for node in model.users()[pad.outputs[0]]] == ["CONV_2D"]


def test_smaller_weights_need_no_examples(tmp_path):
    report = torch2pb.convert(nn.Linear(30, 20), torch.randn(2, 30), tmp_path / "b", precision="float16")
    assert "on the example and made-up inputs, within 1.00%" in str(report)
    assert "verified model.tflite" in ok("verify", report.bundle)


def test_examples_come_from_a_file_by_name_and_the_limit_is_the_users(tmp_path):
    source = tmp_path / "model.py"
    source.write_text(
        "import torch\n"
        "class Scorer(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.table, self.layer = torch.nn.Embedding(50, 16), torch.nn.Linear(16, 16)\n"
        "    def forward(self, words, x):\n"
        "        return self.layer(self.table(words) + x)\n"
        "def build():\n"
        "    return Scorer(), (torch.tensor([1, 2]), torch.randn(2, 16))\n"
    )
    random = np.random.default_rng(0)
    np.savez(tmp_path / "e.npz", x=random.normal(size=[400, 16]), words=random.integers(50, size=400))
    command = ["convert", f"{source}:build", "--out", tmp_path / "b", "--precision", "integer"]
    assert "give --examples" in refused(*command)
    failure = call(*command, "--examples", tmp_path / "e.npz", "--max-error", "0.001")
    assert failure.status == 1 and not (tmp_path / "b").exists()
    assert "on 200 held-out examples, within 10.00%" in ok(*command, "--examples", tmp_path / "e.npz")
    assert "x is quantised, with scale" in ok("inspect", tmp_path / "b/model.tflite")


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        (list(torch.rand(10, 3)) * 9, "needs 50 different examples or more: 25 to calibrate on.* There are 10"),
        (torch.rand(60, 4), r"in example 0, input:0 takes float32 \[\?,3\]"),
        ([(torch.rand(3), torch.rand(3))], "example 0 has 2 inputs, but the model takes input:0"),
        ("file.npz", "examples must be a list"),
    ],
)
def test_unfit_examples_are_refused(examples, cause, tmp_path):
    with pytest.raises(torch2pb.InputError, match=cause):
        torch2pb.convert(nn.Linear(3, 2), torch.rand(2, 3), tmp_path / "b", precision="int8", examples=examples)


def test_an_operator_without_an_integer_kernel_stays_float_or_is_refused(tmp_path):
    module, examples = Fn(lambda layer, x: layer(x).sin(), nn.Linear(9, 9)), torch.rand(99, 9)
    with pytest.raises(torch2pb.InputError, match="SIN has no int8 kernel"):
        torch2pb.convert(module, examples[:2], tmp_path / "b", precision="integer", examples=examples)
    assert torch2pb.convert(module, examples[:2], tmp_path / "b", precision="int8", examples=examples).verified


def test_the_measure_of_error():
    expected = np.array([9, 11, 9, 11, -np.inf, np.nan])
    assert relative_error(expected + 0.25, expected) == 0.25
    assert relative_error(np.nan_to_num(expected), expected) == relative_error(expected * np.nan, expected) == 1
    assert relative_error(np.array([1, 2, 3, 5]), np.array([1, 2, 3, 4])) == 0.25
