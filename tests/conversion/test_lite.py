"""TensorFlow Lite: whole models, run by a plain client of the standalone interpreter, against PyTorch."""

import json
import sys

import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from torch import nn
from torch.utils import _pytree as pytree

import tf_runtime
import torch2pb
from tests.conversion import everyday_networks, fault_cases, reported_cases
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import another_batch, assert_close, bundle
from tests.support import SHAPES, call, drawing, ok, refused, script
from tf_runtime import InputError

pytestmark = [pytest.mark.usefixtures("warm"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check_lite(module, args, folder, runtimes, others=None, tolerance=1e-4, **options):
    """Gives the report. `others` are argument tuples to try, by default a larger batch and then the example."""
    report = bundle(module.eval(), args, folder / "b", runtimes, formats=["tflite"], **options)
    contract = report.manifest.contract
    inputs, outputs = ([spec.name[:-2] for spec in specs] for specs in (contract.inputs, contract.outputs))
    interpreter = Interpreter(str(report.bundle / "model.tflite"))
    [signature] = interpreter.get_signature_list().values()
    assert signature == {"inputs": sorted(inputs), "outputs": sorted(outputs)}
    runner = interpreter.get_signature_runner()
    for arguments in others or [tuple(map(another_batch, args)), args]:
        results = runner(**{name: x.numpy() for name, x in zip(inputs, arguments, strict=True)})
        for name, wanted in zip(outputs, pytree.tree_leaves(module(*arguments)), strict=True):
            assert_close(results[name], wanted.detach().numpy(), tolerance)
    return report


def operators_of(report):
    return ok("inspect", report.bundle / "model.tflite", "--json")["operators"]


def test_lites_own_operators_are_used_and_an_old_runtime_skips_the_file(both, tmp_path):
    layers = [
        nn.Conv2d(4, 8, 3, 2, 1, groups=2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, groups=8, dilation=2),
    ]
    module = nn.Sequential(*layers, nn.Hardswish(), nn.Flatten(), nn.Linear(32, 5), nn.GELU())
    report = check_lite(module, (torch.randn(2, 4, 12, 12),), tmp_path, both)
    operators = operators_of(report)
    assert [operators[name] for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "HARD_SWISH", "GELU")] == [1, 1, 1, 1]
    assert not operators.keys() & {"ADD", "MUL", "RELU", "CONCATENATION"}
    assert "verified model.tflite in LiteRT 2." in str(report)
    if len(both) > 1:
        assert "skipped model.tflite in TensorFlow 1.15" in str(report)
        assert "skipped model.tflite" in ok("verify", report.bundle, "--runtime", both[1].python)


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("axes", [[0], [0, 1]])
def test_a_recurrent_layer_keeps_no_state_between_calls(cell, axes, current, tmp_path):
    module = Fn(lambda layer, x: layer(x), cell(3, 4, batch_first=True, bidirectional=True))
    shapes = [(2, 5, 3), (2, 5, 3), (3, 9 if 1 in axes else 5, 3), (1, 1 if 1 in axes else 5, 3)]
    others = [(torch.randn(shape),) for shape in shapes]
    report = check_lite(module, others[0], tmp_path, [current], others, dynamic_axes={"inputs_0": axes})
    assert ("WHILE" in operators_of(report)) == (1 in axes)


def test_free_sizes_are_divided(current, tmp_path):
    def forward(conv, x):
        y = nn.functional.max_pool2d(conv(x), 2, ceil_mode=True)
        return nn.functional.interpolate(y, size=(x.shape[2] // 3, x.shape[3]), mode="bilinear")[..., : x.shape[3] // 2]

    others = [(torch.randn(shape),) for shape in [(2, 3, 12, 14), (1, 3, 31, 9)]]
    axes = {"inputs_0": [0, 2, 3]}
    check_lite(Fn(forward, nn.Conv2d(3, 4, 3, 2, 1)), others[0], tmp_path, [current], others, dynamic_axes=axes)


def test_an_output_may_be_an_input_a_constant_or_another_output(current, tmp_path):
    module = Fn(lambda x, unused: (x, torch.arange(3), *[x + 1] * 2))
    check_lite(module, (torch.randn(2, 3), torch.randn(2, 1)), tmp_path, [current])


def test_what_lite_lacks_is_refused_by_module(current, tmp_path):
    module = nn.Sequential(nn.Linear(3, 3), nn.Sequential(Fn(lambda x: torch.linalg.det(x) + 1)))
    with pytest.raises(InputError, match=r"Lite cannot run this model:\n  it has no operator for \w+, in 1\.0\n"):
        bundle(module, (torch.randn(2, 3, 3),), tmp_path / "b", [current], formats=["tflite"])
    assert not list(tmp_path.iterdir())


def test_the_reports_client_labels_images(trained, shapes, tmp_path):
    images = [shapes / shape / "1.png" for shape in SHAPES]
    drawings = [drawing(SHAPES[seed % 3], 1000 + seed) for seed in range(240)]
    torch2pb.convert(trained, out=tmp_path / "float32", formats=["tflite"], verify=False)
    torch2pb.convert(trained, out=tmp_path / "integer", precision="integer", images=drawings, verify=False)
    printed = script(sys.executable, "run_samples.py", tmp_path / "float32", tmp_path / "integer", "--", *images)
    assert [clients["tflite"] for clients in json.loads(printed)] == [SHAPES, SHAPES]


def test_inspect_describes_a_file_and_refuses_a_damaged_one(current, tmp_path):
    options = {"formats": ["tflite"], "verify": False, "input_names": ["x"], "output_names": ["y"]}
    path = bundle(nn.Linear(3, 2), torch.randn(2, 3), tmp_path / "b", [current], **options).bundle / "model.tflite"
    described = ok("inspect", path)
    for line in ["8 weights", "x float32 [?,3]", "signature serving_default", "fetch  y = y", "FULLY_CONNECTED 1"]:
        assert line in described
    content, random = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 12, len(content) // 3):
        path.write_bytes(content[:length])
        assert "TensorFlow Lite model" in refused("inspect", path)
    for _ in range(200):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(8, len(content), 4)] = random.integers(256, size=4)
        path.write_bytes(damaged.tobytes())
        assert call("inspect", path).status in (0, 2)


def test_a_network_is_joined_to_an_old_front_and_back(shared, current, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.GELU()).eval()
    images = torch.rand(2, 3, 5, 7)
    torch2pb.convert(module, images, tmp_path / "b", like=shared / "deployed/made-mask-argmax.pb", formats=["tflite"])
    fed, wanted = images.permute(0, 2, 3, 1).numpy(), module(images).argmax(1).numpy()
    runner = Interpreter(str(tmp_path / "b/model.tflite")).get_signature_runner()
    assert_close(runner(image=fed)["mask"], wanted)
    assert_close(tf_runtime.load(tmp_path / "b", "tflite", current).run({"image:0": fed})["mask:0"], wanted)


def test_an_old_front_that_lite_lacks_is_refused_by_node(shared, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 5, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    old = shared / "deployed/made-jpeg-contents.pb"
    with pytest.raises(InputError, match="it has no operator for DecodeJpeg, in Decode\n"):
        torch2pb.convert(module, torch.rand(1, 3, 32, 32), tmp_path / "b", like=old, formats=["tflite"])


@pytest.mark.sweep
@pytest.mark.parametrize("name", everyday_networks.NETWORKS)
def test_everyday_networks(name, current, tmp_path):
    check_lite(*everyday_networks.make(name), tmp_path, [current], tolerance=1e-3)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["bert", "gpt2", "whisper"])
def test_transformers(name, current, tmp_path):
    from tests.conversion import tiny_transformers

    model = getattr(tiny_transformers, name)()
    if name == "whisper":
        module, others = Fn(lambda encoder, x: encoder(x)[0], model.model.encoder), None
        example, axes = (torch.randn(2, 8, 20),), None
    else:
        module = Fn(lambda model, words, mask: model(words, attention_mask=mask, use_cache=False)[0], model)
        shapes = [(2, 7), (3, 12), (1, 1)]
        others = [(torch.randint(tiny_transformers.WORDS, shape), torch.ones(shape, dtype=int)) for shape in shapes]
        others[1][1][0, -4:] = 0
        example, axes = others[0], {"inputs_0": [0, 1], "inputs_1": [0, 1]}
    check_lite(module, example, tmp_path, [current], others, dynamic_axes=axes)


@pytest.mark.sweep
def test_yolo(current, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "1")
    from ultralytics import YOLO

    from tests.conversion.test_zoo import settled

    yolo = YOLO("yolo11n.yaml")
    network = settled(yolo.model, (3, 128, 128))
    report = bundle(yolo, torch.rand(1, 3, 64, 96), tmp_path / "b", [current], formats=["tflite"])
    images = torch.rand(3, 3, 160, 64)
    actual = Interpreter(str(report.bundle / "model.tflite")).get_signature_runner()(x=images.numpy())["output_0"]
    assert_close(actual, network(images)[0].detach().numpy(), 1e-3)


REFUSED = {"fourier_unit_free_size", "matrix_inverse"}
SMALL_CASES = fault_cases.CASES | reported_cases.CASES


@pytest.mark.sweep
@pytest.mark.parametrize("name", SMALL_CASES)
def test_the_small_cases_are_verified_or_refused(name, current, tmp_path):
    def convert():
        axes = reported_cases.DYNAMIC_AXES.get(name)
        return bundle(*SMALL_CASES[name](), tmp_path / "b", [current], axes, formats=["tflite"])

    if name in REFUSED:
        with pytest.raises(InputError, match="TensorFlow Lite cannot run this model"):
            convert()
    else:
        assert [verdict.format for verdict in convert().manifest.verdicts] == ["pb", "tflite"]
