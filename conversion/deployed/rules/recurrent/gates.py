"""What goes into a gate: a matrix for each tensor, and a bias. One product or eight, joined or split, are the same."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from conversion.deployed.rules.program.slices import WHOLE, strided_index
from conversion.deployed.rules.program.values import Constant, Value, dims

_MOST_STEPS = 8


@dataclass(frozen=True)
class Gate:
    matrices: dict[Value, np.ndarray]  # each is [inputs, outputs]
    bias: np.ndarray
    sources: frozenset[str]
    is_one_of_several: bool = False  # its kernel holds other gates too

    def columns(self, part: slice) -> Gate:
        matrices = {x: matrix[:, part] for x, matrix in self.matrices.items()}
        return Gate(matrices, self.bias[part], self.sources, is_one_of_several=True)

    def matrix(self, inputs: list[Value]) -> np.ndarray:
        """For `inputs` side by side, in PyTorch's layout."""
        zeros = {
            x: np.zeros([int(x.shape[1]), len(self.bias)], self.bias.dtype) for x in inputs if x not in self.matrices
        }
        return np.concatenate([(self.matrices | zeros)[x] for x in inputs]).T


def gate_of(x: Value, steps_left: int = _MOST_STEPS) -> Gate | None:
    """None unless `x` is a sum of products with constants."""
    if x.origin is None or x.rank != 2 or not steps_left:
        return None
    if x.op == "MatMul":
        return _product(x)
    if x.op in ("Add", "AddV2", "BiasAdd"):
        return _sum(x, steps_left - 1)
    whole, part = _columns(x)
    gate = gate_of(whole, steps_left - 1) if part else None
    return gate.columns(part) if gate and part else None


def _product(x: Value) -> Gate | None:
    assert x.origin
    rows, kernel = x.operands
    if not isinstance(kernel, Constant) or x.origin.attributes.get("transpose_a"):
        return None
    matrix = kernel.array.T if x.origin.attributes.get("transpose_b") else kernel.array
    is_joined = rows.op == "ConcatV2" and dims(rows.operands[-1]) in ([1], [-1])
    parts = rows.operands[:-1] if is_joined else [rows]
    if len(set(parts)) < len(parts) or not all(isinstance(part.shape[1], int) for part in parts):
        return None
    blocks = np.split(matrix, np.cumsum([int(part.shape[1]) for part in parts])[:-1])
    matrices, bias = dict(zip(parts, blocks, strict=True)), np.zeros(matrix.shape[1], matrix.dtype)
    return Gate(matrices, bias, kernel.sources, kernel.op in ("Split", "StridedSlice"))


def _sum(x: Value, steps_left: int) -> Gate | None:
    gates = [gate_of(operand, steps_left) for operand in x.operands]
    match gates:
        case [Gate() as a, Gate() as b] if a.matrices.keys().isdisjoint(b.matrices) and a.bias.shape == b.bias.shape:
            return Gate(a.matrices | b.matrices, a.bias + b.bias, a.sources | b.sources, a.is_one_of_several)
        case [Gate() as gate, None] | [None, Gate() as gate]:
            bias = x.operands[gates.index(None)]
            if isinstance(bias, Constant) and bias.shape in ((), (1,), gate.bias.shape, (1, *gate.bias.shape)):
                return replace(gate, bias=gate.bias + bias.array.ravel())
    return None


def _columns(x: Value) -> tuple[Value, slice | None]:
    """The tensor that `x` is some columns of, and which."""
    assert x.origin
    width = x.shape[1]
    if x.op == "Split" and dims(x.operands[0]) in ([1], [-1]) and isinstance(width, int):
        return x.operands[1], slice(x.index * width, (x.index + 1) * width)
    if x.op == "SplitV" and dims(x.operands[2]) in ([1], [-1]) and isinstance(width, int):
        before = dims(x.operands[1])[: x.index]
        return x.operands[0], None if -1 in before else slice(sum(before), sum(before) + width)
    if x.op == "StridedSlice" and x.operands[0].rank == 2 and all(isinstance(b, Constant) for b in x.operands[1:]):
        masks = {name: value for name, value in x.origin.attributes.items() if name.endswith("_mask")}
        rows, columns, *more = strided_index(2, *map(dims, x.operands[1:]), **masks)
        if rows in (WHOLE, slice(None, None, 1)) and isinstance(columns, slice) and not more:
            return x.operands[0], columns
    return x, None
