"""From ONNX to GraphDef, in one forward walk."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

import conversion.lowering.rules  # noqa: F401 (registers the rules)
from conversion.errors import Unsupported
from conversion.graph import Dim, Tensor, constant
from conversion.graph.bfloat16 import in_bfloat16
from conversion.graph.compatibility import obstacles
from conversion.graph.non_finite import keep_non_finite
from conversion.graph.optimise import optimise
from conversion.graph.serialise import serialise
from conversion.graph.targets import DEFAULT_TARGET, target_named
from conversion.graph.tensor import NotConstant, serials
from conversion.lowering.definitions import definition, has_definition
from conversion.lowering.names import module_path, node_names
from conversion.lowering.onnx_values import declared_shape, fed_inputs, numpy_type
from conversion.lowering.registry import rule_for, widened
from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.errors import abridged, as_input_error, first_line

OPSETS = range(9, 30)
MAX_NESTING = 16  # of branches, loops and functions
Scope = MutableMapping[ir.Value, Any]
_FAILED = object()  # the value of whatever depends on a refused node


class Refused(Unsupported):
    """Everything that was wrong with a model, by cause."""

    def __init__(self, sites: Mapping[str, Iterable[str]], needed: Sequence[Tensor] = ()) -> None:
        rows = [f"  {cause} in {abridged(dict.fromkeys(paths))}" for cause, paths in sorted(sites.items())]
        advice = "Replace these modules, or add a rule for each operator with conversion.lowers."
        super().__init__("\n".join(["no TensorFlow lowering for:", *rows, advice]))
        self.needed = needed  # the tensors that would have had to be constant


def lower(
    model: onnx.ModelProto | ir.Model,
    constants: Mapping[str, np.ndarray] | None = None,
    *,
    target: str = DEFAULT_TARGET,
) -> GraphDef:
    """Inputs and outputs keep their ONNX names and layout. `constants` fixes the values of some inputs."""
    return lower_with_contract(model, constants, target=target)[0]


def lower_with_contract(
    model: onnx.ModelProto | ir.Model,
    constants: Mapping[str, np.ndarray] | None = None,
    bfloat16: bool = False,
    finite_inputs: bool = False,
    *,
    target: str = DEFAULT_TARGET,
) -> tuple[GraphDef, Contract]:
    """`finite_inputs` promises that no NaN or infinity is ever fed, as with pixels."""
    if not isinstance(model, ir.Model):
        with as_input_error("cannot read the ONNX model"):
            model = ir.from_proto(model)
    if model.opset_imports.get("", OPSETS[0]) > OPSETS[-1]:
        raise Unsupported(f"the model has opset {model.opset_imports['']}, and the newest known is {OPSETS[-1]}")
    free_sizes: dict[Any, Dim] = {}
    by_name = {value.name: value for value in model.graph.inputs}
    fixed = {by_name[name]: constant(array) for name, array in (constants or {}).items()}
    inputs = {value: _placeholder(value, free_sizes) for value in fed_inputs(model) if value not in fixed}
    walk = _Walk(model)
    results = walk.graph(model.graph, {**inputs, **fixed}, model.opset_imports)
    if walk.refusals:
        raise Refused(walk.refusals, walk.needed)
    for value, result in zip(model.graph.outputs, results, strict=True):
        if not isinstance(result, Tensor):
            raise Unsupported(f"the output {value.name} is not a tensor, and a client can fetch nothing else")
    names = node_names(model.graph)
    results = keep_non_finite(optimise(results), unknown=[] if finite_inputs else inputs.values())
    for run_pass in target_named(target).passes:
        results = run_pass(results)
    if bfloat16:
        results = in_bfloat16(results)
    fed = {names[value]: tensor for value, tensor in inputs.items()}
    fetched = {names[value]: tensor for value, tensor in zip(model.graph.outputs, results, strict=True)}
    graph_def = serialise(fed, fetched)
    if problems := obstacles(graph_def, current=True):
        raise Unsupported("\n  ".join(["no TensorFlow can run this model:", *problems]))
    specs = [[TensorSpec(name, x.dtype.name, x.static_shape) for name, x in ends.items()] for ends in (fed, fetched)]
    return graph_def, Contract(*specs)


def _placeholder(value: ir.Value, free_sizes: dict[Any, Dim]) -> Tensor:
    if not isinstance(value.type, ir.TensorType) or value.shape is None:
        raise Unsupported(f"the input {value.name} must be a tensor of known rank")
    # Inputs share a size that has one name on one axis. Some files call all their free axes "?", equal or not.
    keys = [(axis, str(size)) if getattr(size, "value", None) else None for axis, size in enumerate(value.shape)]
    shape = [
        free_sizes.get(key) if size is None else size
        for key, size in zip(keys, declared_shape(value) or (), strict=True)
    ]
    tensor = Tensor("Placeholder", [], numpy_type(value.type.dtype), shape)
    tensor.attributes["shape"], tensor.name = tensor.static_shape, value.name
    free_sizes.update(
        {key: size for key, size in zip(keys, tensor.shape, strict=True) if key and key[1].isidentifier()}
    )
    return tensor


class _Walk:
    def __init__(self, model: ir.Model) -> None:
        self.functions = model.functions
        self.refusals: dict[str, list[str]] = collections.defaultdict(list)
        self.needed: list[Tensor] = []
        self.depth = 0

    def graph(
        self, graph: ir.Graph | ir.Function, scope: Scope, opsets: Mapping[str, int], caller: Any = None
    ) -> list[Any]:
        """`caller` holds the attributes of the node being expanded, inside a function, where refusals are its own."""
        with self._nested():
            for node in graph:
                try:
                    results = self._node(node, scope, opsets, caller)
                except Exception as error:  # a malformed model breaks a rule in any way at all
                    if caller is not None:
                        raise
                    self._refuse(node, error)
                    results = [_FAILED] * len(node.outputs)
                scope.update(zip(node.outputs, results, strict=False))
            return [self._value(value, scope) for value in graph.outputs]

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        if self.depth >= MAX_NESTING:
            raise Unsupported(f"its graphs are nested past the limit of {MAX_NESTING}")
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def _refuse(self, node: ir.Node, error: Exception) -> None:
        if isinstance(error, NotConstant):
            self.needed.append(error.tensor)
        if not isinstance(error, _AlreadyRefused):
            cause = "" if isinstance(error, _NoRule) else f" ({first_line(error)})"
            self.refusals[f"{node.domain or 'ai.onnx'}::{node.op_type}{cause}"].append(module_path(node))

    def _value(self, value: ir.Value | None, scope: Scope) -> Any:
        if value is not None and value not in scope:
            if value.const_value is None:
                raise Unsupported(f"nothing computes {value.name}")
            scope[value] = _constant(value.const_value)
            scope[value].name = value.name
        return None if value is None else scope[value]

    def _node(self, node: ir.Node, scope: Scope, opsets: Mapping[str, int], caller: Any) -> Sequence[Any]:
        opset = opsets.get(node.domain, 1)
        rule = rule_for(node.domain, node.op_type, opset)
        if (
            rule is None
            and node.op_identifier() not in self.functions
            and not has_definition(node.domain, node.op_type, opset)
        ):
            raise _NoRule(f"{node.op_type} has no rule")
        inputs = [self._value(value, scope) for value in node.inputs]
        if any(x is _FAILED for x in inputs):
            raise _AlreadyRefused
        attributes = {
            name: resolved
            for name, attribute in node.attributes.items()
            if (resolved := caller.get(attribute.ref_attr_name) if attribute.is_ref() else attribute) is not None
        }
        since = next(serials)
        if rule is None:
            expand = functools.partial(self._expand, node, attributes, opsets)
            results = expand(inputs) if node.op_identifier() in self.functions else widened(expand, inputs)
        else:
            while inputs and inputs[-1] is None and node.inputs[len(inputs) - 1] is None:
                inputs.pop()
            options = {name: self._option(attribute, scope, opsets, caller) for name, attribute in attributes.items()}
            used = max((index + 1 for index, value in enumerate(node.outputs) if value.name), default=1)
            results = rule(inputs, options, used)
        for value, tensor in zip(node.outputs, results, strict=False):
            if isinstance(tensor, Tensor) and tensor.serial > since and caller is None:
                tensor.name = value.name
                if tensor.op == "Transpose" and tensor.inputs[0].serial > since:
                    tensor.inputs[0].name = f"{value.name}/{tensor.inputs[0].op}"
        return results

    def _option(self, attribute: ir.Attr, scope: Scope, opsets: Mapping[str, int], caller: Any) -> Any:
        if attribute.type == ir.AttributeType.TENSOR:
            return _constant(attribute.value)
        if attribute.type != ir.AttributeType.GRAPH:
            return attribute.value

        def body(*arguments: Any) -> list[Any]:
            inner = collections.ChainMap(dict(zip(attribute.value.inputs, arguments, strict=True)), scope)
            results = self.graph(attribute.value, inner, opsets, caller)
            if any(result is _FAILED for result in results):
                raise _AlreadyRefused
            return results

        return body

    def _expand(self, node: ir.Node, attributes: dict[str, ir.Attr], opsets: Any, inputs: Sequence[Any]) -> list[Any]:
        """Lowers an operator through its definition as a function of others: the model's own, or ONNX's."""
        function = self.functions.get(node.op_identifier()) or definition(node, opsets[node.domain], inputs, attributes)
        defaults = {name: default for name, default in function.attributes.items() if default.value is not None}
        scope = dict(itertools.zip_longest(function.inputs, inputs))
        return self.graph(function, scope, {**opsets, **function.opset_imports}, {**defaults, **attributes})


class _NoRule(Unsupported):
    pass


class _AlreadyRefused(Unsupported):
    pass


def _constant(tensor: ir.TensorProtocol) -> Tensor:
    return constant(tensor.numpy(), numpy_type(tensor.dtype))
