"""NaN and infinity around learnt layers: the graph equals PyTorch or stops, and ordinary networks stay plain."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.conversion.edges import NOT_FINITE, Converted, edge_values
from tests.conversion.fault_cases import Fn
from tf_runtime import InputError

IMAGES = edge_values(2, 3, 6, 8)


def convolutional():
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1), nn.Softmax(1))


def assert_stops(graph, *inputs):
    with pytest.raises(InputError, match="no_NaN_or_infinity|Division by 0"):
        graph.run(*inputs)


def test_one_check_of_the_input_guards_a_whole_network(both, tmp_path):
    graph = Converted(convolutional(), [IMAGES["plain"]], tmp_path)
    assert (graph.operators["IsFinite"], graph.operators["SelectV2"]) == (1, 0)
    for _ in graph.each_runtime(both, lite=True):
        assert not graph.differences(IMAGES["ties"])
        for edge in NOT_FINITE:
            assert_stops(graph, IMAGES[edge])


def test_inputs_that_are_promised_finite_are_not_checked(tmp_path):
    network = nn.Sequential(
        nn.ReLU(), nn.MaxPool2d(3, 2, 1), convolutional(), nn.GroupNorm(2, 4), nn.Conv2d(4, 2, 1), nn.SELU()
    )
    graph = Converted(network, [IMAGES["plain"]], tmp_path, finite_inputs=True)
    assert graph.operators["IsFinite"] == graph.operators["IsNan"] == 0


@pytest.mark.parametrize("front", [torch.log, lambda x: x / x.std((2, 3), keepdim=True)], ids=["log", "std"])
def test_nan_that_the_model_makes_stops_it_before_a_layer(front, both, tmp_path):
    positive = IMAGES["plain"].abs()
    graph = Converted(Fn(lambda layers, x: layers(front(x)), convolutional()), [positive], tmp_path, finite_inputs=True)
    for _ in graph.each_runtime(both):
        assert not graph.differences(positive)
        assert_stops(graph, IMAGES["zeros"])


def test_a_model_may_replace_or_pass_on_what_is_not_finite(both, tmp_path):
    def forward(layers, dense, x):
        share = x / x.abs().sum(1, keepdim=True)
        return layers(x.nan_to_num(0, 1, -1)), dense(x).isnan(), share.relu().nan_to_num(7), share.amax(1)

    graph = Converted(Fn(forward, convolutional(), nn.Linear(8, 2)), [IMAGES["plain"]], tmp_path)
    for runtime in graph.each_runtime(both):
        for edge in ("zeros", *NOT_FINITE):
            assert not graph.differences(IMAGES[edge]), (runtime, edge)


class Block(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend, self.norm, self.project = attend, nn.LayerNorm(8), nn.Linear(8, 24)
        self.dense = nn.Sequential(nn.Linear(8, 8), nn.ReLU())

    def forward(self, x, mask):
        return x + self.dense(self.attend(*self.project(self.norm(x)).chunk(3, 2), mask))


@pytest.mark.parametrize("fused", [True, False])
def test_an_attention_mask_may_hold_minus_infinity_and_is_checked_once(fused, both, tmp_path):
    attend = F.scaled_dot_product_attention if fused else lambda q, k, v, mask: (q @ k.mT + mask).softmax(2) @ v
    network = Fn(lambda a, b, c, x, mask: c(b(a(x, mask), mask), mask), *(Block(attend) for _ in range(3)))
    x, causal = torch.randn(2, 5, 8), torch.full((2, 5, 5), -torch.inf).triu(1)
    graph = Converted(network, [x, causal], tmp_path)
    assert graph.operators["IsFinite"] == 2
    for _ in graph.each_runtime(both):
        assert not graph.differences(x, causal)
        assert not graph.differences(x, causal.nan_to_num())
        assert_stops(graph, x, causal * 0)
        assert_stops(graph, x.log(), causal)
        blind = torch.full_like(causal, -torch.inf)
        if fused:
            assert not graph.differences(x, blind)
        else:
            assert_stops(graph, x, blind)


def test_branches_and_loops_are_guarded_too(both, tmp_path):
    def forward(recurrent, x, y):
        peak = torch.cond(y[0, 0, 0] > 0, lambda v: v.amax(1), lambda v: v.log().amin(1), (y,))
        return recurrent(x)[0], peak

    values = edge_values(2, 5, 4)
    network = Fn(forward, nn.RNN(4, 3, nonlinearity="relu", batch_first=True))
    graph = Converted(network, [values["plain"], values["ties"]], tmp_path)
    for _ in graph.each_runtime(both):
        for sign in (1, -1):
            assert not graph.differences(values["plain"], sign * values["nan"])
        assert_stops(graph, values["nan"], values["plain"])
