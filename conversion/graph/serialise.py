"""Write tensors as a GraphDef."""

from __future__ import annotations

import collections
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from conversion.graph.control import Function, bodies_of, changing_shapes, is_inlined
from conversion.graph.operators import TENSORFLOW, UNDECLARED, Operator, OperatorTable, by_argument, type_code
from conversion.graph.tensor import Repeated, Tensor, in_order
from conversion.weight_limits import require_fits_in_memory


def valid_name(name: str) -> str:
    """`name`, with underscores for what TensorFlow does not allow in a node's name."""
    name = re.sub(r"[^A-Za-z0-9_.\-/]", "_", name)
    return name if re.match("[A-Za-z0-9.]", name) else "t" + name


def serialise(
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    operators: OperatorTable,
    node_of: dict[Tensor, NodeDef] | None = None,
) -> GraphDef:
    """`node_of` is given the node that each tensor became. Of tensors that compute the same, one has a node."""
    graph_def = GraphDef(versions={"producer": operators.graph_version})
    ends = {tensor: name for name, tensor in inputs.items()}
    for name, tensor in outputs.items():
        if inputs.get(name) is not tensor:
            alone = tensor not in ends and tensor.op != "Output"
            ends[tensor if alone else Tensor("Identity", [tensor], tensor.dtype, tensor.shape)] = name
    order = in_order(ends)
    require_fits_in_memory(sum(tensor.value.nbytes for tensor in order if tensor.is_constant))
    _Writer(graph_def, graph_def.node, ends, operators, {} if node_of is None else node_of).write(order)
    return graph_def


class _Writer:
    """Writes the main graph, or the body of one function."""

    def __init__(
        self,
        graph_def: GraphDef,
        nodes: RepeatedCompositeFieldContainer[NodeDef],
        names: dict[Tensor, str],
        operators: OperatorTable,
        node_of: dict[Tensor, NodeDef],
    ) -> None:
        self.graph_def, self.nodes, self.names, self.operators = graph_def, nodes, names, operators
        self.node_of = node_of
        self.taken = collections.Counter(names.values())
        self.references: dict[Tensor, str] = {}
        self.written: dict[Hashable, Tensor] = {}

    def write(self, order: Sequence[Tensor]) -> None:
        owners = {tensor: self.names.get(tensor) or tensor.name for tensor in order}
        for tensor in reversed(order):  # a helper node is named after the value that it helps to compute
            for operand in tensor.inputs:
                owners[operand] = owners.get(operand) or owners[tensor]
        for tensor in order:
            if tensor.op == "Output" and tensor not in self.references:
                self.references[tensor] = self._reference(tensor.inputs[0], tensor.attributes["index"])
            elif tensor not in self.references:
                first = self.written.setdefault(self._content(tensor), tensor)
                if first is tensor or tensor in self.names:
                    self._write_node(tensor, tensor.name or f"{owners[tensor] or 'step'}/{tensor.op}")
                else:
                    self.names[tensor] = self.names[first]
                self.references[tensor] = self._reference(tensor, 0)

    def _content(self, tensor: Tensor) -> Hashable:
        """Equal for tensors that compute the same, which are then written once."""
        if is_inlined(tensor):
            return tensor.dtype, tensor.shape, isinstance(tensor.value, Repeated), tensor.value.tobytes()
        has_state = tensor.op.startswith(("Random", "EmptyTensorList"))  # TensorFlow.js changes a list in place
        if not tensor.inputs or bodies_of(tensor) or has_state:
            return tensor
        return tensor.op, tensor.dtype, repr(tensor.attributes), *(self.references[x] for x in tensor.inputs)

    def _definition(self, tensor: Tensor) -> Operator:
        """What the target lacks is written as current TensorFlow has it, for `obstacles` to report."""
        definition = self.operators.get(tensor.op)
        if definition is None or not set(tensor.attributes) - set(UNDECLARED) <= set(definition.attributes):
            definition = TENSORFLOW.get(tensor.op)
        assert definition, f"no pass of the target spells out {tensor.op}"
        return definition

    def _reference(self, tensor: Tensor, index: int) -> str:
        if self.nodes is self.graph_def.node:
            return self.names[tensor] + (f":{index}" if index else "")
        definition = self._definition(tensor)
        if definition.outputs[0].list_attribute:
            return f"{self.names[tensor]}:{definition.outputs[0].name}:{index}"
        return f"{self.names[tensor]}:{definition.outputs[index].name}:0"

    def _write_node(self, tensor: Tensor, wanted: str) -> None:
        if tensor not in self.names:
            name = wanted = valid_name(wanted)
            while self.taken[name]:
                self.taken[wanted] += 1
                name = f"{wanted}_{self.taken[wanted] - 1}"
            self.taken[name], self.names[tensor] = 1, name
        node = self.nodes.add(name=self.names[tensor], op=tensor.op, input=[self.references[x] for x in tensor.inputs])
        self.node_of[tensor] = node
        definition = self._definition(tensor)
        attributes: dict[str, object] = {definition.outputs[0].type_attribute: tensor.dtype}
        for argument, group in by_argument(definition.inputs, tensor.inputs):
            attributes[argument.type_attribute] = group[0].dtype if group else None
            attributes[argument.list_attribute] = len(group) if argument.type_attribute else [x.dtype for x in group]
        if shapes := changing_shapes(tensor):
            attributes["output_shapes"] = shapes
            definition = TENSORFLOW.get(tensor.op) or definition  # which has this attribute
        for key, value in {**attributes, **tensor.attributes}.items():
            if isinstance(value, Function):
                node.attr[key].func.name = self._write_function(value, key)
            elif key:
                set_attribute(node.attr[key], UNDECLARED.get(key) or definition.attributes[key], value)

    def _write_function(self, function: Function, role: str) -> str:
        definition = self.graph_def.library.function.add()
        definition.signature.name = f"{role}_{len(self.graph_def.library.function)}"
        names = {tensor: f"argument{index}" for index, tensor in enumerate(function.arguments)}
        writer = _Writer(self.graph_def, definition.node_def, names, self.operators, self.node_of)
        writer.references.update(names)
        results = [Tensor("Identity", [x], x.dtype, x.shape) for x in function.results]
        for tensor, name in names.items():
            definition.signature.input_arg.add(name=name, type=type_code(tensor.dtype))
        writer.write(in_order(results, function.since))
        for index, result in enumerate(results):
            definition.signature.output_arg.add(name=f"result{index}", type=type_code(result.dtype))
            definition.ret[f"result{index}"] = writer.references[result]
        return definition.signature.name


def set_attribute(attribute: AttrValue, kind: str, value: Any) -> None:
    """`kind` is the attribute's type as TensorFlow declares it."""
    match kind:
        case "type":
            attribute.type = type_code(np.dtype(value))
        case "list(type)":
            attribute.list.SetInParent()
            attribute.list.type.extend(map(type_code, value))
        case "int" | "float" | "bool":
            setattr(attribute, kind[0], value)
        case "list(int)":
            attribute.list.i.extend(value)
        case "string":
            attribute.s = value.encode()
        case "shape":
            set_shape(attribute.shape, value)
        case "list(shape)":
            for shape in value:
                set_shape(attribute.list.shape.add(), shape)
        case "tensor":
            attribute.tensor.dtype = type_code(value.dtype)
            set_shape(attribute.tensor.tensor_shape, value.shape)
            if isinstance(value, Repeated):
                attribute.tensor.float_val.append(value.flat[0])
            else:
                attribute.tensor.tensor_content = value.tobytes()
            if value.dtype == np.int32 and not value.ndim:  # OpenCV looks for an axis here alone
                attribute.tensor.int_val.append(value.item())


def set_shape(message: TensorShapeProto, shape: Sequence[int | None] | None) -> None:
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=-1 if size is None else size)
