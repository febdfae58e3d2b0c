"""Decomposing node by node gives the graph that tracing again gives, and declines where it could not."""

import collections

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from conversion.lowering.walk import lower
from conversion.sources.pytorch import export
from conversion.sources.pytorch.calling import Arguments, Flat
from conversion.sources.pytorch.guards import sizes_may_be_one
from conversion.sources.pytorch.piecewise import decomposed_piecewise
from tests.conversion.everyday_networks import Reader, UNet
from tests.conversion.parity import assert_close


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def masked(x):
    keep = (x > 0) & (x.to(torch.float64) < 1)
    first, second = torch.where(keep, x, 0.5).transpose(1, 2).reshape(x.shape[0], -1).chunk(2, 1)
    return functional.dropout(first.exp(), training=False, inplace=True).mul_(second).relu_()


def seen_through_a_view(x):
    y = x + 1
    row = y[:, 0]
    y.relu_()
    return row * 2


def changed_through_a_view(x):
    y = x + 1
    y.flatten(1).mul_(3)
    return y * 2


def changed_by_a_wider_type(x):
    return (x + 1).add_(x.double()) * 2


EVERYDAY = {
    "attention": (lambda: torchvision.models.vision_transformer.Encoder(5, 1, 3, 12, 24, 0, 0), (2, 5, 12), [0]),
    "shuffle": (lambda: torchvision.models.shufflenetv2.InvertedResidual(8, 8, 1), (2, 8, 4, 4), [0, 2]),
    "residual": (lambda: torchvision.models.resnet.BasicBlock(8, 8), (2, 8, 4, 4), [0]),
    "unet": (UNet, (2, 3, 8, 8), [0, 2, 3]),
    "lstm": (Reader, (2, 1, 32, 16), [0]),
    "masked": (lambda: Function(masked), (2, 4, 6), [0]),
}


@pytest.fixture
def results(monkeypatch):
    """What each decomposition by pieces gave."""
    seen = []
    monkeypatch.setattr(
        export, "decomposed_piecewise", lambda *args: seen.append(decomposed_piecewise(*args)) or seen[-1]
    )
    return seen


def traced(module, x, free_axes):
    with sizes_may_be_one():
        return export.trace(Flat(module.eval(), Arguments((x,), {})), [x], [free_axes])


def answer(program, x):
    return program.module(check_guards=False)(x.clone())[0].detach().numpy()


@pytest.mark.parametrize("name", EVERYDAY)
def test_an_everyday_network_is_not_traced_again_and_gets_the_same_graph(name, results, monkeypatch):
    torch.manual_seed(0)
    build, shape, free_axes = EVERYDAY[name]
    module = build()
    program = traced(module, torch.randn(shape), free_axes)
    code = program.graph_module.code
    by_pieces = lower(export.to_onnx(program))
    assert results[0] is not None and program.graph_module.code == code
    if name != "lstm":  # whose ONNX operator PyTorch cannot run
        x = torch.randn(3, *shape[1:])
        assert_close(answer(results[0], x), module(x).detach().numpy())

    monkeypatch.setattr(export, "decomposed_piecewise", lambda *_: None)
    whole = lower(export.to_onnx(program))
    counts = [collections.Counter(node.op for node in graph.node) for graph in (by_pieces, whole)]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    "function",
    [seen_through_a_view, changed_through_a_view, changed_by_a_wider_type, lambda x: x.relu_() + 1, torch.lgamma],
)
def test_a_change_that_could_be_seen_or_a_decomposition_needs_the_whole_trace(function, results):
    export.to_onnx(traced(Function(function), torch.randn(2, 4, 6), [0]))
    assert results == [None]
