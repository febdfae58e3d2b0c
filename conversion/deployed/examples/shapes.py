"""The shape that a tensor must have, from the operators that read it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.graph import Graph, Shape, Types, flag_in, is_channels_first

_MOST_STEPS = 30
_KEEPS_SHAPE = {*kinds.ELEMENTWISE, *kinds.SWITCHES, *kinds.ENTERS, "ReverseV2", "DecodeBase64"}
_KEEPS_RANK = {*kinds.CONCATENATIONS, "Split", "SplitV", "Slice", "Tile"}
_READS_A_VECTOR = {"ParseExample", "ParseExampleV2", "StringSplit", "StringSplitV2"}
_READS_A_SCALAR = {*kinds.IMAGE_DECODERS, "DecodeWav", "ParseSingleExample"}


@dataclass(frozen=True)
class Template:
    shape: Shape
    has_batch: bool = True  # its first axis, if that is free


class Templates:
    def __init__(self, graph: Graph, types: Types) -> None:
        self._graph, self._types = graph, types
        self._constants = Constants(graph, types=types)
        self._found: dict[str, Template | None] = {}

    def of(self, tensor: str, steps_left: int = _MOST_STEPS) -> Template | None:
        """None if nothing shows even its rank."""
        if tensor not in self._found:
            declared = self._types[tensor].shape
            self._found[tensor] = found = None if declared is None else Template(declared)
            for reader in self._graph.readers(tensor) if steps_left else ():
                found = _merged(found, self._needed_by(reader, tensor, steps_left - 1))
            self._found[tensor] = found
        return self._found[tensor]

    def _needed_by(self, node: NodeDef, tensor: str, steps_left: int) -> Template | None:
        operands = self._graph.operands(node)
        place = operands.index(tensor)
        if (shape := self._fixed_by_operator(node, operands, place)) is not None:
            return Template(shape)
        is_rearranged = node.op in {*kinds.PADS, "ExpandDims", "Transpose"} and place == 0
        if not (is_rearranged or node.op in _KEEPS_SHAPE | _KEEPS_RANK):
            return None
        result = self.of(f"{node.name}:0", steps_left)
        if result is None:
            return None
        if is_rearranged:
            return _undone(node, self._constants.integers(operands[1]), result)
        if node.op in _KEEPS_RANK:
            return Template((None,) * len(result.shape), result.has_batch)
        others = [self._types[name].shape for name in operands if name != tensor]
        is_main_operand = all(shape is not None and None not in shape for shape in others)
        return result if is_main_operand or place == 0 else None

    def _fixed_by_operator(self, node: NodeDef, operands: list[str], place: int) -> Shape | None:
        second = self._types[operands[1]].shape if len(operands) > 1 else None
        if node.op in ("ReverseSequence", "CTCGreedyDecoder", "CTCBeamSearchDecoder") and place == 1:
            return (None,)
        if node.op in kinds.GATHERS and place == 1:
            return None
        if place:
            return None
        if node.op in kinds.CONVOLUTIONS and second and len(second) > 2:
            spatial, channels = (None,) * (len(second) - 2), second[-2]
            channels_first = is_channels_first(node)
            return (None, channels, *spatial) if channels_first else (None, *spatial, channels)
        if node.op in kinds.FUSED_CONVOLUTIONS:
            return (None, None, None, (self._types[operands[-1]].shape or (None, None))[-2])
        if node.op == "MatMul" and second and not flag_in(node, "transpose_a"):
            return (None, second[1 if flag_in(node, "transpose_b") else 0])
        if node.op in kinds.RESIZES | kinds.BATCH_NORMS | kinds.POOLS and "3D" not in node.op:
            return (None, None, None, self._channels_after(node))
        if node.op == "Reshape":
            return self._before_reshape(operands[0], self._constants.sizes(operands[1]))
        return (None,) if node.op in _READS_A_VECTOR else () if node.op in _READS_A_SCALAR else None

    def _channels_after(self, node: NodeDef) -> int | None:
        result = self.of(f"{node.name}:0", _MOST_STEPS // 3)
        is_last = not is_channels_first(node)
        return result.shape[-1] if result and result.shape and is_last else None

    def _before_reshape(self, tensor: str, sizes: list[int | None] | None) -> Shape | None:
        if not sizes or len(sizes) < 2 or any(size is None or size < 0 for size in sizes[1:]):
            return None
        target = (None if sizes[0] in (None, -1) else sizes[0], *sizes[1:])
        declared = self._types[tensor].shape
        if declared is None:
            return target
        return (None, math.prod(filter(None, sizes[1:]))) if declared == (None, None) else None


def _undone(node: NodeDef, numbers: list[int] | None, result: Template) -> Template | None:
    shape = result.shape
    if not numbers or not shape:
        return None
    if node.op == "ExpandDims":
        axis = numbers[0] % len(shape)
        return Template(shape[:axis] + shape[axis + 1 :], result.has_batch and axis != 0)
    if node.op == "Transpose":
        is_permutation = sorted(numbers) == list(range(len(shape)))
        return Template(tuple(shape[numbers.index(axis)] for axis in range(len(shape)))) if is_permutation else None
    added = [before + after for before, after in zip(numbers[::2], numbers[1::2], strict=False)]
    return Template(tuple(size and size - extra for size, extra in zip(shape, added, strict=False)), result.has_batch)


def _merged(first: Template | None, second: Template | None) -> Template | None:
    if first is None or second is None or len(first.shape) != len(second.shape):
        return first or second
    sizes = tuple(ours if ours is not None else theirs for ours, theirs in zip(first.shape, second.shape, strict=True))
    return Template(sizes, first.has_batch and second.has_batch)
