"""Models that went through torch.ao.quantization, and bfloat16 modules."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.nn import functional as F

import tf_runtime
from tests.conversion import jit
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close, bundle, check
from tests.support import quick_and_swept
from tf_runtime import InputError, VerificationError

pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch deprecates all of this


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.quantise, self.dequantise = quantization.QuantStub(), quantization.DeQuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(inplace=True), nn.Hardswish())
        self.sum, self.product, self.joint = (torch.ao.nn.quantized.FloatFunctional() for _ in range(3))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 10))

    def forward(self, image):
        x = self.stem(self.quantise(image))
        y = self.sum.add_relu(x, self.block(x))
        return self.dequantise(self.head(self.joint.cat([y, self.product.mul(y, x.sigmoid())], 1)))


def images(count=2, size=(10, 14)):
    return torch.randn(count, 3, *size)


def calibrated(module, inputs=images):
    for _ in range(4):
        module(inputs(8))
    return module.eval()


def prepared():
    torch.manual_seed(0)
    module = Network()
    module.qconfig = quantization.get_default_qat_qconfig("x86")
    quantization.fuse_modules_qat(module, ["stem.0", "stem.1", "stem.2"], inplace=True)
    return calibrated(quantization.prepare_qat(module))


def prepared_by_fx():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(2), nn.Conv1d(6, 4, 3, 2), nn.Linear(47, 5)
    mapping = quantization.get_default_qat_qconfig_mapping("x86")
    return calibrated(quantize_fx.prepare_qat_fx(nn.Sequential(*layers), mapping, (images(),)))


def assert_matches(module, oracle, inputs, runtimes, out, **options):
    """A tie may fall the other way, so a few values may be a step off. A float model would be off in nearly all."""
    report = bundle(module, inputs(2), out, runtimes, **options)
    x = inputs(32)
    expected = oracle(x).detach().numpy()
    for runtime in runtimes:
        [actual] = (
            tf_runtime.load(out, None, runtime).run({report.manifest.contract.inputs[0].name: x.numpy()}).values()
        )
        errors = np.abs(actual - expected) / np.ptp(expected)
        assert np.mean(errors < 1e-5) > 0.9 and errors.max() < 0.03
    return report


CONVERTED = {
    "eagerly": lambda: quantization.convert(prepared()),
    "by FX": lambda: quantize_fx.convert_fx(prepared_by_fx()),
    "and scripted": lambda: jit.script(quantization.convert(prepared())),
}


@pytest.mark.parametrize("way", quick_and_swept(CONVERTED, "eagerly"))
def test_a_converted_model_gives_the_answers_of_pytorchs_kernels(way, both, tmp_path):
    module = CONVERTED[way]()
    assert_matches(module, module, images, both, tmp_path / "b")


@pytest.mark.parametrize("build", quick_and_swept([prepared, prepared_by_fx], prepared))
def test_a_prepared_model_keeps_its_ranges(build, both, tmp_path):
    module = build()
    before, frozen = copy.deepcopy(module.state_dict()), copy.deepcopy(module).apply(quantization.disable_observer)
    assert "ranges were kept" in str(assert_matches(module, frozen, images, both, tmp_path / "b"))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_model_that_has_seen_no_data_is_refused(current, tmp_path):
    with pytest.raises(InputError, match="no range to quantise by"):
        bundle(quantization.FakeQuantize(), torch.randn(2, 3), tmp_path / "b", [current])


DYNAMIC = {
    "Linear": (lambda a, b, x: b(a(x).relu()), nn.Linear(6, 16), nn.Linear(16, 4)),
    "LSTM": (lambda lstm, x: lstm(x)[0], nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)),
    "GRU": (lambda gru, x: gru(x)[1][0], nn.GRU(6, 5, batch_first=True)),
    "LSTMCell": (lambda cell, x: torch.cat(cell(x[:, 1], cell(x[:, 0])), 1), nn.LSTMCell(6, 5)),
}


@pytest.mark.parametrize(("name", "dtype"), [*((name, torch.qint8) for name in DYNAMIC), ("Linear", torch.float16)])
def test_quantize_dynamic(name, dtype, both, tmp_path):
    torch.manual_seed(0)
    for layer in DYNAMIC[name][1:]:
        layer.reset_parameters()
    module = quantization.quantize_dynamic(Fn(*DYNAMIC[name]), dtype=dtype)
    assert_matches(module, module, lambda count: torch.randn(count, 3, 6), both, tmp_path / "b")


@pytest.mark.sweep
@pytest.mark.parametrize("change", [quantization.quantize_dynamic, copy.copy], ids=["quantised", "float"])
def test_an_lstm_has_a_free_length_and_passes_with_its_gates_saturated(change, both):
    torch.manual_seed(0)
    module = change(Fn(lambda lstm, x: lstm(x)[0], nn.LSTM(6, 5, bidirectional=True)))
    others = [(torch.randn(length, batch, 6),) for length, batch in [(1, 1), (9, 3)]]
    check(module, (torch.randn(4, 2, 6),), both, others, dynamic_axes={"inputs_0": [0, 1]})


def test_a_quantised_embedding(current):
    options = {nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    check(
        quantization.quantize_dynamic(nn.Sequential(nn.Embedding(9, 8)), options),
        (torch.randint(9, (2, 5)),),
        [current],
    )


# Untrained, its output ignores its input, and one inner value rounds in a way that verification does not foresee.
FALSELY_REFUSED = pytest.param("mobilenet_v3_large", marks=pytest.mark.xfail(raises=VerificationError, strict=False))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["resnet18", FALSELY_REFUSED, "shufflenet_v2_x0_5"])
def test_torchvisions_quantised_models(name, current, tmp_path):
    """PyTorch's own engines round a few values differently, and a deep network spreads that to a few steps."""
    torch.manual_seed(0)
    module, x = getattr(torchvision.models.quantization, name)(num_classes=100), images(8, (64, 64))
    if name == "resnet18":
        path = pytest.importorskip("huggingface_hub").hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        module = torchvision.models.quantization.resnet18()
        module.load_state_dict(safetensors.torch.load_file(path))
    module.eval().fuse_model()
    module.qconfig = quantization.get_default_qconfig("x86")
    module = quantization.convert(calibrated(quantization.prepare(module), lambda count: images(count, (64, 64))))
    bundle(module, x[:2], tmp_path / "b", [current])
    [actual] = tf_runtime.load(tmp_path / "b", None, current).run({"x": x.numpy()}).values()
    np.testing.assert_allclose(actual, module(x), atol=0.04 * np.ptp(module(x).numpy()))


def test_a_bfloat16_module_is_fed_and_fetched_in_float32(both, tmp_path):
    offset = torch.tensor(0.5, dtype=torch.bfloat16)
    module = Fn(lambda a, b, x: b(F.gelu(a(x.to(torch.bfloat16)).float()).bfloat16() + offset), *DYNAMIC["Linear"][1:])
    module, x = copy.deepcopy(module).bfloat16(), torch.randn(5, 6)
    assert "bfloat16 became float32" in str(bundle(module, x[:2].bfloat16(), tmp_path / "b", both))
    assert all(weight.dtype == torch.bfloat16 for weight in module.parameters())
    first, second = copy.deepcopy(module).float().layers
    for runtime in both:
        [actual] = tf_runtime.load(tmp_path / "b", None, runtime).run({"inputs_0": x.numpy()}).values()
        assert_close(actual, second(F.gelu(first(x)) + 0.5).detach().numpy())
        np.testing.assert_allclose(actual, module(x).float().detach(), atol=0.02)
