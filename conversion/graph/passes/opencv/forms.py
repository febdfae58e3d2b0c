"""What OpenCV cannot do with an operator that its table lists, once the passes have done what they can."""

from __future__ import annotations

import numpy as np

from conversion.graph import Tensor
from conversion.graph.passes.opencv.arithmetic import BINARY
from conversion.graph.passes.opencv.images import TO_FIRST, TO_LAST, is_transposed

_OF_SEVERAL_TENSORS = (*BINARY, "ConcatV2")
_CHOICES = ("ArgMax", "ArgMin")


def unfit_form(tensor: Tensor) -> str | None:
    """The cause, or None."""
    if tensor.is_constant:
        return None
    if tensor.op in _CHOICES:
        return None if tensor.inputs[0].rank == 2 else f"its {tensor.op} takes only rows"
    if tensor.dtype != np.float32:
        return "it computes in float32 only, and never with sizes"
    if tensor.rank not in (2, 4):
        return "it holds only images, of 4 axes, and rows, of 2"
    if tensor.op not in _OF_SEVERAL_TENSORS and not all(x.is_constant for x in tensor.inputs[1:]):
        return f"its {tensor.op} takes only constant weights and sizes"
    return _unfit_layout(tensor) or _unfit_operands(tensor)


def _unfit_layout(tensor: Tensor) -> str | None:
    flattens = tensor.op == "Reshape" and tensor.rank == 2
    if tensor.op == "Transpose":
        enters = is_transposed(tensor, TO_LAST) and tensor.inputs[0].attributes.get("data_format") == "NCHW"
        is_followed = enters or is_transposed(tensor, TO_FIRST) or tensor.rank == 2
    else:
        is_followed = flattens or not any(is_transposed(x, TO_FIRST) for x in tensor.inputs)
    return None if is_followed else "it cannot reorder the axes of an image"


def _unfit_operands(tensor: Tensor) -> str | None:
    x = tensor.inputs[0] if tensor.inputs else tensor
    match tensor.op:
        case "AddV2" | "Sub" | "Mul" | "RealDiv" if not all(_broadcasts(x, tensor) for x in tensor.inputs):
            return f"its {tensor.op} broadcasts only a value for each channel"
        case "Mean" | "Sum" | "Max" if not _pools(tensor):
            return f"its {tensor.op} runs only over the height, width or channels of an image"
        case "MatMul" if any(tensor.attributes.values()):
            return "its MatMul transposes no operand"
        case "Reshape" if x.rank == tensor.rank == 4 and tensor.shape[1] == 1 and tensor.shape[2] != 1:
            return "it misreads a Reshape to an image of one row"
        case "ConcatV2" if any(part.is_constant for part in tensor.inputs[:-1]):
            return "it joins no constant to a tensor"
    return None


def _broadcasts(operand: Tensor, result: Tensor) -> bool:
    if operand.is_constant:
        return all(size == 1 for size in operand.shape[:-1])
    sizes = operand.static_shape
    return sizes == result.static_shape or sizes == [result.static_shape[0], 1, 1, result.shape[-1]]


def _pools(reduction: Tensor) -> bool:
    x, axes = reduction.inputs
    is_single = reduction.attributes["keep_dims"] and axes.value.tolist() in ([1], [2], [3])
    return x.rank == 4 and (is_single or axes.value.tolist() == [1, 2])
