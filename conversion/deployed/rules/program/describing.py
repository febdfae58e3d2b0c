"""From lazy calls to a description and its weights: what is dead goes, what repeats is merged, and all gets a name."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from conversion.deployed.rules.program.naming import Namer
from conversion.deployed.rules.program.nodes import Cell, Input, Layer, Node, Stored, in_order
from torch2pb_host import description as data
from torch2pb_host.description import NUMBERED, OWN, Call, Description, Names, OwnTensor, Port, Weights


def describe(
    inputs: Mapping[Node, Port], outputs: Sequence[tuple[Node, Port]]
) -> tuple[Description, Weights, dict[Node, str]]:
    """Also gives the variable that holds each call's result."""
    nodes = in_order([node for node, _ in outputs], inputs)
    writer = _Writer(inputs, Namer(nodes))
    for node in nodes:
        writer.add(node)
    description = Description(
        inputs=list(inputs.values()),
        outputs=[port for _, port in outputs],
        results=[writer.value_of(node) for node, _ in outputs],
        calls=writer.calls,
        layers=writer.layers,
        tensors=writer.tensors,
        cells=writer.cells,
        tied=writer.tied,
    )
    weights = {name: np.array(array, order="C") for name, array in writer.weights.items()}
    return description, weights, writer.variables


class _Writer:
    def __init__(self, inputs: Mapping[Node, Port], namer: Namer) -> None:
        self.calls: list[Call] = []
        self.layers: dict[str, data.Layer] = {}
        self.tensors: dict[str, OwnTensor] = {}
        self.cells: dict[str, Description] = {}
        self.tied: dict[str, str] = {}
        self.weights: Weights = {}
        self._namer = namer
        self._attributes = Names()
        self._hints = {node: port.name for node, port in inputs.items()}
        self._references: dict[Node, object] = {node: {"value": port.name} for node, port in inputs.items()}
        self._results: dict[str, str] = {}  # by the text of a call
        self._layer_names: dict[Layer, str] = {}
        self._by_sources: dict[Hashable, list[tuple[str, Layer | Stored]]] = collections.defaultdict(list)

    def add(self, node: Node) -> None:
        match node.target:
            case Stored() as stored:
                self._references[node] = {"own": self._tensor(stored, node)}
            case Cell() as cell:
                self._references[node] = {"own": self._cell(cell, node)}
            case Layer() as layer:
                name = self._layer_names[layer] = self._layer_names.get(layer) or self._layer(layer, node)
                self._call(node, OWN + name, self._hint(node) if "Norm" in layer.kind or not layer.sources else name)
            case str(function):
                self._call(node, function, self._hint(node))

    @property
    def variables(self) -> dict[Node, str]:
        return {node: name for node, reference in self._references.items() for name in data.values_in(reference)}

    def value_of(self, node: Node) -> str:
        if isinstance(node.target, Stored):  # an output that is a constant
            node = Node("Tensor.to", (node, node.target.array.dtype))
            self.add(node)
        [name] = data.values_in(self._references[node])
        return name

    def _hint(self, node: Node) -> str:
        return self._namer.variable(node, next((self._hints.get(source) for source in node.inputs), None))

    def _call(self, node: Node, function: str, hint: str) -> None:
        arguments, options = [self._encoded(each) for each in node.arguments], self._encoded_options(node.options)
        text = repr((function, arguments, options))
        if text not in self._results:
            self._results[text] = f"{Names().new(hint).rstrip('_')}{NUMBERED}{len(self.calls)}"
            self.calls.append(Call(self._results[text], function, arguments, options))
        self._references[node], self._hints[node] = {"value": self._results[text]}, hint

    def _layer(self, layer: Layer, node: Node) -> str:
        """Layers that are made from the same constants are one. If only their kernels are the same, they are tied."""
        related = self._by_sources[layer.sources] if layer.sources else []
        siblings = [(name, other) for name, other in related if isinstance(other, Layer)]
        for name, other in siblings:
            if other.is_like(layer):
                return name
        name = self._attributes.new(self._namer.attribute(node))
        options = self._encoded_options(layer.options)
        types = {array.dtype for array in layer.weights.values() if array.dtype.kind == "f"}
        if types - {np.dtype(np.float32)}:
            options["dtype"] = self._encoded(max(types))
        self.layers[name] = data.Layer(layer.kind, [self._encoded(each) for each in layer.arguments], options)
        self.weights |= {f"{name}.{key}": array for key, array in layer.weights.items()}
        for source in [source for source, other in siblings if _same_kernel(other, layer)][:1]:
            self.tied[name] = source
        related.append((name, layer))
        return name

    def _tensor(self, stored: Stored, node: Node) -> str:
        array = stored.array
        related = self._by_sources[stored.sources or (array.shape, array.dtype, array.tobytes())]
        for name, other in related:
            if isinstance(other, Stored) and np.array_equal(other.array, array):
                return name
        name = self._attributes.new(self._namer.attribute(node))
        self.tensors[name], self.weights[name] = OwnTensor(list(array.shape), array.dtype.name, stored.learnt), array
        related.append((name, stored))
        return name

    def _cell(self, cell: Cell, node: Node) -> str:
        name, names = self._attributes.new(self._namer.attribute(node)), Names()
        hints = [
            each.target.name if isinstance(each.target, Input) else self._namer.variable(each) for each in cell.inputs
        ]
        inputs = {each: Port(names.new(hint)) for each, hint in zip(cell.inputs, hints, strict=True)}
        self.cells[name], weights, _ = describe(inputs, [(each, Port(names.new("result"))) for each in cell.outputs])
        self.weights |= {f"{name}.{key}": array for key, array in weights.items()}
        return name

    def _encoded_options(self, options: Mapping[str, object]) -> dict[str, object]:
        return {key: self._encoded(value) for key, value in options.items()}

    def _encoded(self, argument: object) -> object:
        match argument:
            case Node():
                return self._references[argument]
            case tuple() | list():
                return [self._encoded(each) for each in argument]
            case slice():
                return {"slice": self._encoded((argument.start, argument.stop, argument.step))}
            case np.dtype():
                return {"dtype": argument.name}
            case float() if not math.isfinite(argument):
                return {"float": str(argument)}
        return argument


def _same_kernel(a: Layer, b: Layer) -> bool:
    return "weight" in a.weights.keys() & b.weights.keys() and np.array_equal(a.weights["weight"], b.weights["weight"])
