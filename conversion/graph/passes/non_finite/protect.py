"""The pass itself: where to check, and where to use an exact form."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

import numpy as np

from conversion.graph.checks import EXPECT_FINITE, require
from conversion.graph.control import bodies_of
from conversion.graph.emit import convert, op
from conversion.graph.operators import PRODUCTS
from conversion.graph.passes.driver import Graph
from conversion.graph.passes.non_finite.exact import EXACT_FORMS, mask_of
from conversion.graph.passes.non_finite.suspects import carriers, is_layer, makers_in, suspects_in
from conversion.graph.tensor import Tensor, constant, in_order, rewritten

# If an operand of one of these is not finite, neither is its result. So checking the operand stops nothing more.
_PASSES_ON = {"AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg", "Abs", "Square", "Sum", "Mean", "AvgPool", "Cast"}
_PASSES_ON |= {"Identity", "Reshape", "Transpose", "Tile", "ConcatV2", "Pack", "Pad", "PadV2", "MirrorPad"}


def keep_non_finite(graph: Graph) -> list[Tensor]:
    """Some inputs may be fed NaN or infinity, and operators such as Log may make them too.

    The fast kernels (fused Relu, MaxPool, Softmax, ArgMax) lose NaN. With no learnt layer on the way, they are mended:

        before:  Max(x)
        after:   Select(Any(IsNan(x)), NaN, Max(x))

    Behind a learnt layer they stay as they are, and one check stops the graph instead:

        before:  MaxPool(Relu(Conv2D(x)))
        after:   MaxPool(Relu(Conv2D(require(x, IsFinite(Sum(x))))))
    """
    return _protected(graph.results, set(graph.non_finite_inputs), since=0, lost_later=False)


def _protected(results: Sequence[Tensor], unknown: Set[Tensor], since: int, lost_later: bool) -> list[Tensor]:
    """For the main graph or a body. `lost_later` says that what follows the body may lose NaN."""
    order = in_order(results, since)
    sources = makers_in(order, since) | unknown
    lossy = [tensor for tensor in order if any(map(_mishandles_nan, _with_bodies(tensor)))]
    exposed = _leading_to([*lossy, *(results if lost_later else [])], order)
    checked = _tensors_to_check(order, sources, exposed)
    suspects = suspects_in(order, sources, checked)

    def protect(tensor: Tensor) -> Tensor:
        result = tensor
        if tensor.serial >= since:  # not one that a body captures
            if tensor.op == EXPECT_FINITE:
                return tensor.inputs[0]
            _protect_bodies(tensor, suspects, tensor in exposed)
            if tensor.op == "Softmax" and tensor in checked:
                _check_mask(tensor, suspects)
                return tensor
            if tensor.op in EXACT_FORMS and any(x in suspects for x in tensor.inputs):
                result = EXACT_FORMS[tensor.op](tensor, suspects)
        if tensor in checked:
            return _finite_or_stop(result, _total(result), tensor.name or "what enters a layer")
        if tensor in suspects:
            suspects.add(result)
        return result

    return rewritten(results, protect, since)


def _with_bodies(tensor: Tensor) -> list[Tensor]:
    """`tensor`, and if it is a branch or a loop, all that it runs."""
    inner = [x for body in bodies_of(tensor) for x in in_order(body.results, body.since) if x.serial >= body.since]
    return [tensor, *(part for x in inner for part in _with_bodies(x))]


def _mishandles_nan(tensor: Tensor) -> bool:
    if is_layer(tensor):
        # Passes fill some kernels out with zeros, as for grouped convolution. Times NaN, those spoil other results.
        return tensor.op == EXPECT_FINITE or any(x.is_constant and not x.value.all() for x in carriers(tensor))
    return tensor.op in EXACT_FORMS and bool(carriers(tensor))


def _leading_to(ends: Iterable[Tensor], order: Sequence[Tensor]) -> set[Tensor]:
    """`ends`, and the tensors whose NaN could reach them."""
    found = set(ends)
    for tensor in reversed(order):
        if tensor in found:
            found.update(carriers(tensor))
    return found


def _tensors_to_check(order: Sequence[Tensor], sources: Set[Tensor], exposed: Set[Tensor]) -> set[Tensor]:
    """Enough that only finite values enter the `exposed` layers, and the products that lead to them.

    The earliest go first: checking a transformer's input clears its residual stream, and so every later block.
    """
    layers = {tensor for tensor in exposed if any(map(is_layer, _with_bodies(tensor)))}
    leading = _leading_to(layers, order)
    entrances = [tensor for tensor in order if tensor in layers or (tensor in leading and tensor.op in PRODUCTS)]
    checked: set[Tensor] = set()
    suspects = suspects_in(order, sources, checked)
    for operand in (x for entrance in entrances for x in carriers(entrance)):
        while operand in suspects:
            checked.add(_origin(operand, sources, suspects))
            suspects = suspects_in(order, sources, checked)
    return checked


def _origin(tensor: Tensor, sources: Set[Tensor], suspects: Set[Tensor]) -> Tensor:
    """The earliest tensor that cannot hold NaN or infinity without `tensor` doing so.

    The search ends at a Select or a slice, so a model that replaces or skips its NaN is not stopped for them.
    """
    while tensor.op in _PASSES_ON and tensor not in sources:
        tensor = min((x for x in carriers(tensor) if x in suspects), key=lambda x: x.serial)
    return tensor


def _over_all(name: str, x: Tensor) -> Tensor:
    return op(name, x, constant(range(x.rank), np.int32), shape=[], keep_dims=False) if x.rank else x


def _total(x: Tensor) -> Tensor:
    """Finite only if every entry is, and cheaper than testing each."""
    return _over_all("Sum", convert(x, np.promote_types(x.dtype, np.float32)))


def _finite_or_stop(x: Tensor, witness: Tensor, subject: str) -> Tensor:
    if witness.is_constant:
        return x  # nothing that is fed changes it, so verification sees whatever it does
    holds = _over_all("All", op("IsFinite", witness, shape=witness.shape, dtype=bool))
    return require(x, holds, f"{subject} must hold no NaN or infinity")


def _check_mask(softmax: Tensor, suspects: Set[Tensor]) -> None:
    """A mask may hold -inf, so long as each row keeps a finite entry."""
    mask = mask_of(softmax, suspects)
    operand = mask.user.inputs[mask.place]
    mask.user.inputs[mask.place] = _finite_or_stop(operand, mask.peaks(), "the largest score of each softmax row")


def _protect_bodies(tensor: Tensor, suspects: Set[Tensor], lost_later: bool) -> None:
    for body in bodies_of(tensor):
        given = tensor.inputs[len(tensor.inputs) - len(body.arguments) :]
        unknown = {argument for argument, x in zip(body.arguments, given, strict=True) if x in suspects}
        if tensor in suspects:  # one turn of a loop may hand NaN to the next
            unknown |= {argument for argument in body.arguments if argument.op == "Argument"}
        body.results = _protected(body.results, unknown, body.since, lost_later)
