"""What a model does before its first layer and after its last. It may hold part of the old front or back."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from conversion.deployed.splicing.domains import ANY_NUMBERS, EXTREME, PROBES, Domain, domain_of
from conversion.lowering.onnx_values import fed_inputs
from conversion.sources.onnx_sessions import Session
from conversion.sources.source import Source
from tf_runtime.errors import as_input_error

_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN", "Gather", "PRelu"}
_LAYERS |= {"BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization"}
_SHAPES = {"Shape", "Size", "FedShape"}
# These move or average values, and so leave their scale and their meaning alone.
_NEUTRAL = {"Identity", "Dropout", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_NEUTRAL |= {"Concat", "Split", "Slice", "Gather", "Pad", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"}
_NEUTRAL |= {"ReduceMean", "GlobalAveragePool", "AveragePool", "ReduceMax", "GlobalMaxPool", "MaxPool"}


class OwnSteps:
    def __init__(self, source: Source) -> None:
        self._model = InlinePass()(source.model.clone()).model
        self._inputs = fed_inputs(self._model)
        self._varying: set[ir.Value | None] = {*self._inputs}  # those that depend on the values that are fed
        for node in self._model.graph.all_nodes():
            has_bodies = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
            if has_bodies or (self._varying.intersection(node.inputs) and node.op_type not in _SHAPES):
                self._varying.update(node.outputs)
        self.prepares = list(map(self._prepares, self._inputs))
        self.finishes = list(map(self._finishes, self._model.graph.outputs))

    def _prepares(self, fed: ir.Value) -> bool:
        """Whether an input is normalised, resized or otherwise changed on its way to a layer."""
        pending = [fed]
        seen: set[ir.Node] = set()
        while pending:
            for node in set(pending.pop().consumers()) - seen:
                seen.add(node)
                if node.op_type in _SHAPES or self._is_layer(node) or self._joins_branches(node):
                    continue
                if node.op_type not in _NEUTRAL:
                    return True
                pending += node.outputs
        return False

    def _finishes(self, output: ir.Value) -> bool:
        """Whether an output is changed on its way from the last layer."""
        pending, seen = [output], set()
        while pending:
            node = pending.pop().producer()
            if node is None or node in seen or self._is_layer(node):
                continue
            seen.add(node)
            if not (node.op_type in _NEUTRAL or self._adds_bias(node)):
                return True
            pending += [value for value in node.inputs if value is not None and value in self._varying]
        return False

    def output_domains(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Domain]:
        """`outputs` are the reference's answers to `inputs`."""
        probed = functools.cache(lambda: self._probe(inputs))
        domains = [domain_of(output, []) for output in outputs]
        for index, output in enumerate(outputs):
            if domains[index] == ANY_NUMBERS and self.finishes[index]:
                domains[index] = domain_of(output, [results[index] for results in probed()])
        return domains

    def _is_layer(self, node: ir.Node) -> bool:
        weights = node.inputs[:1] if node.op_type == "Gather" else node.inputs
        has_weights = any(value is not None and value not in self._varying for value in weights)
        return node.op_type in _LAYERS and has_weights and node.outputs[0] in self._varying

    def _joins_branches(self, node: ir.Node) -> bool:
        return node.op_type == "Add" and all(value in self._varying for value in node.inputs)

    def _adds_bias(self, node: ir.Node) -> bool:
        producers = [value.producer() for value in node.inputs if value is not None]
        return node.op_type == "Add" and any(each and each.op_type == "MatMul" for each in producers)

    def _probe(self, inputs: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        feeds = {value.name or "": array for value, array in zip(self._inputs, inputs, strict=True)}
        with as_input_error("cannot tell what the model's last steps do; say where it joins with --join-at"):
            return [self._with_noise.run(feeds) for _ in range(PROBES)]

    @functools.cached_property
    def _with_noise(self) -> Session:
        """The model, with extreme noise in place of what each layer gives."""
        model = self._model
        for count, layer in enumerate([node for node in model.graph.all_nodes() if self._is_layer(node)]):
            result = layer.outputs[0]
            if result.is_graph_output() or result.dtype not in (None, ir.DataType.FLOAT):
                continue
            readers = list(result.uses())
            noise = ir.node("RandomNormalLike", [result], {"scale": EXTREME, "seed": float(count)})
            noise.outputs[0].name = f"{result.name}/noise"
            layer.append(noise)
            for reader, place in readers:
                reader.replace_input_with(place, noise.outputs[0])
        return Session(model)
