"""Export PyTorch to ONNX, lower ONNX to a TensorFlow GraphDef, and prove that the result computes the same."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from conversion.errors import Unsupported

if TYPE_CHECKING:
    from conversion import backend
    from conversion.lowering.registry import lowers
    from conversion.lowering.walk import lower

__all__ = ["Unsupported", "backend", "lower", "lowers"]
_HOMES = {"lower": "conversion.lowering.walk", "lowers": "conversion.lowering.registry"}


def __getattr__(name: str) -> object:
    """Imports on first use, since reading an old graph needs no ONNX."""
    if name == "backend":
        return importlib.import_module("conversion.backend")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
