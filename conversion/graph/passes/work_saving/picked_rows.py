"""A classifier reads one token of a transformer's last block, so that block need compute no other."""

from __future__ import annotations

import collections
import functools
from typing import NamedTuple

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.graph.folding import POINTWISE
from conversion.graph.layout import reshape_stored
from conversion.graph.passes.work_saving.wiring import Builder, Wiring, is_dense, planned
from conversion.graph.sizes import exact_quotient

_ELEMENTWISE = {*POINTWISE, "Gelu", "HardSwish", "HardSigmoid", "Relu", "Relu6", "Sigmoid", "Tanh", "Erf", "Cast"}


class Cut(NamedTuple):
    """Where the tokens lie in a tensor: its `axis` has the size `outer` * `tokens` * some inner size."""

    pick: Tensor  # the Gather that wants one of them
    axis: int
    outer: Dim
    tokens: Dim


class Narrowing(NamedTuple):
    """How to compute one token of a tensor."""

    tensor: Tensor
    cut: Cut
    operand_cuts: list[Cut | None]  # None for an operand that is needed whole


@planned
def compute_picked_rows_only(wiring: Wiring) -> dict[Tensor, Builder]:
    """The Gather moves up, through every operator that treats each token on its own and has no other user.

    before:  Gather(x + MatMul(LayerNorm(x)), [0])
    after:   t + MatMul(LayerNorm(t)), where t is Gather(x, [0])
    """
    wanted: dict[Tensor, list[Cut | None]] = collections.defaultdict(list)  # by the users that need only a token
    narrowings: dict[Tensor, list[Narrowing]] = collections.defaultdict(list)  # for each pick, results first
    for tensor in reversed(wiring.order):
        cuts = wanted[tensor]
        cut = cuts[0] if len(cuts) == len(wiring.users[tensor]) and len(set(cuts)) == 1 else None
        if cut and (operand_cuts := _operand_cuts(tensor, cut)):
            narrowings[cut.pick].append(Narrowing(tensor, cut, operand_cuts))
            for operand, operand_cut in zip(tensor.inputs, operand_cuts, strict=True):
                wanted[operand].append(operand_cut)
        elif _picks_a_token(tensor):
            x, _, axis = tensor.inputs
            wanted[x].append(Cut(tensor, int(axis), 1, x.shape[int(axis)]))
    worthwhile = {pick: steps for pick, steps in narrowings.items() if any(is_dense(step.tensor) for step in steps)}
    return {pick: functools.partial(_picked_early, steps[::-1]) for pick, steps in worthwhile.items()}


def _picks_a_token(tensor: Tensor) -> bool:
    return tensor.op == "GatherV2" and tensor.inputs[1].shape == (1,) and tensor.shape != tensor.inputs[0].shape


def _operand_cuts(tensor: Tensor, cut: Cut) -> list[Cut | None] | None:
    """None if `tensor` mixes the tokens."""
    is_across_rows = cut.axis < tensor.rank - 1
    if tensor.op in _ELEMENTWISE or (tensor.op == "LayerNorm" and cut.axis not in tensor.attributes["axes"]):
        return _broadcast_cuts(tensor, cut)
    if (is_dense(tensor) or tensor.op == "Softmax") and is_across_rows:
        return [cut, None][: len(tensor.inputs)]
    if tensor.op == "BatchMatMulV2" and cut.axis == tensor.rank - 2 and not tensor.attributes["adj_x"]:
        return [cut._replace(axis=tensor.inputs[0].rank - 2), None]
    if tensor.op == "Mean" and tensor.attributes["keep_dims"] and tensor.inputs[1].is_constant:
        return [cut, None] if (tensor.inputs[1].value > cut.axis).all() else None
    if tensor.op == "Transpose":
        return [cut._replace(axis=g.stored(tensor)[1][cut.axis]), None]
    if tensor.op == "Reshape" and (moved := _cut_before_reshape(tensor, cut)):
        return [moved, None]
    return None


def _broadcast_cuts(tensor: Tensor, cut: Cut) -> list[Cut | None] | None:
    cuts: list[Cut | None] = []
    for operand in tensor.inputs:
        axis = cut.axis - (tensor.rank - operand.rank)
        if axis < 0 or operand.shape[axis] == 1:
            cuts.append(None)
        elif operand.shape[axis] == tensor.shape[cut.axis]:
            cuts.append(cut._replace(axis=axis))
        else:
            return None  # whether it broadcasts shows only when the graph runs
    return cuts


def _cut_before_reshape(view: Tensor, cut: Cut) -> Cut | None:
    x = view.inputs[0]
    for axis, size in enumerate(x.shape):
        outer = exact_quotient([*view.shape[: cut.axis], cut.outer], x.shape[:axis])
        if outer is not None and exact_quotient([size], [outer, cut.tokens]) is not None:
            return cut._replace(axis=axis, outer=outer)
    return None


def _picked_early(steps: list[Narrowing], pick: Tensor) -> Tensor:
    narrowed: dict[Tensor, Tensor] = {}

    def operand(x: Tensor, cut: Cut | None) -> Tensor:
        return x if cut is None else narrowed[x] if x in narrowed else _one_token(x, cut)

    for tensor, cut, operand_cuts in steps:
        operands, shape = list(map(operand, tensor.inputs, operand_cuts)), _shape_of_one_token(tensor, cut)
        if tensor.op == "Reshape":
            narrowed[tensor] = reshape_stored(operands[0], shape)
        elif tensor.op == "Transpose":
            narrowed[tensor] = g.transpose(operands[0], g.stored(tensor)[1])
        else:
            narrowed[tensor] = Tensor(tensor.op, operands, tensor.dtype, shape, **tensor.attributes)
        narrowed[tensor].name = narrowed[tensor].name or tensor.name
    return narrowed[pick.inputs[0]]


def _shape_of_one_token(x: Tensor, cut: Cut) -> list[Dim]:
    size = exact_quotient([x.shape[cut.axis]], [cut.tokens])
    assert size is not None
    return [*x.shape[: cut.axis], size, *x.shape[cut.axis + 1 :]]


def _one_token(x: Tensor, cut: Cut) -> Tensor:
    index, shape = cut.pick.inputs[1], _shape_of_one_token(x, cut)
    if shape[cut.axis] == 1:
        return g.gather(x, index, cut.axis)
    inner = exact_quotient([shape[cut.axis]], [cut.outer])
    assert inner is not None
    spread = g.reshape(x, [*x.shape[: cut.axis], cut.outer, cut.tokens, inner, *x.shape[cut.axis + 1 :]])
    return g.reshape(g.gather(spread, index, cut.axis + 1), shape)
