"""Grow the network at its beginning, before its first weights."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.graph import Shape, is_channels_first, reachable
from conversion.deployed.parts.region import Region
from tf_runtime.contract import node_name

_NORMALISING = {
    *kinds.REARRANGES,
    *kinds.ARITHMETIC,
    *kinds.CONCATENATIONS,
    *("Neg", "Square", "Sqrt", "Rsqrt", "Reciprocal", "ClipByValue", "BiasAdd", "Mean", "Sum", "Max", "Min"),
    *("Split", "SplitV", "Unpack", "Pack", "Slice", "StridedSlice", "ReverseV2", "Reverse", "Gather", "GatherV2"),
    "ReverseSequence",
}


def extend(network: Region, dropouts: Collection[str]) -> set[str]:
    """Gives the tensors that the network takes."""
    size = None
    while size != len(network.nodes):
        size = len(network.nodes)
        _begin_layers(network, dropouts)
        _begin_at_forks(network)
        _begin_at_fed_numbers(network)
    entries = {_after_rearranging(network, name, dropouts) for name in network.entries()}
    return entries | _shapes_from_front(network, entries)


def _begin_layers(network: Region, dropouts: Collection[str]) -> None:
    """A layer begins with its own padding, flattening or dropout."""
    pending = sorted(network.entries())
    while pending:
        node = network.graph.node(pending.pop())
        operands = network.data_operands(node)
        is_open = network.is_plain(node) and node.name not in network.nodes and len(operands) == 1
        if is_open and (node.name in dropouts or _begins_layer(network, node)):
            network.add([node.name])
            pending += operands


def _begins_layer(network: Region, node: NodeDef) -> bool:
    graph, result = network.graph, f"{node.name}:0"
    readers = {reader.op for reader in network.value_readers(result)}
    if node.op in {*kinds.PADS, "SpaceToBatchND"}:
        return bool(readers & {*kinds.ALL_CONVOLUTIONS, "SpaceToBatchND", "ExpandDims", "QuantizeV2"})
    if node.op not in ("ExpandDims", "Reshape", "Transpose"):
        return False
    before, after = network.shape(graph.operands(node)[0]), network.shape(result)
    axes = network.constants.integers(graph.operands(node)[1]) or [0]
    if node.op == "Transpose":  # to put time first, or as tensordot does
        return axes[0] != 0 or axes == sorted(axes)
    if before is None or after is None:
        return False
    if node.op == "Reshape":
        return len(after) < len(before)
    convolutions = [each for each in network.value_readers(result) if each.op in kinds.ALL_CONVOLUTIONS | kinds.POOLS]
    return bool(convolutions) and _is_spatial(axes[0] % len(after), len(after), convolutions[0])


def _is_spatial(axis: int, rank: int, convolution: NodeDef) -> bool:
    return axis not in (0, 1 if is_channels_first(convolution) else rank - 1)


def _begin_at_forks(network: Region) -> None:
    """Where several entries come from one tensor, as the steps of a sequence do, the network takes that tensor."""
    tree = _Dominators(network)
    groups = collections.defaultdict(list)
    for name in sorted(network.entries()):
        groups[tree.root(name)].append(name)
    for members in groups.values():
        fork = tree.common(members)
        if len(members) > 1 and fork:
            network.add(_between(network, fork, members))


def _between(network: Region, start: str | None, ends: Collection[str]) -> set[str]:
    """The nodes that carry values to `ends`, from `start` or else from what clients feed."""

    def earlier(tensor: str) -> list[str]:
        stops = tensor == start or tensor in network.fed
        return [] if stops else network.data_operands(network.graph.node(tensor))

    return {node_name(name) for name in reachable(ends, earlier) if name != start and name not in network.fed}


class _Dominators:
    """For each tensor in the front, the last one that all its values pass through, by plain operators alone."""

    def __init__(self, network: Region) -> None:
        self._parents: dict[str, str | None] = {}  # by node
        self._depths: dict[str, int] = {}
        self._roots: dict[str, str] = {}
        for node in network.graph.in_order:
            if node.name in network.data and node.name not in network.nodes and network.is_plain(node):
                parent = self.common(network.data_operands(node))
                if parent:
                    self._parents[node.name] = parent
                    self._depths[node.name] = self._depth(parent) + 1
                    self._roots[node.name] = self.root(parent)

    def root(self, tensor: str) -> str:
        return self._roots.get(node_name(tensor), tensor)

    def common(self, tensors: list[str]) -> str | None:
        found = tensors[0] if tensors else None
        for other in tensors[1:]:
            while found and other and found != other:
                if self._depth(found) < self._depth(other):
                    found, other = other, found
                found = self._parents.get(node_name(found))
        return found

    def _depth(self, tensor: str) -> int:
        return self._depths.get(node_name(tensor), 0)


def _begin_at_fed_numbers(network: Region) -> None:
    """If the front only normalises what clients feed, the network takes their values, as a model of one's own does."""
    for entry in sorted(network.entries()):
        front = [network.graph.nodes[name] for name in _between(network, None, [entry])]
        if all(node.op in _NORMALISING and network.is_plain(node) for node in front):
            network.add(node.name for node in front)


def _after_rearranging(network: Region, tensor: str, dropouts: Collection[str]) -> str:
    """Casting, and giving a flat input its shape, are left to the front."""
    while True:
        readers = [node for node in network.value_readers(tensor) if node.name in network.nodes]
        if len(readers) != 1 or readers[0].name in dropouts or not _only_presents(network, tensor, readers[0]):
            return tensor
        network.nodes.remove(readers[0].name)
        tensor = f"{readers[0].name}:0"


def _only_presents(network: Region, tensor: str, node: NodeDef) -> bool:
    if node.op not in kinds.REARRANGES or node.op == "Squeeze" or node.name in network.after_learnt:
        return False
    if network.data_operands(node) != [tensor] or network.graph.operands(node)[0] != tensor:
        return False
    before, after = network.shape(tensor), network.shape(f"{node.name}:0")
    if node.op == "Reshape" and before and after and len(before) == len(after):
        return _size_of_one(before) is not None and _size_of_one(before) == _size_of_one(after)
    return not _begins_layer(network, node)


def _size_of_one(shape: Shape) -> int | None:
    """How many values each member of the batch has."""
    return None if None in shape[1:] else math.prod(filter(None, shape[1:]))


def _shapes_from_front(network: Region, entries: set[str]) -> set[str]:
    """The network may need the shape of a tensor that it does not take. Then it takes that shape."""
    graph = network.graph
    shapes: set[str] = set()

    def needed_by(name: str) -> list[str]:
        needed = [each for each in graph.operands(graph.nodes[name]) if each not in entries]
        shapes.update(each for each in needed if _is_shape_of_hidden(network, each, entries))
        return [node_name(each) for each in needed if each not in shapes]

    reachable(network.nodes, needed_by)
    return shapes


def _is_shape_of_hidden(network: Region, tensor: str, entries: set[str]) -> bool:
    node = network.graph.node(tensor)
    if node.op not in kinds.READS_ONLY_SHAPE:
        return False
    return any(name not in entries and node_name(name) not in network.nodes for name in network.data_operands(node))
