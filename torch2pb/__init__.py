"""Convert PyTorch models for TensorFlow's consumers, and verify them in those consumers' runtimes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conversion.sources.signatures import Signature
    from tf_runtime import InputError, Torch2pbError, VerificationError
    from torch2pb.comparing import compare
    from torch2pb.converting import convert
    from torch2pb.importing import import_graph
    from torch2pb.verifying import verify
    from torch_models.evaluation.pipeline import evaluate
    from torch_models.run import load
    from torch_models.training.pipeline import train

__all__ = [
    "InputError",
    "Signature",
    "Torch2pbError",
    "VerificationError",
    "compare",
    "convert",
    "evaluate",
    "import_graph",
    "load",
    "train",
    "verify",
]
_HOMES = {
    "compare": "torch2pb.comparing",
    "Signature": "conversion.sources.signatures",
    "convert": "torch2pb.converting",
    "evaluate": "torch_models.evaluation.pipeline",
    "import_graph": "torch2pb.importing",
    "load": "torch_models.run",
    "train": "torch_models.training.pipeline",
    "verify": "torch2pb.verifying",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that no command pays for another's libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "tf_runtime")), name)


def __dir__() -> list[str]:
    """So that `help` and completion show the functions that have not been imported yet."""
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
