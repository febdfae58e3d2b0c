"""A TensorFlow graph, indexed for walking. Nodes go by their names, and tensors by names such as `conv/BiasAdd:0`."""

from __future__ import annotations

import collections
import functools
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.util.tensor_util import make_tensor_proto

from conversion.graph.operators import type_code
from conversion.graph.serialise import set_attribute, set_shape
from tf_runtime.contract import node_name, shape_text, tensor_name
from tf_runtime.errors import InputError

Shape = tuple[int | None, ...]  # None is a free axis


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: Shape | None  # None if even the rank is unknown

    @classmethod
    def of(cls, dtype: str, shape: Sequence[int | None] | None) -> TensorType:
        return cls(dtype, None if shape is None else tuple(shape))

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def __str__(self) -> str:
        return f"{self.dtype} {shape_text(self.shape)}"


Types = Mapping[str, TensorType]  # by tensor name


class Graph:
    """Shares its nodes with its maker, so weights are never copied. After changing them, call `with_nodes`."""

    def __init__(self, nodes: Iterable[NodeDef], header: GraphDef) -> None:
        """`header` has the versions, and the library of functions."""
        self.header = header
        self.nodes = {node.name: node for node in nodes}  # in the file's order
        self._operands = {name: operands(node) for name, node in self.nodes.items()}
        self._inputs = {name: [node_name(each) for each in node.input] for name, node in self.nodes.items()}

    @classmethod
    def of(cls, graph_def: GraphDef) -> Graph:
        return cls(graph_def.node, GraphDef(versions=graph_def.versions, library=graph_def.library))

    def with_nodes(self, nodes: Iterable[NodeDef]) -> Graph:
        """Of two nodes with one name, the later replaces the earlier."""
        return Graph(nodes, self.header)

    def only(self, names: Collection[str]) -> Graph:
        return self.with_nodes(node for node in self if node.name in names)

    def graph_def(self) -> GraphDef:
        """A copy, with each node after its inputs."""
        return self._graph_def_of(self.in_order)

    def serialised(self) -> bytes:
        """Node by node, which protobuf reads as one message. Written whole, the weights would be copied thrice."""
        file = io.BytesIO()
        for node in self.in_order:
            file.write(GraphDef(node=[node]).SerializeToString())
        file.write(self._graph_def_of([]).SerializeToString())
        return file.getvalue()

    def _graph_def_of(self, nodes: Sequence[NodeDef]) -> GraphDef:
        graph_def = GraphDef(node=nodes, versions=self.header.versions)
        for function in self._called_functions():
            graph_def.library.function.append(function)
        return graph_def

    def __iter__(self) -> Iterator[NodeDef]:
        return iter(self.nodes.values())

    def __contains__(self, name: str) -> bool:
        return node_name(name) in self.nodes

    def node(self, name: str) -> NodeDef:
        """The node of that name, or the one that computes the tensor of that name."""
        return self.nodes[node_name(name)]

    def operands(self, node: NodeDef) -> list[str]:
        """The tensors that it reads."""
        return self._operands[node.name]

    def consumers(self, name: str) -> Sequence[NodeDef]:
        """The nodes that read any result of this node."""
        return self._consumers.get(node_name(name), ())

    def readers(self, tensor: str) -> Sequence[NodeDef]:
        return self._readers.get(tensor, ())

    @functools.cached_property
    def ends(self) -> list[NodeDef]:
        """The nodes that no other reads or waits for."""
        used = {name for inputs in self._inputs.values() for name in inputs}
        return [node for node in self if node.name not in used]

    def ancestors(self, names: Iterable[str], fed: Collection[str] = ()) -> set[str]:
        """The nodes that run when `names` are fetched, and the tensors `fed` are fed. They include `names`."""
        if not fed:
            return reachable(map(node_name, names), self._inputs.__getitem__)

        def needed_by(name: str) -> list[str]:
            return [node_name(each) for each in self.nodes[name].input if tensor_name(each) not in fed]

        return reachable((node_name(name) for name in names if name not in fed), needed_by)

    def descendants(self, names: Iterable[str], enters: Callable[[NodeDef], bool] = lambda node: True) -> set[str]:
        """`names`, and the nodes that their results reach through nodes that the walk `enters`."""
        return reachable(map(node_name, names), lambda name: [n.name for n in self.consumers(name) if enters(n)])

    @functools.cached_property
    def in_order(self) -> list[NodeDef]:
        """Each node after its inputs, except for the edge that closes a loop. Otherwise in the file's order."""
        placed: dict[str, NodeDef] = {}
        entered: set[str] = set()
        pending = list(reversed(self.nodes))
        while pending:
            name = pending[-1]
            if name in entered:
                placed.setdefault(pending.pop(), self.nodes[name])
                continue
            entered.add(name)
            waiting_for = [
                each for each in self._inputs[name] if each not in placed and not self._closes_loop(each, name)
            ]
            if entered.intersection(waiting_for):
                raise InputError(f"the graph is malformed: {name} depends on itself")
            pending += reversed(waiting_for)
        return list(placed.values())

    def _closes_loop(self, source: str, target: str) -> bool:
        return self.nodes[source].op.endswith("NextIteration") and self.nodes[target].op.endswith("Merge")

    @functools.cached_property
    def _readers(self) -> dict[str, list[NodeDef]]:
        return self._index(lambda tensor: tensor)

    @functools.cached_property
    def _consumers(self) -> dict[str, list[NodeDef]]:
        return self._index(node_name)

    def _index(self, key_of: Callable[[str], str]) -> dict[str, list[NodeDef]]:
        index = collections.defaultdict(list)
        for name, node in self.nodes.items():
            for key in dict.fromkeys(map(key_of, self._operands[name])):
                index[key].append(node)
        return index

    def _called_functions(self) -> Iterator[object]:
        uncalled = {function.signature.name: function for function in self.header.library.function}
        pending = list(self)
        while pending and uncalled:
            node = pending.pop()
            mentioned = [each.name for value in node.attr.values() for each in (value.func, *value.list.func)]
            for name in (node.op, *mentioned):
                if name in uncalled:
                    pending += uncalled[name].node_def
                    yield uncalled.pop(name)


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(starts)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += neighbours(name)
    return found


def operands(node: NodeDef) -> list[str]:
    return [tensor_name(name) for name in node.input if not name.startswith("^")]


def control_inputs(node: NodeDef) -> list[str]:
    """As the node spells them, each with its ^."""
    return [name for name in node.input if name.startswith("^")]


def output_index(tensor: str) -> int:
    return int(tensor.partition(":")[2] or 0)


def type_code_in(node: NodeDef, attribute: str) -> int:
    """0 if the node lacks it. Looking up a missing attribute directly would add it to the node."""
    return node.attr[attribute].type if attribute in node.attr else 0


def type_code_of(dtype: str) -> int:
    return types_pb2.DT_STRING if dtype == "string" else type_code(np.dtype(dtype))


def text_in(node: NodeDef, attribute: str, default: str = "") -> str:
    return node.attr[attribute].s.decode(errors="replace") if attribute in node.attr else default


def is_channels_first(node: NodeDef) -> bool:
    return text_in(node, "data_format").startswith("NC")


def number_in(node: NodeDef, attribute: str, default: int = 0) -> int:
    return node.attr[attribute].i if attribute in node.attr else default


def flag_in(node: NodeDef, attribute: str, default: bool = False) -> bool:
    return node.attr[attribute].b if attribute in node.attr else default


def typed_node(name: str, op: str, inputs: Iterable[str], **types: int) -> NodeDef:
    attributes = {key: AttrValue(type=code) for key, code in types.items()}
    return NodeDef(name=name, op=op, input=inputs, attr=attributes)


def constant_node(name: str, value: np.ndarray) -> NodeDef:
    node = NodeDef(name=name, op="Const")
    if value.dtype == object:
        node.attr["value"].tensor.CopyFrom(make_tensor_proto(value))
    else:
        set_attribute(node.attr["value"], "tensor", value)
    node.attr["dtype"].type = node.attr["value"].tensor.dtype
    return node


def placeholder_node(name: str, type_code: int, shape: Shape | None) -> NodeDef:
    node = typed_node(name, "Placeholder", [], dtype=type_code)
    set_shape(node.attr["shape"].shape, shape)
    return node


def rewire(nodes: Iterable[NodeDef], replacements: Mapping[str, str]) -> None:
    """Makes `nodes` read each value of `replacements` in place of its key."""
    for node in nodes:
        for place, name in enumerate(node.input):
            if tensor_name(name) in replacements:
                node.input[place] = replacements[tensor_name(name)].removesuffix(":0")
