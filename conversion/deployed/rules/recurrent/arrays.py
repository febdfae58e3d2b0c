"""TensorArrays and TensorLists, as far as a recurrent network uses them: to read and write one entry at each step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from conversion.deployed.rules.program.layout import plain
from conversion.deployed.rules.program.nodes import Input, Node
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.slices import along_axis
from conversion.deployed.rules.program.values import Tensor, Value, dims, scalar, sizes_or_constant
from conversion.deployed.rules.registry import imports
from conversion.errors import Unsupported


@dataclass(eq=False)
class Array(Value):
    """Stands for its handle and its flow alike."""

    size: Dim
    stacked: Tensor | None = None  # once it is full
    entry: Value | None = None  # in a loop's body: what each step writes
    keeps_last: bool = False  # each step writes over the one before

    shape, dtype = (), np.dtype(object)


class Step(Tensor):
    """The counter of a loop, in its body. It knows which sequences the body reads."""

    def __init__(self) -> None:
        super().__init__(Node(Input("step")), (), (), np.int32)
        self.reads: dict[Tensor, Tensor] = {}

    def entry_of(self, sequence: Tensor) -> Tensor:
        if sequence not in self.reads:
            self.reads[sequence] = stand_in("input", sequence.shape[1:], sequence.dtype)
        return self.reads[sequence]


def stand_in(name: str, shape: tuple[Dim | None, ...], dtype: np.dtype) -> Tensor:
    """An input of a loop's body. It reads its free sizes from itself."""
    return Tensor(Node(Input(name)), plain(len(shape)), [n if isinstance(n, int) else None for n in shape], dtype)


def _array(x: Value) -> Array:
    if not isinstance(x, Array):
        raise Unsupported("its array is not one that a loop reads or fills step by step")
    return x


def _require_all(indices: Value, size: Dim) -> None:
    if indices.op != "Range" or [dims(bound) for bound in indices.operands] != [[0], [size], [1]]:
        raise Unsupported("it takes only some entries of an array")


@imports("TensorArrayV3")
def new_array(size: Dim, /, **settings: object) -> tuple[Value, Value]:
    return Array(size), Array(size)


@imports("TensorListReserve")
def new_list(shape: Value, size: Dim, /, **types: str) -> Value:
    return Array(size)


@imports("TensorArrayScatterV3")
def unstack_into_array(handle: Value, indices: Value, x: Tensor, flow: Value, /) -> Value:
    _require_all(indices, x.shape[0])
    return Array(x.shape[0], x)


@imports("TensorListFromTensor")
def unstack_into_list(x: Tensor, shape: Value, /, **types: str) -> Value:
    return Array(x.shape[0], x)


@imports("TensorArraySizeV3", "TensorListLength")
def length(*operands: Value) -> Value:
    return sizes_or_constant(_array(operands[-1]).size, np.int32)


@imports("TensorArrayGatherV3")
def stack_array(handle: Value, indices: Value, flow: Value, /, **types: object) -> Value:
    _require_all(indices, _array(flow).size)
    return stack_list(flow)


@imports("TensorListStack")
def stack_list(array: Value, shape: Value | None = None, /, **types: object) -> Tensor:
    stacked = _array(array).stacked
    if stacked is None:
        raise Unsupported("it stacks an array that no loop has filled")
    return stacked


@imports("TensorArrayReadV3")
def read_array(handle: Value, index: Value, flow: Value, /, **types: str) -> Value:
    return read_list(flow, index)


@imports("TensorListGetItem")
def read_list(array: Value, index: Value, shape: Value | None = None, /, **types: str) -> Value:
    if isinstance(index, Step):
        return index.entry_of(stack_list(array))
    return along_axis(stack_list(array), 0, dims(index)[0])


@imports("TensorArrayWriteV3")
def write_array(handle: Value, index: Value, x: Value, flow: Value, /) -> Value:
    return write_list(flow, index, x)


@imports("TensorListSetItem")
def write_list(array: Value, index: Value, x: Value, /, **settings: object) -> Value:
    keeps_last = scalar(index) == 0 and _array(array).size == 1
    if not (isinstance(index, Step) or keeps_last) or _array(array).entry is not None:
        raise Unsupported("it writes elsewhere than at the step that its loop is at")
    return Array(_array(array).size, entry=x, keeps_last=keeps_last)
