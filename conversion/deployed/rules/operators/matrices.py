"""Matrix products. One with a constant is a dense layer."""

from __future__ import annotations

import math
import string
from dataclasses import replace

import numpy as np

from conversion.deployed.rules.operators.activations import POINTWISE_FUNCTIONS
from conversion.deployed.rules.program.layout import (
    arranged,
    as_tensor,
    broadcast_shape,
    plain,
    relabelled,
    with_rank,
)
from conversion.deployed.rules.program.nodes import Layer, Node, call
from conversion.deployed.rules.program.reshaping import reshaped
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.values import Constant, Tensor, Value
from conversion.deployed.rules.registry import imports
from conversion.errors import Unsupported


@imports("MatMul")
def matmul(a: Value, b: Value, /, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    a, b = _transposed(a) if transpose_a else a, _transposed(b) if transpose_b else b
    if isinstance(b, Constant) and b.rank <= a.rank and math.prod(b.array.shape[:-2]) == 1:
        return dense(as_tensor(a), b.array.reshape(b.array.shape[-2:]), b.sources)
    rank = max(a.rank, b.rank)
    a, b = with_rank(a, rank), with_rank(b, rank)
    node = call("operator.matmul", arranged(a, plain(rank)), arranged(b, plain(rank)))
    return Tensor(node, plain(rank), [*broadcast_shape([a, b])[:-2], a.shape[-2], b.shape[-1]], a.dtype)


@imports("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(a: Value, b: Value, /, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return matmul(a, b, transpose_a=adj_x, transpose_b=adj_y)


def _transposed(x: Value) -> Value:
    return relabelled(x, [*range(x.rank - 2), x.axis(-1), x.axis(-2)])


def dense(x: Tensor, matrix: np.ndarray, sources: frozenset[str]) -> Tensor:
    """`matrix` is [inputs, outputs]."""
    order = (*(axis for axis in x.order if axis != x.rank - 1), x.rank - 1)
    node, weight = arranged(x, order), matrix.T
    if x.rank == 2 and (unshuffled := _flattened_as_stored(x)):
        node, weight = unshuffled[0], weight[:, unshuffled[1]]
    layer = Layer("nn.Linear", matrix.shape, {"bias": False}, {"weight": weight}, sources, vacant=("bias",))
    return Tensor(call(layer, node), order, [*x.shape[:-1], len(weight)], x.dtype)


def _flattened_as_stored(x: Value, steps_left: int = 8) -> tuple[Node, np.ndarray] | None:
    """Where `x` is an image that was permuted to be flattened: that without the permute, and where each feature was."""
    if not (isinstance(x, Tensor) and x.order == (0, 1) and x.operands and steps_left):
        return None
    source = x.operands[0]
    if x.op == "Reshape" and isinstance(source, Tensor) and source.shape[:1] == x.shape[:1] and source.rank > 2:
        if source.order[:1] != (0,) or not all(isinstance(size, int) for size in source.shape[1:]):
            return None
        places = np.arange(int(x.shape[1])).reshape([1, *map(int, source.shape[1:])])
        places = places.transpose([*source.order, *(axis for axis in range(source.rank) if axis not in source.order)])
        is_flat = len(source.order) <= 2
        return None if is_flat else (call("Tensor.flatten", source.node, 1), places.ravel())
    if x.op == "Reshape" and source.shape == x.shape:
        return _flattened_as_stored(source, steps_left - 1)
    if (
        x.node.kind in (*POINTWISE_FUNCTIONS, "nn.Dropout")
        and isinstance(source, Tensor)
        and x.node.source is source.node
    ):
        found = _flattened_as_stored(source, steps_left - 1)
        return found and (replace(x.node, arguments=(found[0], *x.node.arguments[1:])), found[1])
    if (
        x.op == "ConcatV2"
        and all(part.shape[0] == x.shape[0] for part in x.operands[:-1])
        and isinstance(x.shape[1], int)
    ):
        nodes, orders = [], [np.arange(0)]
        for part in x.operands[:-1]:
            node, order = _flattened_as_stored(part, steps_left - 1) or (
                arranged(part, (0, 1)),
                np.arange(int(part.shape[1])),
            )
            nodes.append(node)
            orders.append(order + sum(map(len, orders)))
        return call("torch.cat", nodes, 1), np.concatenate(orders)
    return None


@imports("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    terms, result = _without_ellipses(equation, operands)
    if len(operands) == 2 and (layer := _as_dense_layer(operands[0], operands[1], terms[0], terms[1], result)):
        return layer
    sizes: dict[str, Dim] = {}
    for term, x in zip(terms, operands, strict=True):
        sizes |= {letter: size for letter, size in zip(term, x.shape, strict=True) if sizes.get(letter, 1) == 1}
    nodes = [arranged(x, plain(x.rank)) for x in operands]
    node = call("torch.einsum", f"{','.join(terms)}->{result}", *nodes)
    return Tensor(node, plain(len(result)), [sizes[letter] for letter in result], operands[0].dtype)


def _without_ellipses(equation: str, operands: tuple[Value, ...]) -> tuple[list[str], str]:
    inputs, _, result = equation.replace(" ", "").partition("->")
    terms, spare = inputs.split(","), "".join(letter for letter in string.ascii_letters if letter not in equation)
    if len(terms) != len(operands) or not set(equation) <= set(string.ascii_letters + ",.-> "):
        raise Unsupported("its equation does not fit its operands")
    counts = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    letters = spare[: max(counts)]
    terms = [term.replace("...", letters[len(letters) - count :]) for term, count in zip(terms, counts, strict=True)]
    return terms, result.replace("...", letters)


def _as_dense_layer(x: Value, kernel: Value, of_x: str, of_kernel: str, result: str) -> Value | None:
    """Such as abc,cde->abde, with which Keras projects onto the heads of attention."""
    count = len(set(of_x) & set(of_kernel))
    kept = of_x[: len(of_x) - count]
    is_dense = count and of_x == kept + of_kernel[:count] and result == kept + of_kernel[count:] != kept
    if not (is_dense and isinstance(x, Tensor) and isinstance(kernel, Constant) and len(set(result)) == len(result)):
        return None
    inputs, outputs = kernel.array.shape[:count], kernel.array.shape[count:]
    flat = as_tensor(reshaped(x, [*x.shape[: len(kept)], math.prod(inputs)]))
    y = dense(flat, kernel.array.reshape(math.prod(inputs), -1), kernel.sources)
    if len(outputs) == 1:
        return y
    order = [*y.order, *range(y.rank, len(result))]
    return Tensor(call("Tensor.unflatten", y.node, -1, outputs), order, [*y.shape[:-1], *outputs], y.dtype)
