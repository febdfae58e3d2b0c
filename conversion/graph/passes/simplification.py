"""Tidying up after other passes. The builder does this as it goes, but cannot foresee what replaces a tensor."""

from __future__ import annotations

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.folding import NUMPY
from conversion.graph.layout import moves_data, reshape_stored
from conversion.graph.passes.driver import Context, rewrites


@rewrites(*NUMPY)
def fold_constants(tensor: Tensor, _: Context) -> Tensor | None:
    """For what follows a composite that turns out to be constant, such as the layer norm of an embedding table.

    before:  Mul(Const, Const)
    after:   Const
    """
    if not all(x.is_constant for x in tensor.inputs):
        return None
    folded = g.op(tensor.op, *tensor.inputs, shape=tensor.shape, dtype=tensor.dtype, **tensor.attributes)
    return folded if folded.is_constant else None


@rewrites("Transpose")
def merge_transposes(tensor: Tensor, _: Context) -> Tensor | None:
    """Two Transposes are one, or none.

    before:  Transpose(Transpose(x))
    after:   Transpose(x)
    """
    x, order = g.stored(tensor)
    return g.transpose(x, order) if x.op == "Transpose" else None


@rewrites("Transpose")
def merge_transposes_around_reshape(tensor: Tensor, _: Context) -> Tensor | None:
    """Such as those that split attention into heads.

    before:  Transpose(Reshape(Transpose(x)))
    after:   Transpose(Reshape(x))
    """
    view, order = g.stored(tensor)
    if view.op != "Reshape" or view.inputs[0].op != "Transpose":
        return None
    pending = g.reshape(view.inputs[0], view.shape)
    source = g.stored(pending)[0]
    is_still_moved = source.op == "Reshape" and source.inputs[0].op == "Transpose"
    return None if is_still_moved else g.transpose(pending, order)


@rewrites("Transpose")
def transpose_as_reshape(tensor: Tensor, _: Context) -> Tensor | None:
    """Moving only axes of size 1 needs no copy.

    before:  Transpose([N,1,H,W])
    after:   Reshape([N,1,H,W])
    """
    return None if moves_data(tensor) else reshape_stored(tensor, tensor.shape)


@rewrites("Reshape")
def merge_reshapes(tensor: Tensor, _: Context) -> Tensor | None:
    """Two Reshapes are one, or none.

    before:  Reshape(Reshape(x))
    after:   Reshape(x)
    """
    inner, sizes = tensor.inputs
    if inner.op != "Reshape":
        return None
    x = inner.inputs[0]
    return x if x.shape == tensor.shape else tensor.with_inputs(x, sizes)


@rewrites("Pad")
def merge_pads(tensor: Tensor, context: Context) -> Tensor | None:
    """Two Pads are one. oneDNN would fuse each with a Conv3D in turn, and keep the widths of only one.

    before:  Pad(Pad(x, a), b)
    after:   Pad(x, a + b)
    """
    inner, outer_widths = tensor.inputs
    if inner.op != "Pad" or inner.serial < context.since:
        return None
    x, inner_widths = inner.inputs
    return tensor.with_inputs(x, inner_widths + outer_widths)
