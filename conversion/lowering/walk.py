"""From ONNX to GraphDef, in three steps: one forward walk calls a rule for each node, the target's passes run, and
the graph is written.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.errors import Invalid, Unsupported
from conversion.graph import Tensor, constant
from conversion.graph.compatibility import causes_in, obstacles
from conversion.graph.passes.bfloat16 import in_bfloat16
from conversion.graph.passes.driver import Graph, run_passes
from conversion.graph.passes.empty_batch import FillEmptyBatch
from conversion.graph.serialise import serialise
from conversion.graph.targets import CURRENT, DEFAULT_TARGET, LITE, Target, target_named
from conversion.graph.tensor import NotConstant, serials
from conversion.lowering.blame import BeyondConsumer, causes_by_module
from conversion.lowering.definitions import definition, has_definition
from conversion.lowering.lite import lower_to_lite
from conversion.lowering.names import module_path, node_names
from conversion.lowering.onnx_values import as_constant, fed_inputs, placeholders
from conversion.lowering.parameters import Body, Value
from conversion.lowering.refusals import AlreadyRefused, NoRule, Refusals
from conversion.lowering.registry import Rule, rule_for, widened
from conversion.lowering.validity import violation
from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.errors import InputError, Torch2pbError, as_input_error

OPSETS = range(9, 30)
MAX_NESTING = 16  # of branches, loops and functions
_FAILED: Value = []  # the value of whatever depends on a refused node, known by its identity

Ends = dict[str, Tensor]  # a graph's inputs or outputs, by the names of their nodes
Attributes = Mapping[str, ir.Attr]


def lower(
    model: onnx.ModelProto | ir.Model,
    constants: Mapping[str, np.ndarray] | None = None,
    *,
    target: str = DEFAULT_TARGET,
    refuse: bool = True,
) -> GraphDef:
    """Lowers an ONNX model to a GraphDef, with neither PyTorch nor TensorFlow. Nothing is verified.

    Inputs and outputs keep their ONNX layout and names, with `_` for the characters that TensorFlow forbids.

    Args:
        model: The ONNX model, in memory.
        constants: Values for some of its inputs, which then are not fed.
        target: The consumer that must run the graph, as in `torch2pb.convert`.
        refuse: Whether to refuse what the target cannot run. If not, it is written all the same.

    Raises:
        Unsupported: Some nodes cannot be converted. The message lists them all.
    """
    return lower_with_contract(model, constants, target=target, refuse=refuse)[0]


def lower_with_contract(
    model: onnx.ModelProto | ir.Model,
    constants: Mapping[str, np.ndarray] | None = None,
    bfloat16: bool = False,
    finite_inputs: bool = False,
    *,
    target: str = DEFAULT_TARGET,
    empty_as_one: bool = False,
    refuse: bool = True,
) -> tuple[GraphDef, Contract]:
    """`finite_inputs` promises that no NaN or infinity is ever fed, as with pixels.

    `empty_as_one` allows an empty batch to be run as one sample, where the target needs that. Without `refuse`, what
    the target cannot run is written all the same, for another TensorFlow to look into.
    """
    consumer = target_named(target)
    inputs, outputs = apply_rules(model, constants)

    graph = Graph(list(outputs.values()), consumer.operators, [] if finite_inputs else list(inputs.values()))
    passes = [*consumer.passes, in_bfloat16] if bfloat16 else consumer.passes
    if empty_as_one and consumer.fails_on_empty_batch:
        passes = [*passes, FillEmptyBatch(list(inputs.values()), graph.results)]
    outputs = dict(zip(outputs, run_passes(graph, passes), strict=True))

    if consumer.format == LITE.format:
        return lower_to_lite(model, inputs, outputs), Contract(_specs(inputs), _specs(outputs))
    node_of: dict[Tensor, NodeDef] = {}
    graph_def = serialise(inputs, outputs, consumer.operators, node_of)
    if problems := obstacles(graph_def, CURRENT.name):
        raise Unsupported("\n  ".join(["no TensorFlow can run this model:", *problems]))
    if refuse and consumer.is_binding:
        obstacle = functools.partial(_obstacle, consumer, node_of)
        if causes := causes_by_module(list(outputs.values()), obstacle, model):
            way_out = f"leave out the format {consumer.format}" if consumer.format else "choose another target"
            raise BeyondConsumer(consumer.title, causes, way_out)
    return graph_def, Contract(_specs(inputs), _specs(outputs))


def _obstacle(consumer: Target, node_of: Mapping[Tensor, NodeDef], tensor: Tensor) -> str | None:
    unfit = consumer.unfit_form and consumer.unfit_form(tensor)
    return unfit or (next(causes_in(node_of[tensor], consumer), None) if tensor in node_of else None)


def _specs(ends: Ends) -> list[TensorSpec]:
    return [TensorSpec(name, x.dtype.name, x.static_shape) for name, x in ends.items()]


def apply_rules(
    model: onnx.ModelProto | ir.Model, constants: Mapping[str, np.ndarray] | None = None
) -> tuple[Ends, Ends]:
    """The inputs and outputs of the graph that the model means, for no target yet."""
    if not isinstance(model, ir.Model):
        with as_input_error("the ONNX model is invalid"):
            model = ir.from_proto(model)
    if model.opset_imports.get("", OPSETS[0]) > OPSETS[-1]:
        raise Unsupported(f"the model has opset {model.opset_imports['']}, and the newest known is {OPSETS[-1]}")
    by_name = {value.name: value for value in model.graph.inputs}
    fixed = {by_name[name]: constant(array) for name, array in (constants or {}).items()}
    inputs = placeholders([value for value in fed_inputs(model) if value not in fixed])

    walk = _Walk(model)
    results = walk.graph(model.graph, _Scope({**inputs, **fixed}, model.opset_imports))
    walk.refusals.raise_any()

    names, outputs = node_names(model.graph), {}
    for value, result in zip(model.graph.outputs, results, strict=True):
        if not isinstance(result, Tensor):
            raise Unsupported(f"the output {value.name} is not a tensor, and a client can fetch nothing else")
        outputs[names[value]] = result
    return {names[value]: tensor for value, tensor in inputs.items()}, outputs


@dataclass(frozen=True)
class _Scope:
    """What the nodes of one graph, body or function can see."""

    values: MutableMapping[ir.Value, Value]
    opsets: Mapping[str, int]
    in_function: bool = False  # there, refusals and names are those of the calling node
    caller_attributes: Attributes = field(default_factory=dict)

    def value(self, value: ir.Value | None) -> Value:
        if value is None:
            return None
        if value not in self.values:
            if value.const_value is None:
                raise InputError(f"the ONNX model is invalid: nothing computes {value.name} before it is used")
            weights = as_constant(value.const_value)
            weights.name, self.values[value] = value.name, weights
        return self.values[value]

    def attributes(self, node: ir.Node) -> Attributes:
        """Inside a function, one may refer to an attribute of the caller, and is left out if the caller has none."""
        resolved = {
            name: self.caller_attributes.get(attribute.ref_attr_name or "") if attribute.is_ref() else attribute
            for name, attribute in node.attributes.items()
        }
        return {name: attribute for name, attribute in resolved.items() if attribute is not None}


class _Walk:
    def __init__(self, model: ir.Model) -> None:
        self.functions = model.functions
        self.refusals = Refusals()
        self.depth = 0

    def graph(self, graph: ir.Graph | ir.Function, scope: _Scope) -> list[Value]:
        with self._nested():
            for node in graph:
                try:
                    results = self._node(node, scope)
                except Unsupported as refusal:
                    if scope.in_function:
                        raise
                    self.refusals.add(node, refusal)
                    results = [_FAILED] * len(node.outputs)
                scope.values.update(zip(node.outputs, results, strict=False))
            return [scope.value(value) for value in graph.outputs]

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        if self.depth >= MAX_NESTING:
            raise Unsupported(f"its graphs are nested past the limit of {MAX_NESTING}")
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def _node(self, node: ir.Node, scope: _Scope) -> list[Value]:
        opset = scope.opsets.get(node.domain, 1)
        rule = rule_for(node.domain, node.op_type, opset)
        is_function = node.op_identifier() in self.functions
        if rule is None and not is_function and not has_definition(node.domain, node.op_type, opset):
            raise NoRule(f"{node.op_type} has no rule")
        inputs, attributes = [scope.value(value) for value in node.inputs], scope.attributes(node)
        if any(x is _FAILED for x in inputs):
            raise AlreadyRefused
        since = next(serials)
        try:
            if rule is not None:
                results = self._apply(rule, node, inputs, attributes, scope)
            else:
                expand = functools.partial(self._expand, node, attributes, scope)
                results = expand(inputs) if is_function else widened(expand, inputs)
        except Exception as error:
            _raise_if_invalid(error, node, inputs, scope)
            if not isinstance(error, Torch2pbError):
                error.add_note(f"while lowering {node.op_type} in {module_path(node)}")
            raise
        if not scope.in_function:
            _name_new_tensors(node, results, since)
        return results

    def _apply(
        self, rule: Rule, node: ir.Node, inputs: Sequence[Value], attributes: Attributes, scope: _Scope
    ) -> list[Value]:
        given = max((index + 1 for index, value in enumerate(node.inputs) if value is not None), default=0)
        wanted = max((index + 1 for index, value in enumerate(node.outputs) if value.name), default=1)
        options = {name: self._option(attribute, scope) for name, attribute in attributes.items()}
        return rule(inputs[:given], options, wanted)

    def _option(self, attribute: ir.Attr, scope: _Scope) -> object:
        if attribute.type == ir.AttributeType.TENSOR:
            return as_constant(attribute.value)
        if attribute.type == ir.AttributeType.GRAPH:
            return self._body(attribute.value, scope)
        return attribute.value

    def _body(self, graph: ir.Graph, outer: _Scope) -> Body:
        def body(*arguments: Value) -> list[Value]:
            if len(arguments) != len(graph.inputs):
                raise Invalid(f"its body takes {len(graph.inputs)} inputs, and is given {len(arguments)}")
            values = collections.ChainMap(dict(zip(graph.inputs, arguments, strict=True)), outer.values)
            results = self.graph(graph, replace(outer, values=values))
            if any(result is _FAILED for result in results):
                raise AlreadyRefused
            return results

        return body

    def _expand(self, node: ir.Node, attributes: Attributes, scope: _Scope, inputs: Sequence[Value]) -> list[Value]:
        """Lowers an operator through its definition as a function of others: the model's own, or ONNX's."""
        function = self.functions.get(node.op_identifier())
        if function is None:
            function = definition(node, scope.opsets.get(node.domain, 1), inputs, attributes)
        defaults = {name: default for name, default in function.attributes.items() if default.value is not None}
        inner = _Scope(
            values=dict(itertools.zip_longest(function.inputs, inputs)),
            opsets={**scope.opsets, **function.opset_imports},
            in_function=True,
            caller_attributes={**defaults, **attributes},
        )
        return self.graph(function, inner)


def _raise_if_invalid(error: Exception, node: ir.Node, inputs: Sequence[Value], scope: _Scope) -> None:
    """Rules take a valid node for granted. When one fails, ONNX is asked whether the node was."""
    is_explained = isinstance(error, Torch2pbError) and not isinstance(error, Unsupported)
    if is_explained or isinstance(error, NotConstant | NoRule | AlreadyRefused):
        return
    opset = scope.opsets.get(node.domain, 1)
    cause = str(error) if isinstance(error, Invalid) else violation(node, opset, inputs, scope.attributes(node))
    if cause is None:
        return
    if scope.in_function:
        raise Invalid(cause) from error
    raise InputError(f"the ONNX model is invalid: {node.op_type} in {module_path(node)}: {cause}") from error


def _name_new_tensors(node: ir.Node, results: Sequence[Value], since: int) -> None:
    for value, tensor in zip(node.outputs, results, strict=False):
        if isinstance(tensor, Tensor) and tensor.serial > since:
            tensor.name = value.name
            if tensor.op == "Transpose" and tensor.inputs[0].serial > since:
                tensor.inputs[0].name = f"{value.name}/{tensor.inputs[0].op}"
