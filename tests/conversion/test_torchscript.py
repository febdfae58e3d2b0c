"""Scripted and traced modules, and their files."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tf_runtime
from tests.conversion import jit
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import assert_close, bundle, check
from tests.support import ok, quick_and_swept, refused
from tf_runtime import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout())
        self.up, self.head = nn.ConvTranspose2d(4, 2, 2, 2), nn.Linear(2, 5)

    def forward(self, image):
        y = F.interpolate(self.up(self.layers(image)), scale_factor=2.0, mode="bilinear")
        batch, channels, height, width = y.shape
        rows = y.view(batch, channels, height * width).to(torch.float32)
        return self.head(rows.sum(2) / (height * width)), rows[:, :, : width // 2]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 3, batch_first=True)

    def forward(self, tokens, scale: float = 2.0):
        parts = [self.lstm(self.words(tokens))[0] * scale]
        with torch.no_grad():
            for turn in range(2):
                parts.append(parts[-1].tanh() + turn)
        return {"all": torch.cat(parts, 2), "last": parts[-1][:, -1]}


class BranchOnSize(nn.Module):
    def forward(self, x):
        if x.size(1) > 20:
            return x[:, ::2] * 2
        return x + 1


class BranchOnValue(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x
        return -x


class LoopOverLength(nn.Module):
    def forward(self, x):
        total = x[:, 0]
        for step in range(x.size(1)):
            total = total * x[:, step]
        return total


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(1)

    def forward(self, x):
        self.last = x.sum().view(1)
        return x


def halved_if_long(x):
    return x / 2 if x.size(1) > 20 else x


WAYS = {
    "scripted": lambda module, x: jit.script(module),
    "traced": jit.trace,
    "frozen": lambda module, x: jit.freeze(jit.script(module)),
}


@pytest.mark.parametrize("way", quick_and_swept(WAYS, "traced"))
def test_a_network_keeps_its_free_sizes(way, both):
    x = torch.randn(2, 3, 10, 12)
    others = [(torch.randn(1, 3, 7, 15),), (torch.randn(3, 3, 16, 6),)]
    check(WAYS[way](Network().eval(), x), (x,), both, others, dynamic_axes={"image": [0, 2, 3]})


def test_lists_dicts_defaults_and_a_recurrent_layer_of_free_length(both):
    tokens = [(torch.randint(9, shape),) for shape in [(2, 5), (1, 1), (3, 11)]]
    check(jit.script(Reader()), tokens[0], both, tokens, dynamic_axes={"tokens": [0, 1]})


def test_a_scripted_transformer(current):
    module = jit.script(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval())
    check(module, (torch.randn(2, 5, 8),), [current], [(torch.randn(3, 7, 8),)], dynamic_axes={"src": [0, 1]})


@pytest.mark.parametrize("kind", ["a child", "a function"])
def test_a_scripted_branch_on_a_size_converts_both_ways(kind, current):
    if kind == "a child":
        module = Fn(lambda child, x: child(x), jit.script(BranchOnSize()))
    else:
        module = Fn(jit.script(halved_if_long))
    others = [(torch.randn(1, length),) for length in (20, 21, 50)]
    check(module, (torch.randn(2, 9),), [current], others, dynamic_axes={"inputs_0": [0, 1]})
    assert all(isinstance(child, torch.jit.ScriptModule) for child in module.layers)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (BranchOnValue, r"branches on a tensor's value, at .*test_torchscript.py:\d+: if x.sum"),
        (LoopOverLength, r"(?s)tied to size 4 along axis 1.*test_torchscript.py:\d+: "),
        (Counter, "keeps state: it sets self.last"),
    ],
)
def test_what_a_trace_would_fix_is_refused_with_its_line(kind, message, current, tmp_path):
    with pytest.raises(InputError, match=message):
        bundle(jit.script(kind()), torch.randn(2, 4), tmp_path / "b", [current], {"x": [0, 1]})


def test_a_file_is_loaded_only_on_trust(warm, current, tmp_path):
    module, x = Network().eval(), torch.randn(3, 3, 8, 8)
    jit.script(module).save(tmp_path / "model.pt")
    words = ["convert", tmp_path / "model.pt", "--out", tmp_path / "b"]
    assert "--trust-code" in refused(*words, "--input-shape", "1,3,8,8")
    assert "--input-shape" in refused(*words, "--trust-code")
    ok(*words, "--trust-code", "--input-shape", "1,3,8,8")
    actual = tf_runtime.load(tmp_path / "b", None, current).run({"image": x.numpy()})
    assert_close(np.asarray(actual["output_0:0"]), module(x)[0].detach().numpy())


def test_a_file_of_weights_alone_is_told_what_it_needs(tmp_path):
    torch.save(Network().state_dict(), tmp_path / "model.pt")
    assert "--weights" in refused("convert", tmp_path / "model.pt", "--out", tmp_path / "b")
