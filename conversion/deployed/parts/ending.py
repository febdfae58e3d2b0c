"""Grow the network at its end, past its last weights."""

from __future__ import annotations

from dataclasses import dataclass

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.graph import Shape
from conversion.deployed.inference.endpoints import carrying_values
from conversion.deployed.parts.region import Region
from tf_runtime.contract import node_name

_JOINS = {*kinds.ARITHMETIC, *kinds.CONCATENATIONS, *kinds.MATRIX_PRODUCTS, "Pack", "Select", "SelectV2"}
_POOLING = {*kinds.ACTIVATIONS, *kinds.POOLS, *kinds.COPIES, "Mean", "Max", "Squeeze", "Reshape"} - {"Sigmoid"}


def extend(network: Region) -> None:
    size = None
    while size != len(network.nodes):
        size = len(network.nodes)
        _finish_layers(network)
        _Joins(network).add_skip_connections()
    for tensor in sorted(network.exits()):
        network.add(_global_pooling_after(network, tensor))


def _finish_layers(network: Region) -> None:
    """A layer with no bias ends in the nodes that undo its own rearranging."""
    pending = sorted(network.exits())
    while pending:
        tensor = pending.pop()
        readers = network.value_readers(tensor)
        if len(readers) == 1 and tensor not in network.fetched and _finishes_layer(network, tensor, readers[0]):
            network.add([readers[0].name])
            pending.append(f"{readers[0].name}:0")


def _finishes_layer(network: Region, tensor: str, reader: NodeDef) -> bool:
    source = network.graph.node(tensor)
    before, after = network.shape(tensor), network.shape(f"{reader.name}:0") if reader.op in kinds.REARRANGES else None
    if reader.op == "BatchToSpaceND":
        return True
    if before is None or after is None or reader.name in network.nodes:
        return False
    if reader.op == "Squeeze":  # of a convolution in one dimension
        return source.op in kinds.ALL_CONVOLUTIONS and len(before) == 4 and len(after) == 3 and before[-1] == after[-1]
    if reader.op == "Reshape":  # of a dense layer that was applied to each step or pixel
        return (
            len(before) == 2 and len(after) > 2 and before[-1] == after[-1] and after[1:-1] != (1,) * (len(after) - 2)
        )
    if reader.op == "Transpose":  # of a loop, which works with time as the first axis
        permutation = network.constants.integers(network.graph.operands(reader)[1])
        return source.op.startswith(("TensorArray", "TensorList", "Pack")) and (permutation or [])[:2] == [1, 0]
    return False


@dataclass(frozen=True)
class _Origin:
    """Which of the network's tensors a value in the back is computed from, by plain operators alone."""

    first: str
    is_mixed: bool  # it comes from others too
    has_inner: bool  # one of them also leads deeper into the network


class _Joins:
    def __init__(self, network: Region) -> None:
        self._network, self._graph = network, network.graph
        self._origins: dict[str, _Origin] = {}
        read = self._graph.ancestors(network.entries())
        signals = [name for name in network.fed if node_name(name) in read and not _holds_indices(network, name)]
        self._from_signals = carrying_values(self._graph, signals) | set(map(node_name, signals))

    def add_skip_connections(self) -> None:
        """conv(x) + x joins after the last weights, but is the network's own."""
        network = self._network
        for node in self._graph.in_order:
            is_in_back = node.name in network.after_learnt and node.name not in network.nodes
            if not (is_in_back and node.name in network.data and network.is_plain(node)):
                continue
            operands = network.data_operands(node)
            later = [name for name in operands if node_name(name) in network.after_learnt]
            origins = [origin for origin in map(self._origin, later) if origin]
            if not origins or len(origins) < len(later):
                continue
            is_mixed = len({origin.first for origin in origins}) > 1 or any(origin.is_mixed for origin in origins)
            has_inner = any(origin.has_inner for origin in origins)
            skips_layers = is_mixed and has_inner or any(map(self._is_signal, set(operands) - set(later)))
            sums_branches = node.op in kinds.SUMS and len(later) > 1 and all(map(network.gives, later))
            if node.op in _JOINS and skips_layers or sums_branches:
                network.add([node.name])
            else:
                self._origins[node.name] = _Origin(origins[0].first, is_mixed, has_inner)

    def _origin(self, tensor: str) -> _Origin | None:
        network = self._network
        if not network.gives(tensor):
            return self._origins.get(node_name(tensor))
        users = [node for node in self._graph.consumers(tensor) if node.op not in kinds.READS_ONLY_SHAPE]
        return _Origin(tensor, False, has_inner=any(node.name in network.nodes for node in users))

    def _is_signal(self, tensor: str) -> bool:
        """Not a side input, such as a threshold or a length."""
        tensor_type = self._network.types[tensor]
        return node_name(tensor) in self._from_signals and tensor_type.is_float and (tensor_type.rank or 0) > 1


def _holds_indices(network: Region, fed: str) -> bool:
    return network.types[fed].dtype in ("int32", "int64", "bool")


def _global_pooling_after(network: Region, tensor: str) -> list[str]:
    """A classifier that ends in a convolution gives a row of scores only after this, as any other classifier does."""
    start, steps = network.shape(tensor), []
    while start and len(start) > 2 and tensor not in network.fetched:
        readers = network.value_readers(tensor)
        if len(readers) != 1 or readers[0].op not in _POOLING or readers[0].name in network.nodes:
            break
        before, tensor = network.shape(tensor), f"{readers[0].name}:0"
        after = network.shape(tensor)
        if readers[0].op == "Reshape" and not _drops_only_ones(before, after):
            break
        steps.append(readers[0].name)
        if after and len(after) == 2:
            return steps if after[1] is not None and after[1] in (start[1], start[-1]) else []
    return []


def _drops_only_ones(before: Shape | None, after: Shape | None) -> bool:
    if before is None or after is None:
        return False
    return [size for size in before[1:] if size != 1] == [size for size in after[1:] if size != 1]
