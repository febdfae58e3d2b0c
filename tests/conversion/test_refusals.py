"""A refusal speaks of the user's model: the operator as they wrote it, its module, and its line."""

import re

import onnx_ir as ir
import pytest
import torch
from torch import nn

from conversion.errors import Unsupported
from conversion.lowering.walk import lower, lower_with_contract
from conversion.request import Model
from conversion.sources.pytorch.source import module_source, program_source
from conversion.sources.pytorch.translations import op
from tests.conversion.edges import difference
from tests.conversion.fault_cases import Fn

HERE = rf"at {re.escape(__file__)}:\d+: "


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def refusal(*functions, translations=None):
    model = nn.Sequential(*map(Layer, functions))
    request = Model(model, torch.rand(2, 3, 3), translations=translations)
    with pytest.raises(Unsupported) as caught, module_source(request) as source:
        lower(source.model)
    assert not re.search(r"OpOverload|aten\.|prims\.|\b[us]\d+\b|Symbolic", str(caught.value))
    return str(caught.value)


def airy(x):
    return torch.special.airy_ai(x)


def vectors(x):
    return torch.linalg.eigh(x).eigenvectors


def complex_sine(x):
    return torch.sin(x * 1j).imag


def test_all_missing_operators_are_listed_at_once():
    _, first, second, third, advice = refusal(airy, vectors, airy, complex_sine).splitlines()
    assert re.fullmatch(rf"  torch.special.airy_ai in 0, 2, {HERE}return torch.special.airy_ai\(x\)", first)
    assert re.match(rf"  torch.linalg.eigh \(its vectors, .*\) in 1, {HERE}return torch.linalg.eigh", second)
    assert re.match(rf"  torch.sin \(on complex numbers\) in 3, {HERE}", third)
    assert "translations" in advice


def test_an_operator_that_lowering_refuses_has_the_users_name_too():
    def without_a_rule(x):
        return op.MaxRoiPool(x, op.Constant(value=ir.tensor(torch.zeros(1, 5).numpy())), pooled_shape=[3, 3])

    translations = {torch.ops.aten.erf.default: without_a_rule}
    message = refusal(torch.relu, lambda x: x[None].erf(), translations=translations)
    assert re.search(rf"ai.onnx::MaxRoiPool in 1\n.*\n  torch.erf {HERE}", message)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "torch.cond"),
        (lambda x: x if len(x[x > 0]) > 2 else -x, "torch.cond"),
        (lambda x: nn.functional.ctc_loss(x, torch.ones(3, 1).long(), *[torch.ones(3).long()] * 2), "ctc_loss reads"),
    ],
)
def test_a_trace_that_needs_values_says_where(function, words):
    assert re.search(rf"in 1, {HERE}.*\n.*{words}", refusal(torch.relu, function))


def test_limits_of_decompositions_are_stated():
    assert re.search(
        r"torch.linalg.lu \(.*up to 64 by 64\) in 0", refusal(lambda x: torch.linalg.lu(x.repeat(1, 30, 30)))
    )
    assert "torch.view_as_real" in refusal(torch.fft.fft)


def test_a_users_translation_goes_before_a_decomposition():
    translations = {torch.ops.aten.lgamma.default: lambda x: op.Tanh(x)}
    with module_source(Model(Fn(torch.lgamma), torch.rand(2, 3), translations=translations)) as source:
        assert [node.op_type for node in source.model.graph] == ["Tanh"]


def test_an_exported_program_gains_the_decompositions(current):
    def forward(x):
        return torch.complex(x, x.flip(1)).angle(), x.median(1).values, torch.hstack([x, x]).erfc()

    x = torch.tensor([[0.0, 1, -1], [-1, 0, 0]])
    program = torch.export.export(Fn(forward), (x,))
    graph_def, contract = lower_with_contract(program_source(program, Model(program)).model)
    current.open(graph_def.SerializeToString())
    results = current.run({contract.inputs[0].name: x.numpy()}, contract.output_names)
    assert not any(map(difference, results, (y.numpy() for y in forward(x))))
