"""Translate the network of an old graph, from its input cuts to its output cuts."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.constants import stored_shape, stored_value
from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.model import Deployed
from conversion.deployed.parts.cutting import Cut
from conversion.deployed.parts.learnt import was_variable
from conversion.deployed.rules.folding import FOLDED
from conversion.deployed.rules.program.describing import describe
from conversion.deployed.rules.program.layout import arranged, plain
from conversion.deployed.rules.program.nodes import Input, Node, call
from conversion.deployed.rules.program.sizes import Dim, free, in_old_graph
from conversion.deployed.rules.program.values import Constant, Order, Tensor, Value
from conversion.deployed.rules.recurrent.rolling import roll_up
from conversion.deployed.rules.walk import Facts, Walk, refusals
from conversion.errors import Unsupported
from tf_runtime.contract import node_name
from torch2pb_host.description import Description, Example, Port, Weights, port_names
from torch2pb_host.vocabulary import DTYPES

_NOT_THE_SAME_TWICE = re.compile(".*Random.*|Multinomial|TensorArray.*|.*TensorList.*|.*Placeholder.*|Exit|Merge")
_IS_LAYER = re.compile(r"nn\.|F\.|helpers\.")  # plain arithmetic may cancel, and leave only rounding to compare


@dataclass(frozen=True)
class Tap:
    """Where the module holds a tensor of the old graph."""

    tensor: str
    variable: str
    order: Order
    batch_axis: int | None = None  # in the old graph, where a batch that it fixed was made free


@dataclass(frozen=True)
class Translation:
    description: Description
    weights: Weights
    inputs: list[Tap]
    outputs: list[Tap]
    inner: list[Tap]  # from the inputs on


def fixed_batch(old: Deployed) -> int | None:
    return next((cut.shape[0] for cut in old.parts.inputs if cut.shape and len(cut.shape) > 1), None)


def translate(old: Deployed, freed_batch: int | None) -> Translation:
    feeds = old.feeds()
    cuts = old.parts.inputs
    samples = old.run(feeds, [cut.name for cut in cuts])
    given = _inputs(cuts, samples, freed_batch)
    walk = Walk(
        old.graph, Facts([cut.name for cut in old.parts.outputs], _weights(old), old.dropouts, _computed(old)), given
    )
    results = {cut.name: walk.value(cut.name) for cut in old.parts.outputs}
    if lines := refusals(results.values()):
        raise Unsupported("\n  ".join([f"these nodes of {old.file} cannot be imported:", *lines]))

    orders = {cut.name: cut.to_pytorch or plain(results[cut.name].rank) for cut in old.parts.outputs}
    inputs = {x.node: _port(name, x, x.order) for name, x in zip(port_names(list(given)), given.values(), strict=True)}
    outputs = [
        (arranged(x, orders[tensor]), _port(name, x, orders[tensor]))
        for name, (tensor, x) in zip(port_names(list(results)), results.items(), strict=True)
    ]
    roll_up([node for node, _ in outputs])
    description, weights, variables = describe(inputs, outputs)
    examples = [_example(sample, x) for sample, x in zip(samples, given.values(), strict=True)]
    enclosed = enclosed_nodes(old.graph)
    inner = {
        x.node: (tensor, x) for tensor, x in walk.tensors() if x.node in variables and node_name(tensor) not in enclosed
    }
    return Translation(
        replace(description, examples=examples),
        weights,
        [Tap(tensor, variables[x.node], x.order, _batch_axis(x)) for tensor, x in given.items()],
        [
            Tap(tensor, variable, orders[tensor], _batch_axis(x))
            for variable, (tensor, x) in zip(description.results, results.items(), strict=True)
        ],
        [Tap(tensor, variables[x.node], x.order) for tensor, x in inner.values() if _IS_LAYER.match(x.node.kind)],
    )


def _inputs(cuts: list[Cut], samples: list[np.ndarray], freed_batch: int | None) -> dict[str, Tensor]:
    given, batch = {}, None
    for cut, sample in zip(cuts, samples, strict=True):
        if cut.dtype not in DTYPES:
            raise Unsupported(f"{cut.name} brings {cut.dtype} into the network, which PyTorch does not compute in")
        node, order = Node(Input(cut.name.removesuffix(":0"))), cut.to_pytorch or plain(sample.ndim)
        shape: list[Dim | None] = list(cut.shape or [None] * sample.ndim)
        if freed_batch and shape[:1] == [freed_batch] and (len(shape) > 1 or sample.dtype.kind == "i"):
            shape[0] = batch = batch or free(call("Tensor.size", node, order.index(0)), was=freed_batch)
        given[cut.name] = Tensor(node, order, shape, cut.dtype)
    return given


def _batch_axis(x: Value) -> int | None:
    return next((axis for axis, size in enumerate(x.shape) if in_old_graph(size) != size), None)


def _port(name: str, x: Value, order: Order) -> Port:
    if x.dtype.name not in DTYPES:
        raise Unsupported(f"the network gives {x.dtype.name}, which PyTorch does not compute in")
    return Port(name, x.dtype.name, [size if isinstance(size := x.shape[axis], int) else None for axis in order])


def _example(sample: np.ndarray, x: Tensor) -> Example:
    shape = [2 if axis == _batch_axis(x) else sample.shape[axis] for axis in x.order]
    finite = sample[np.isfinite(sample)].astype(np.float64)
    lowest, highest = (finite.min(), finite.max()) if finite.size else (0, 1)
    return Example(shape, float(np.floor(lowest)), float(np.ceil(highest)))


def _weights(old: Deployed) -> set[str]:
    """The constants that were variables. Where an optimiser has lost the sign of that, those that look learnt."""
    found = set()
    for node in map(old.graph.node, old.parts.network):
        if node.op != "Const" or old.types[f"{node.name}:0"].dtype not in (
            "float16",
            "float32",
            "float64",
            "int8",
            "uint8",
        ):
            continue
        readers = {reader.name for reader in old.graph.consumers(node.name)}
        is_read_by_a_layer = bool(stored_shape(node)) and not readers.isdisjoint(old.parts.learnt)
        if node.name in old.variables or was_variable(old.graph, node) or is_read_by_a_layer:
            found.add(node.name)
        elif np.prod(stored_shape(node)) > 4 and (value := stored_value(node)) is not None:
            found.update([node.name] if value.dtype.kind != "f" or (value % 1).any() and np.ptp(value) else [])
    return found


def _computed(old: Deployed) -> dict[str, Constant]:
    """The constants that only TensorFlow can work out, such as weights that are stored in 8 bits."""
    graph, network = old.graph, [old.graph.node(name) for name in sorted(old.parts.network)]
    varying = graph.descendants(node.name for node in graph if _NOT_THE_SAME_TWICE.fullmatch(node.op))
    varying |= graph.descendants(cut.name for cut in old.parts.inputs) | enclosed_nodes(graph)
    known = {*FOLDED, *kinds.COPIES, *kinds.READS_ONLY_SHAPE, "Const", "IdentityN"}
    hard = {node.name for node in network if node.name not in varying and node.op not in known}
    read = {name for node in network for name in graph.operands(node) if node_name(name) in hard}
    tensors = sorted(name for name in read if old.types[name].dtype in DTYPES)
    arrays = old.run({}, tensors) if tensors else []
    return {
        name: Constant(
            array, frozenset([node_name(name)] if re.match("Dequantize|FakeQuant", graph.node(name).op) else [])
        )
        for name, array in zip(tensors, arrays, strict=True)
    }
