"""Verification catches every planted fault, and refuses no sound model."""

import numpy as np
import onnx
import pytest
import torch
import torchvision
from onnxruntime import quantization
from torch import nn
from torch.nn import functional as F

import torch2pb
from conversion.writers import formats
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import bundle
from tf_runtime import VerificationError


def exported_as(wrong, right):
    """A step that computes one thing in PyTorch, and another in the export."""
    return Fn(lambda *inputs: (wrong if torch.compiler.is_exporting() else right)(*inputs))


def same(x):
    return x


def deep():
    """Untrained, so that its result hardly depends on its input."""
    layers = [layer for _ in range(14) for layer in (nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers[:-1], nn.AdaptiveAvgPool2d(1), nn.Flatten())


def classes(scores):
    return nn.Sequential(nn.Flatten(), nn.Linear(4 * 6 * 7, 5), scores, Fn(lambda x: x.argmax(1)))


def half_softmax(last):
    return nn.Sequential(nn.Flatten(), nn.Linear(4 * 6 * 7, 1000), Fn(lambda x: (x / 4).softmax(1).half()), last)


def first_of_equals(x):
    return x.shape[1] - 1 - x.flip(1).argmax(1)


# Each takes [N,4,6,7] images.
FAULTS = {
    "constant scores behind a class": lambda: classes(exported_as(lambda x: x * 0, same)),
    "zeros for a float16 softmax": lambda: half_softmax(exported_as(lambda x: x * 0, same)),
    "a deep network that ignores its input": lambda: nn.Sequential(exported_as(lambda x: x * 0, same), deep()),
    "a deep network whose input is flipped": lambda: nn.Sequential(exported_as(lambda x: x.flip(3), same), deep()),
    "a deep network whose input is clipped": lambda: nn.Sequential(exported_as(lambda x: x * 1.01, same), deep()),
    "one part in a thousand": lambda: nn.Sequential(nn.Conv2d(4, 4, 3), exported_as(lambda x: x * 1.001, same)),
    "one value of many": lambda: exported_as(lambda x: x + (torch.arange(168) == 77).view(4, 6, 7) * 0.01, same),
    "> for >=": lambda: exported_as(lambda x: x > 0, lambda x: x >= 0),
    "a lost epsilon": lambda: exported_as(lambda x: x / x.abs(), lambda x: x / (x.abs() + 1e-12)),
    "the last of equal scores": lambda: exported_as(first_of_equals, lambda x: x.argmax(1)),
    "halves rounded up": lambda: exported_as(lambda x: (x + 0.5).floor(), torch.round),
    "an overflowing softplus": lambda: exported_as(lambda x: x.exp().log1p(), F.softplus),
    "a fault beside a sensitive step": lambda: nn.Sequential(
        nn.Conv2d(4, 4, 3), Fn(lambda x: (x * 300).sin()), exported_as(lambda x: x + 0.05, same)
    ),
    "one step of quantisation": lambda: nn.Sequential(
        nn.Conv2d(4, 4, 3), exported_as(lambda x: (x * 40).floor() / 40, lambda x: (x * 40).round() / 40)
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, current, tmp_path):
    torch.manual_seed(0)
    with pytest.raises(VerificationError):
        bundle(FAULTS[name](), torch.randn(2, 4, 6, 7), tmp_path / "b", [current])
    assert not list(tmp_path.iterdir())


@pytest.mark.sweep
def test_untrained_googlenet_does_not_pass_without_its_input(current, tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.googlenet(init_weights=True)
    image = torch.randn(1, 3, 64, 64)
    assert "inner layers compared" in str(bundle(network, image, tmp_path / "b", [current]))
    with pytest.raises(VerificationError):
        bundle(nn.Sequential(exported_as(lambda x: x * 0, same), network), image, tmp_path / "c", [current])


def test_a_saved_file_that_ignores_the_input_of_a_deep_network_is_caught(current, tmp_path, monkeypatch):
    write = formats.WRITERS["pb"].write

    def blinded(converted, *where):
        graph_def = converted.graph_def
        kernel = next(node.input[1] for node in graph_def.node if node.op == "Conv2D")
        tensor = next(node for node in graph_def.node if node.name == kernel).attr["value"].tensor
        tensor.tensor_content = bytes(len(tensor.tensor_content))
        write(converted, *where)

    monkeypatch.setitem(formats.WRITERS, "pb", formats.Writer(blinded))
    with pytest.raises(VerificationError, match="large values"):
        bundle(deep(), torch.randn(2, 4, 6, 7), tmp_path / "b", [current])


def test_a_graph_that_would_lose_nan_stops_at_it_instead(both, tmp_path):
    report = bundle(exported_as(lambda x: x.nan_to_num(), same), torch.randn(2, 3), tmp_path / "b", both)
    assert report.manifest.conditions == ["inputs_0 is finite"]
    for runtime in both:
        runtime.open(tmp_path / "b/frozen_model.pb")
        with pytest.raises(torch2pb.InputError, match="is_finite"):
            runtime.run({"inputs_0": [[1, np.nan, 2]]}, ["output"])


def nearly_equal_scores(last):
    dense = nn.Linear(168, 400)
    dense.weight.data[200:] = dense.weight.data[:200] * (1 + 3e-7 * torch.randn(200, 168))
    dense.bias.data[200:] = dense.bias.data[:200]
    dense.weight.data[100:200], dense.weight.data[300:] = torch.randn(2, 100, 168)
    return nn.Sequential(nn.Flatten(), dense, last), torch.randn(2, 4, 6, 7)


def boxes():
    corners = torch.rand(3, 2) * 8
    return torch.cat([corners, corners + 1 + 4 * torch.rand(3, 2)], 1)


def normalised():
    return nn.Sequential(nn.Conv2d(4, 8, 3), nn.Conv2d(8, 8, 3), nn.InstanceNorm2d(8, 1e-9), nn.Conv2d(8, 2, 1))


# Each gives a module and its example.
SOUND = {
    "the mean of a large plain map": lambda: (
        nn.Sequential(nn.Conv2d(3, 6, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 1001)),
        torch.randn(1, 3, 224, 224),
    ),
    "a deep network": lambda: (deep(), torch.randn(2, 4, 6, 7)),
    "a class alone": lambda: (classes(nn.Identity()), torch.randn(2, 4, 6, 7)),
    "a float16 softmax": lambda: (half_softmax(nn.Identity()), torch.randn(2, 4, 6, 7)),
    "a zero example that is normalised": lambda: (normalised(), torch.zeros(1, 4, 9, 9)),
    "a sigmoid of 3e-5": lambda: (Fn(lambda x: (x / 4 - 10.4).sigmoid()), torch.randn(2, 50)),
    "near ties in topk": lambda: nearly_equal_scores(Fn(lambda x: x.topk(150))),
    "near ties in a gather": lambda: nearly_equal_scores(Fn(lambda x: torch.arange(400.0)[x.argsort(1)[:, :160]])),
    "a threshold": lambda: (
        nn.Sequential(nn.Conv2d(4, 32, 3), Fn(lambda x: x.mul(50).round())),
        torch.randn(2, 4, 64, 64),
    ),
    "a sensitive step": lambda: (nn.Sequential(nn.Linear(300, 99), Fn(lambda x: (x * 900).sin())), torch.randn(2, 300)),
    "roi_align": lambda: (Fn(lambda x, b: torchvision.ops.roi_align(x, [b], 2)), (torch.randn(1, 2, 12, 14), boxes())),
    "squeeze() at batch 1": lambda: (Fn(lambda x: F.adaptive_avg_pool2d(x, 1).squeeze()), torch.randn(1, 4, 6, 7)),
    "positive inputs only": lambda: (Fn(lambda x: x.log() + x.sqrt()), torch.rand(2, 9) + 1),
    "bytes": lambda: (Fn(lambda x: (x * 50 + 128).to(torch.uint8)), torch.randn(2, 9)),
    "an additive mask": lambda: (
        Fn(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask)),
        (torch.randn(2, 3, 5, 4), torch.full([5, 5], -torch.inf).triu(1)),
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_is_verified(name, both, tmp_path):
    torch.manual_seed(0)
    module, example = SOUND[name]()
    axes = {"inputs_1": [0]} if name == "roi_align" else None
    assert bundle(module, example, tmp_path / "b", both, axes).verified


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_onnx_model_is_verified(form, warm, tmp_path):
    torch.manual_seed(0)
    layers = [layer for _ in range(3) for layer in (nn.Conv2d(16, 16, 3), nn.ReLU())]
    network, images = nn.Sequential(*layers, nn.Conv2d(16, 16, 1)), torch.randn(9, 1, 16, 48, 48)
    torch.onnx.export(network, (images[0],), tmp_path / "f.onnx", dynamo=False, input_names=["x"])

    class Reader(quantization.CalibrationDataReader):
        batches = iter(images.numpy())

        def get_next(self):
            return next(({"x": batch} for batch in self.batches), None)

    if form == "dynamic":
        quantization.quantize_dynamic(
            tmp_path / "f.onnx", tmp_path / "q.onnx", weight_type=quantization.QuantType.QUInt8
        )
    else:
        options = {"quant_format": quantization.QuantFormat[form], "reduce_range": True}
        quantization.quantize_static(tmp_path / "f.onnx", tmp_path / "q.onnx", Reader(), **options)
    assert "Quantize" in str([node.op_type for node in onnx.load(tmp_path / "q.onnx").graph.node])
    assert torch2pb.convert(tmp_path / "q.onnx", out=tmp_path / "b", runtimes=warm[1:]).verified


def test_the_verdict_says_which_tolerance_was_used(current, tmp_path):
    torch.manual_seed(0)
    plain = bundle(nn.Linear(3, 4), torch.randn(2, 3), tmp_path / "a", [current])
    assert str(plain.manifest.verdicts[0]).endswith("relative tolerance 2.0e-04")
    [widened] = bundle(*SOUND["a sensitive step"](), tmp_path / "b", [current]).manifest.verdicts
    assert widened.tolerance > 1e-3 and f"relative tolerance {widened.tolerance:.1e}" in str(widened)


def test_what_rounding_decides_is_not_called_verified(current, tmp_path):
    torch.manual_seed(0)
    chaotic = nn.Sequential(nn.Linear(300, 99), Fn(lambda x: (x * 1e8).sin()))
    with pytest.raises(VerificationError, match="rounding alone changes most of output"):
        bundle(chaotic, torch.randn(2, 300), tmp_path / "b", [current])
