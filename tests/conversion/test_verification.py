"""Verification catches faults that are planted, and says where they are."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from conversion.fitting.network import Network
from conversion.lowering.registry import RULES
from conversion.lowering.rules import convolution
from conversion.sources.pytorch import translations
from tests.conversion.parity import bundle
from tests.support import call, ok, snapshot
from tf_runtime import VerificationError
from tf_runtime.comparison import compare


def fails(trained, out):
    result = call("convert", trained, "--out", out)
    assert result.status == 1, result
    return result.err


def swap_kernel_axes(monkeypatch):
    right = convolution._kernel
    monkeypatch.setattr(convolution, "_kernel", lambda weights: convolution.g.transpose(right(weights), [1, 0, 2, 3]))


def test_a_swapped_weight_layout(trained, warm, tmp_path, monkeypatch):
    swap_kernel_axes(monkeypatch)
    assert "ONNX to TensorFlow is at fault. The first layer to differ is network.0.0 (Conv)" in fails(
        trained, tmp_path / "b"
    )
    assert not list(tmp_path.iterdir())


def test_a_dropped_normalisation(trained, warm, tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, ("", "Sub"), [dataclasses.replace(RULES["", "Sub"][0], function=lambda x, mean: x)])
    assert "top-level module (Sub)" in fails(trained, tmp_path / "b")


def test_a_wrong_name(trained, warm, tmp_path, monkeypatch):
    right = Network.lowered

    def misnamed(network, *target):
        graph_def, contract = right(network, *target)
        graph_def.node[-1].name = "FullyConnected/Softmax"
        return graph_def, contract

    monkeypatch.setattr(Network, "lowered", misnamed)
    message = fails(trained, tmp_path / "b")
    assert "no tensor FullyConnected_1/Softmax:0" in message and "its outputs: FullyConnected/Softmax:0" in message


def test_a_failure_leaves_the_previous_bundle(trained, warm, tmp_path, monkeypatch):
    ok("convert", trained, "--out", tmp_path / "b")
    before = snapshot(tmp_path)
    swap_kernel_axes(monkeypatch)
    fails(trained, tmp_path / "b")
    assert snapshot(tmp_path) == before


def test_a_fault_of_the_exporter_is_told_apart(both, tmp_path, monkeypatch):
    monkeypatch.setitem(translations.TRANSLATIONS, torch.ops.aten.tanh.default, lambda x: translations.op.Sigmoid(x))
    network = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.ReLU(), nn.Tanh()), nn.Linear(4, 2))
    with pytest.raises(VerificationError, match=r"PyTorch to ONNX is at fault. The first layer to differ is 1\.1\."):
        bundle(network, torch.randn(2, 3), tmp_path / "b", both)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_the_tolerance_scales_with_the_values(scale):
    values = (np.random.default_rng(0).normal(size=100) * scale).astype(np.float32)
    assert not compare(values + np.float32(2e-5 * scale), values).problem
    assert compare(values + np.float32(1e-3 * scale), values).problem


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([np.nan, 1], [1, 1]),
        ([1, 1], [np.inf, 1]),
        ([-np.inf, 1], [np.inf, 1]),
        ([-1e9] * 9 + [1, 2.1], [-1e9] * 9 + [1, 2]),
    ],
)
def test_nan_infinity_and_masks_hide_nothing(actual, expected):
    assert compare(np.float32(actual), np.float32(expected)).problem
    assert not compare(np.float32(expected), np.float32(expected)).problem


def test_softmax_does_not_hide_an_error_in_the_logits():
    right, wrong = (torch.tensor([[20.0, low, 0]]).softmax(1).numpy() for low in (1.0, 1.5))
    assert np.abs(right - wrong).max() < 1e-8 and compare(wrong, right).problem


def test_zeros_do_not_pass_for_a_float16_softmax():
    right = torch.randn(2, 1000, generator=torch.Generator().manual_seed(0)).div(3).softmax(1).half().numpy()
    assert compare(np.zeros_like(right), right).problem and compare(right[::-1], right).problem
