"""Cut an ONNX graph at named tensors, and fix the sizes of its inputs, for a file that cannot be exported again."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass, ShapeInferencePass

from conversion.lowering.onnx_values import declared_shape, fed_inputs
from conversion.sources.size_conditions import Axis
from tf_runtime.errors import InputError, abridged


def cut(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str], examples: Sequence[np.ndarray]) -> None:
    """Inputs of its own that the graph still needs come after those that are named."""
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)
    graph = model.graph
    known = {value.name: value for value in [*fed_inputs(model), *(x for node in graph for x in node.outputs)]}
    fed, fetched = ([_named(name, known) for name in dict.fromkeys(names)] for names in (inputs, outputs))
    if both := [value.name for value in fed if value in (fetched or graph.outputs)]:
        raise InputError(f"{abridged(both)} cannot be both an input and an output")
    if fetched:
        graph.outputs[:] = fetched
    new_inputs = [_as_input(value, examples[place : place + 1]) for place, value in enumerate(fed)]
    graph.inputs[:] = list(dict.fromkeys([*new_inputs, *fed_inputs(model)]))
    RemoveUnusedNodesPass()(model)
    if unused := [value.name for value in new_inputs if not value.uses()]:
        raise InputError(f"no output depends on {abridged(unused)}")
    graph.inputs[:] = [value for value in graph.inputs if value.uses() or value.is_graph_output()]
    if untyped := [value.name for value in graph.outputs if value.dtype is None]:
        raise InputError(f"the file does not show the type of {abridged(untyped)}, so it cannot be cut there")


def _named(name: str, known: dict[str | None, ir.Value]) -> ir.Value:
    if name not in known:
        similar = difflib.get_close_matches(name, [each for each in known if each], cutoff=0.4)
        raise InputError(f"the graph has no tensor {name}" + (f"; the nearest are {abridged(similar)}" * bool(similar)))
    return known[name]


def _as_input(value: ir.Value, example: Sequence[np.ndarray]) -> ir.Value:
    if value.is_graph_input():
        return value
    dtype, shape = value.dtype, value.shape
    if dtype is None or shape is None:
        if not example:
            raise InputError(f"the file does not show the type and shape of {value.name}: give an --example of it")
        dtype, shape = dtype or ir.DataType.from_numpy(example[0].dtype), shape or ir.Shape([None] * example[0].ndim)
    fed = ir.val(value.name, dtype, shape)
    value.replace_all_uses_with(fed)
    value.name = f"{value.name}/cut"  # its node stays, if that has another result
    return fed


def fix_sizes(model: ir.Model, examples: Sequence[np.ndarray], free: Collection[Axis], is_given: bool) -> None:
    """Every axis but the `free` ones gets the size that it has in the examples, if the user has given those."""
    for index, (value, example) in enumerate(zip(fed_inputs(model), examples, strict=True)):
        declared = declared_shape(value) or []
        if fixed := [axis.axis for axis in free if axis.input == index and declared[axis.axis] is not None]:
            raise InputError(f"the file fixes axis {fixed[0]} of {value.name}; only a new export can free it")
        if not is_given and any(n is None and Axis(index, axis) not in free for axis, n in enumerate(declared)):
            raise InputError(f"to fix the free sizes of {value.name}, give them with --input-shape or --example")
        pairs = enumerate(zip(value.shape or (), example.shape, strict=True))
        value.shape = ir.Shape([old if Axis(index, axis) in free else new for axis, (old, new) in pairs])
