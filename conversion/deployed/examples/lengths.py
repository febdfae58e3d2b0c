"""Inputs that hold the lengths of sequences, which must not pass the number of steps."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.examples.values import Use
from conversion.deployed.graph import Graph, TensorType, number_in
from conversion.deployed.session import Session

CTC_DECODERS = {"CTCGreedyDecoder", "CTCBeamSearchDecoder"}
_TAKE_LENGTHS_SECOND = {"ReverseSequence", "Less", "GreaterEqual", *CTC_DECODERS}


def holds_lengths(tensor_type: TensorType, uses: Iterable[Use]) -> bool:
    if tensor_type.dtype not in ("int32", "int64") or tensor_type.rank not in (1, None):
        return False
    first_operand_of: set[str] = set()
    second_operand_of: set[str] = set()
    for node, place in uses:
        (second_operand_of if place else first_operand_of).add(node.op)
    if tensor_type.rank is None and second_operand_of & kinds.GATHERS:
        return False
    return bool(second_operand_of & _TAKE_LENGTHS_SECOND) or "Max" in first_operand_of


def count_steps(graph: Graph, fetchable: Collection[str], feeds: Mapping[str, np.ndarray], session: Session) -> int:
    """Layers before a recurrent one may have shortened the sequences, so they are measured where they are used."""
    time_axes = _time_axes(graph, fetchable)
    if not time_axes:
        return next((array.shape[1] for array in feeds.values() if array.ndim > 1), 1)
    shapes = session.shapes(feeds, list(time_axes))
    counts = [shapes[tensor][axis] for tensor, axis in time_axes.items() if 0 <= axis < len(shapes[tensor])]
    return max(1, min(counts, default=1))


def _time_axes(graph: Graph, fetchable: Collection[str]) -> dict[str, int]:
    nodes = [node for node in graph if node.name in fetchable]
    with_lengths = [node for node in nodes if node.op == "ReverseSequence" or node.op in CTC_DECODERS]
    if with_lengths:
        return {graph.operands(node)[0]: number_in(node, "seq_dim") for node in with_lengths}
    for_loops = [node for node in nodes if node.op == "TensorArrayScatterV3"]
    return {graph.operands(node)[2]: 0 for node in for_loops[-1:]}


def random_lengths(like: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    lengths = np.array(random.integers(1, steps + 1, like.shape), like.dtype)
    lengths.flat[:1] = steps  # a mask may be only as long as the longest
    return lengths
