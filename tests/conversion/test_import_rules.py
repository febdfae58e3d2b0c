"""Each import rule against real TensorFlow 1.15. The table of cases is in tests/clients/operator_graphs.py."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.deployed.graph import Graph
from conversion.deployed.inference.declared import declared_type
from conversion.deployed.rules.program.describing import describe
from conversion.deployed.rules.program.layout import arranged, plain
from conversion.deployed.rules.program.nodes import Input, Node
from conversion.deployed.rules.program.values import Tensor
from conversion.deployed.rules.registry import RULES, imports
from conversion.deployed.rules.walk import Facts, Walk, refusals
from tests.support import script
from torch2pb_host.description import Example, Port
from torch_models.networks.imported.module import run_module
from torch_models.networks.imported.source import source_of

NHWC, NCHW = (0, 1, 2, 3), (0, 3, 1, 2)
ONLY_REARRANGE = """add mul sub size getitem permute transpose flatten unflatten reshape
    squeeze unsqueeze pad pad_same to abs mod mean"""


@pytest.fixture(scope="module")
def cases(common, tf1_python):
    folder = common("operator-graphs", lambda out: script(tf1_python, "operator_graphs.py", out, 60))
    return [dict(np.load(file), form=file.stem.split()[1]) for file in sorted(folder.iterdir())]


def graph_of(case):
    return Graph.of(GraphDef.FromString(case["graph"].tobytes()))


def translated(graph, order):
    x = Tensor(Node(Input("x")), order, declared_type(graph.node("x")).shape, "float32")
    weights = [node.name for node in graph if re.fullmatch(r"weights(_\d+)?", node.name)]
    y = Walk(graph, Facts(["y:0"], weights), {"x:0": x}).value("y:0")
    assert not refusals([y])
    description, weights, _ = describe({x.node: Port("x")}, [(arranged(y, plain(y.rank)), Port("y"))])
    return replace(description, examples=[Example([1])]), weights, y.shape


def from_source(description, weights):
    namespace = {}
    exec(source_of(description, "unused"), namespace)
    network = namespace["Network"]()
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    return network.eval()


def check(case, order):
    description, weights, shape = translated(graph_of(case), order)
    network = from_source(description, weights)
    for place in range(2 if case["form"] == "free" else 1):
        x, expected = case[f"x{place}"].transpose(order).copy(), case[f"y{place}"]
        [actual] = run_module(description, weights, [x])
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert all(size == real for size, real in zip(shape, expected.shape, strict=True) if isinstance(size, int))
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5 * np.abs(expected.astype(float)).max())
        np.testing.assert_array_equal(network(torch.from_numpy(x)).detach(), actual)
    if " = " in (name := str(case["name"])):
        kinds = [description.layers.get(call.function[5:], call) for call in description.calls]
        used = [getattr(each, "kind", None) or each.function for each in kinds]
        words = [word for each in used if (word := each.split(".")[1]) not in ONLY_REARRANGE.split()]
        assert list(dict.fromkeys(words)) == name.split(" = ")[1].split() and not description.tensors
        assert len(description.layers) == sum(word[0].isupper() for word in set(words))


@pytest.mark.parametrize("order", [NHWC, NCHW], ids=["as it is", "channels first"])
@pytest.mark.parametrize("random", [False, True], ids=["table", "random chains"])
def test_rules_compute_what_tensorflow_does(cases, random, order):
    chosen = [case for case in cases if str(case["name"]).startswith("random") == random]
    failures = []
    for case in chosen:
        try:
            check(case, order)
        except Exception as error:
            failures.append(f"{case['name']} ({case['form']}): {type(error).__name__} {error!s:.300}")
    assert len(chosen) > 100 and not failures, "\n".join(failures)


def test_an_image_that_is_channels_first_is_never_permuted_around_a_layer(cases):
    for case in cases:
        if re.search("= .*(Conv2d|ConvTranspose2d|Norm2d|PReLU|GroupNorm)", str(case["name"])):
            description, _, _ = translated(graph_of(case), NCHW)
            assert not [call for call in description.calls[:-1] if re.search("permute|transpose", call.function)]


def test_an_operator_has_one_rule():
    with pytest.raises(ValueError, match="already has a rule"):
        imports("Relu")(lambda x: x)
    assert len(RULES) > 150
