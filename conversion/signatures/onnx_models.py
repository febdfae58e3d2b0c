"""Join the ONNX models of several signatures, for the bundle's model.onnx."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir.passes.common import DeduplicateHashedInitializersPass


def join_models(models: Mapping[str, ir.Model]) -> ir.Model:
    """Each goes into the scope that is its key, and is emptied."""
    joined = ir.Model(
        ir.Graph([], [], nodes=[], name="signatures"), ir_version=max(m.ir_version for m in models.values())
    )
    for scope, model in models.items():
        _move_into_scope(model, scope)
        _move_contents(model.graph, joined.graph)
        joined.opset_imports.update(model.opset_imports)
        joined.functions.update(model.functions)
    DeduplicateHashedInitializersPass(size_limit=sys.maxsize)(joined)
    return joined


def _move_into_scope(model: ir.Model, scope: str) -> None:
    for graph in model.graphs():
        computed = [value for node in graph for value in node.outputs]
        for value in dict.fromkeys([*graph.inputs, *graph.initializers.values(), *computed]):
            value.name = value.name and f"{scope}/{value.name}"
            if value.shape is not None:  # two free axes with one name would have to be equal
                value.shape = ir.Shape([_scoped_size(size, scope) for size in value.shape])
        for node in graph:
            node.name = node.name and f"{scope}/{node.name}"


def _scoped_size(size: int | ir.SymbolicDim, scope: str) -> int | str | None:
    if isinstance(size, int):
        return size
    return f"{scope}_{size}" if size.value and str(size).isidentifier() else None


def _move_contents(source: ir.Graph, target: ir.Graph) -> None:
    """A value or a node belongs to one graph at a time."""
    inputs, outputs, weights, nodes = list(source.inputs), list(source.outputs), dict(source.initializers), list(source)
    source.inputs.clear()
    source.outputs.clear()
    source.initializers.clear()
    source.remove(nodes)
    target.inputs.extend(inputs)
    target.initializers.update(weights)
    target.extend(nodes)
    target.outputs.extend(outputs)
