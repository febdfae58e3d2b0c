"""The random numbers that a model draws, as tensors that can be fed.

Each draw becomes one of our own operators, and then a flat tensor with a name: noise_0, noise_1 and so on. The graph
fills that itself. If it is fed, it is repeated or cut to the length that is needed, which may depend on the inputs.
Verification feeds a table of numbers to each, and the reference takes its own from the same tables.
"""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from conversion.errors import Unsupported
from conversion.lowering.names import OWN_DOMAIN, module_path
from conversion.sources.own_operators import define_own_operators
from conversion.sources.size_nodes import SizeNodes
from tf_runtime.errors import abridged

NORMAL, UNIFORM = "NormalNoise", "UniformNoise"  # each takes a tensor of the shape that is wanted
OPTION = "To convert it as a random model, give random=True (--random)."
_TABLE = 4099  # a prime, so that it falls in step with no axis
_KINDS = {"RandomNormal": NORMAL, "RandomNormalLike": NORMAL}
_KINDS |= {"RandomUniform": UNIFORM, "RandomUniformLike": UNIFORM, "Bernoulli": UNIFORM}


@functools.cache
def table(kind: str, number: int) -> np.ndarray:
    random = np.random.default_rng(number)
    return (random.standard_normal if kind == NORMAL else random.random)(_TABLE, np.float32)


def noise_notes(model: ir.Model) -> list[str]:
    names = abridged(noise_feeds(model))
    return [f"it draws new random numbers at each call; verification fed fixed ones to {names}"] if names else []


def noise_feeds(model: ir.Model) -> dict[str, np.ndarray]:
    """What verification feeds, by tensor name."""
    return {f"noise_{_number(draw)}:0": table(draw.op_type, _number(draw)) for draw in _draws(model)}


def _draws(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if node.domain == OWN_DOMAIN and node.op_type in (NORMAL, UNIFORM)]


def _number(draw: ir.Node) -> int:
    return draw.attributes["number"].as_int()


def name_draws(model: ir.Model, allowed: bool) -> None:
    """Puts our operators in the place of ONNX's random ones."""
    standard = [node for node in model.graph.all_nodes() if not node.domain and node.op_type in _KINDS]
    if standard:  # a draw that nothing uses would leave no tensor to feed
        RemoveUnusedNodesPass()(model)
        standard = [node for node in standard if node.graph is not None]
    draws = [*standard, *_draws(model)]
    if draws and not allowed:
        raise Unsupported(f"the model draws random numbers, in {abridged(map(module_path, draws))}. {OPTION}")
    if nested := [node for node in draws if node.graph is not model.graph]:
        raise Unsupported(
            f"the model draws random numbers inside a branch or a loop, in {abridged(map(module_path, nested))}. "
            "Those cannot be fed, and so cannot be verified."
        )
    for number, node in enumerate(standard, start=1 + max(map(_number, _draws(model)), default=-1)):
        _replace(node, _from_noise(node, number, SizeNodes(model.graph, [], f"noise_{number}")))
    if draws:
        model.graph.sort()
        define_own_operators(model)


def _from_noise(node: ir.Node, number: int, nodes: SizeNodes) -> ir.Value:
    options = {name: attribute.value for name, attribute in node.attributes.items()}
    like = node.inputs[0] if node.inputs else None
    if like is None:
        like = nodes.add("ConstantOfShape", nodes.constant(options["shape"], np.int64))
    noise = nodes.add(_KINDS[node.op_type], like, number=number)
    if node.op_type == "Bernoulli":
        result = nodes.add("Less", noise, nodes.add("Cast", like, to=ir.DataType.FLOAT))
    else:
        start = options.get("mean", options.get("low", 0))
        spread = options.get("scale", 1) if _KINDS[node.op_type] == NORMAL else options.get("high", 1) - start
        spread_out = nodes.add("Mul", noise, nodes.constant(spread, np.float32))
        result = nodes.add("Add", spread_out, nodes.constant(start, np.float32))
    return nodes.add("Cast", result, to=options.get("dtype") or like.dtype or ir.DataType.FLOAT)


def feed_tables(model: ir.Model) -> None:
    """Puts what verification feeds in the place of each draw, for ONNX Runtime, which can feed only inputs."""
    draws = _draws(model)
    for draw in draws:
        nodes, [like] = SizeNodes(model.graph, [], f"noise_{_number(draw)}/table"), draw.inputs
        assert like is not None
        zero, one, length = (nodes.constant(number, np.int64) for number in (0, 1, _TABLE))
        places = nodes.add("Mod", nodes.add("Range", zero, nodes.add("Size", like), one), length)
        flat = nodes.add("Gather", nodes.constant(table(draw.op_type, _number(draw)), np.float32), places)
        _replace(draw, nodes.add("Reshape", flat, nodes.add("Shape", like)))
    if draws:
        model.graph.sort()


def _replace(node: ir.Node, result: ir.Value) -> None:
    assert node.graph is not None
    [old] = node.outputs
    result.name, result.type, result.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(result, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)
