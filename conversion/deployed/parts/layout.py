"""How a tensor's axes lie, as the operators near it show. A shape is never evidence: [1,3,3,3] could be either."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.graph import Graph, Types, flag_in, is_channels_first, number_in

# For each axis, its place in PyTorch's order: the batch, the channels, then the spatial axes.
Places = tuple[int, ...]
# For each axis of a node's result, the axis of its operand that it is; None for one that the node adds.
AxisMap = list[int | None]

BATCH, CHANNELS = 0, 1
_KEEPS_AXES = {
    *kinds.ELEMENTWISE,
    *kinds.PADS,
    *kinds.CONCATENATIONS,
    *("Softmax", "LogSoftmax", "Slice", "Split", "SplitV", "Tile", "ReverseV2", "SpaceToBatchND", "BatchToSpaceND"),
    *kinds.GATHERS,
    *(kinds.ENTERS | kinds.EXITS | kinds.SWITCHES | kinds.MERGES),
    "StridedSlice",
}
_FOLLOW_DATA_FORMAT = {*kinds.POOLS, "DepthToSpace", "SpaceToDepth", "LRN"}


class Layouts:
    def __init__(self, graph: Graph, types: Types) -> None:
        self._graph, self._types = graph, types
        self._constants = Constants(graph, types=types)

    def to_pytorch(self, tensor: str) -> tuple[int, ...] | None:
        """The permutation that puts `tensor` in PyTorch's layout, as `permute` takes it.

        It is (0, 3, 1, 2) for NHWC and (0, 1, 2, 3) for NCHW, and None where no operator gives the axes a meaning.
        """
        places = self._places.get(tensor)
        if places is None or len(places) < 3:
            return None
        return tuple(sorted(range(len(places)), key=places.__getitem__))

    @functools.cached_property
    def _places(self) -> dict[str, Places]:
        """Spreads out from the operators that have a layout. The nearest decides, and convolutions come first."""
        links = collections.defaultdict(list)
        for node in self._graph:
            for operand, result, axis_map in self._links(node):
                links[operand].append((result, functools.partial(_forwards, axis_map)))
                links[result].append((operand, functools.partial(_backwards, axis_map, self._rank(operand))))
        found: dict[str, Places] = {}
        for operators in (kinds.ALL_CONVOLUTIONS, _FOLLOW_DATA_FORMAT | kinds.RESIZES | kinds.BATCH_NORMS):
            pending = collections.deque(seed for n in self._graph if n.op in operators for seed in self._seeds(n))
            while pending:
                tensor, places = pending.popleft()
                if places is not None and tensor not in found:
                    found[tensor] = places
                    pending += [(other, carry(places)) for other, carry in links[tensor]]
        return found

    def _seeds(self, node: NodeDef) -> Iterator[tuple[str, Places | None]]:
        operand = self._graph.operands(node)[2 if node.op in kinds.TRANSPOSED_CONVOLUTIONS else 0]
        rank = self._rank(f"{node.name}:0") or (5 if "3D" in node.op else 4)
        channels_first = is_channels_first(node)
        places = tuple(range(rank)) if channels_first else (BATCH, *range(2, rank), CHANNELS)
        yield from ((operand, places), (f"{node.name}:0", places))

    def _links(self, node: NodeDef) -> Iterator[tuple[str, str, AxisMap]]:
        operands, result = self._graph.operands(node), f"{node.name}:0"
        rank = self._rank(result)
        if node.op == "IdentityN":
            for index, operand in enumerate(operands):
                yield operand, f"{node.name}:{index}", list(range(self._rank(operand) or 0))
        elif rank is None:
            return
        elif node.op in _KEEPS_AXES or node.op in _FOLLOW_DATA_FORMAT | kinds.RESIZES | kinds.BATCH_NORMS:
            same_axes: AxisMap = list(range(rank))
            count = 2 if node.op in kinds.SWITCHES else number_in(node, "num_split", 1)
            results = [f"{node.name}:{index}" for index in range(count)]
            alike = [name for name in operands if self._rank(name) == rank]
            yield from ((operand, each, same_axes) for operand in alike for each in results)
        elif node.op == "Reshape" and self._graph.node(operands[1]).op == "Shape":
            yield self._graph.operands(self._graph.node(operands[1]))[0], result, list(range(rank))
        elif operands and (axis_map := self._axis_map(node, operands, rank)) is not None and len(axis_map) == rank:
            yield operands[0], result, axis_map

    def _axis_map(self, node: NodeDef, operands: list[str], rank: int) -> AxisMap | None:
        before = self._rank(operands[0])
        if before is None:
            return None
        has_axes = len(operands) == 2 and node.op != "Reshape" and not self._types[operands[1]].is_float
        axes = self._constants.integers(operands[1]) if has_axes else None
        if node.op == "Transpose" and axes:
            return [axis % rank for axis in axes]
        if node.op == "ExpandDims" and axes:
            return [*range(axes[0] % rank), None, *range(axes[0] % rank, before)]
        if node.op in kinds.REDUCTIONS and flag_in(node, "keep_dims"):
            return list(range(rank))
        if node.op == "Squeeze":
            axes = list(node.attr["squeeze_dims"].list.i) if "squeeze_dims" in node.attr else []
            axes = axes or [axis for axis, size in enumerate(self._types[operands[0]].shape or ()) if size == 1]
        if node.op in {*kinds.REDUCTIONS, "Squeeze", "ArgMax", "ArgMin"} and axes and before:
            return [axis for axis in range(before) if axis not in {each % before for each in axes}]
        if node.op in ("Reshape", "QuantizedReshape"):
            return self._map_of_reshape(operands[0], f"{node.name}:0")
        return None

    def _map_of_reshape(self, operand: str, result: str) -> AxisMap | None:
        """Only one that changes nothing, or that adds or drops a last axis of 1."""
        before, after = (list(self._types[name].shape or ()) for name in (operand, result))
        shared = min(len(before), len(after))
        same_sizes = before[1:shared] == after[1:shared] and None not in before[1:shared]
        if same_sizes and before[shared:] + after[shared:] in ([], [1]) and shared > 2:
            return [*range(shared), *[None] * (len(after) - shared)]
        return None

    def _rank(self, tensor: str) -> int | None:
        return self._types[tensor].rank if tensor in self._types else None


def _forwards(axis_map: AxisMap, places: Places) -> Places | None:
    if any(axis is not None and axis >= len(places) for axis in axis_map):
        return None
    return _completed([None if axis is None else places[axis] for axis in axis_map])


def _backwards(axis_map: AxisMap, rank: int | None, places: Places) -> Places | None:
    if rank is None or len(axis_map) != len(places):
        return None
    place_of = dict(zip(axis_map, places, strict=True))
    return _completed([place_of.get(axis) for axis in range(rank)])


def _completed(places: list[int | None]) -> Places | None:
    """A new first axis is a batch, where there is none yet. Any other new axis has no known meaning."""
    if places and places[0] is None and BATCH not in places:
        places = [BATCH, *places[1:]]
    known = tuple(place for place in places if place is not None)
    return known if len(known) == len(places) else None
