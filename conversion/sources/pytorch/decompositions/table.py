"""The table of decompositions, and the helpers that they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch._decomp.decompositions import pw_cast_for_int_to_real
from torch._ops import OpOverload

from conversion.lowering.names import OWN_DOMAIN

Decomposition: TypeAlias = Callable[..., Any]
Size: TypeAlias = int | torch.SymInt
F = TypeVar("F", bound=Decomposition)

aten, prims = torch.ops.aten, torch.ops.prims
DECOMPOSITIONS: dict[OpOverload, Decomposition] = {}
# The exporter's translations of these are wrong for some arguments, and PyTorch's own decompositions are not.
LEFT_TO_PYTORCH = [
    *(aten.atleast_1d.Sequence, aten.atleast_2d.Sequence, aten.atleast_3d.Sequence),
    aten.cross_entropy_loss.default,  # knows neither probabilities nor smoothing
    aten._native_batch_norm_legit_functional.default,  # uses the running statistics even in training mode
    *(aten.heaviside.default, aten.lerp.Scalar, aten.lerp.Tensor),  # at NaN and infinity
    # The exporter promotes no types for these other names of operators.
    *(aten.divide.Tensor, aten.divide.Scalar, aten.true_divide.Tensor, aten.true_divide.Scalar),
    *(aten.multiply.Tensor, aten.multiply.Scalar, aten.subtract.Tensor, aten.subtract.Scalar),
    *(aten.greater.Tensor, aten.greater_equal.Tensor, aten.less.Tensor, aten.less_equal.Tensor),
    *(aten.special_erf.default, aten.special_erfc.default, aten.special_expm1.default, aten.special_sinc.default),
]
_REFUSED = "Refused"


def decomposes(*overloads: OpOverload, floating: bool = False) -> Callable[[F], F]:
    """With `floating`, the function sees its tensors in one floating-point type, of 32 bits or more."""

    def register(function: F) -> F:
        for overload in overloads:
            if overload in DECOMPOSITIONS:
                raise ValueError(f"{overload} already has a decomposition")
            DECOMPOSITIONS[overload] = pw_cast_for_int_to_real(function) if floating else function
        return function

    return register


def if_installed(name: str) -> list[OpOverload]:
    """For an operator that the oldest supported PyTorch lacks: its default overload, or nothing."""
    return [getattr(aten, name).default] if hasattr(aten, name) else []


def kernel(name: str, *inputs: Tensor, shape: Sequence[Size], **attributes: Any) -> Tensor:
    """An operator of our own domain, which its lowering rule defines. Its result has the type of its first input."""
    return kernel_with_results(name, *inputs, shapes=[shape], **attributes)[0]


def kernel_with_results(
    name: str, *inputs: Tensor, shapes: Sequence[Sequence[Size]], **attributes: Any
) -> Sequence[Tensor]:
    dtypes = [inputs[0].dtype] * len(shapes)
    return torch.onnx.ops.symbolic_multi_out(
        f"{OWN_DOMAIN}::{name}", inputs, attributes, dtypes=dtypes, shapes=shapes, version=1
    )


def refused(result: Tensor, reason: str) -> Tensor:
    """Stands for a result that cannot be had. Only a model that uses it is refused."""
    return kernel(_REFUSED, result, shape=result.shape, reason=reason)


def reason_to_refuse(node: torch.fx.Node) -> str:
    """Empty unless `refused` made the node."""
    is_ours = node.kwargs.get("domain") == OWN_DOMAIN and node.args[1] == _REFUSED
    return "".join(node.kwargs["attr_strs"]) if is_ours else ""  # type: ignore[arg-type]


def taken(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Like `numpy.take`."""
    return aten.index(x, [*[None] * axis, indices])


def along(values: Tensor, dim: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along `dim` of a tensor of `rank`."""
    return values[(..., *[None] * (rank - 1 - dim % rank))]


def positions(x: Tensor, dim: int) -> Tensor:
    """Each entry's index along `dim`, shaped to broadcast."""
    return along(torch.arange(x.shape[dim]), dim, x.dim())
