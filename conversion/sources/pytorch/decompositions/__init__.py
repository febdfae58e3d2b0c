"""ATen operators that the exporter lacks or gets wrong, written with others. They serve modules and .pt2 files alike.

A decomposition takes its operator's arguments, and returns NotImplemented where PyTorch's own way will do. It changes
no tensor in place, and asks nothing about a size that may be free, for that would fix it.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from torch._ops import OpOverload
from torch.onnx._internal.exporter import _decomp
from torch.onnx._internal.exporter._registration import ONNXRegistry

from conversion.sources.pytorch.decompositions import (  # noqa: F401 (registers the decompositions)
    arithmetic,
    bessel,
    complex_numbers,
    counting,
    factorisations,
    indexing,
    layers,
    linear_algebra,
    order,
    resizing,
    special,
)
from conversion.sources.pytorch.decompositions.table import (
    DECOMPOSITIONS,
    LEFT_TO_PYTORCH,
    Decomposition,
    reason_to_refuse,
)

__all__ = ["decomposition_table", "reason_to_refuse", "withdraw_unwanted"]


def withdraw_unwanted(registry: ONNXRegistry) -> None:
    """Takes out the exporter's translations that decompositions replace."""
    for overload in LEFT_TO_PYTORCH:
        registry.functions.pop(overload.name(), None)
    complex_numbers.keep_only_primitives(registry)


def decomposition_table(registry: ONNXRegistry, keep: Collection[OpOverload]) -> dict[OpOverload, Decomposition]:
    """Ours, and then PyTorch's own for whatever `registry` cannot translate. Operators in `keep` stay whole."""
    pytorchs = _decomp.create_onnx_friendly_decomposition_table(set())
    translated = set(_decomp.get_onnx_implemented_overloads(registry))
    table: dict[Any, Decomposition] = {each: theirs for each, theirs in pytorchs.items() if each not in translated}
    for ours in (DECOMPOSITIONS, complex_numbers.table(pytorchs)):
        table |= {overload: _first_of(ours[overload], table.get(overload)) for overload in ours}
    return {overload: decomposition for overload, decomposition in table.items() if overload not in keep}


def _first_of(first: Decomposition, second: Decomposition | None) -> Decomposition:
    def decomposition(*args: object, **kwargs: object) -> object:
        result = first(*args, **kwargs)
        return second(*args, **kwargs) if result is NotImplemented and second else result

    return decomposition
