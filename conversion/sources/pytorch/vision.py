"""torchvision's operators in saved files. It is optional, since installing it can replace the user's PyTorch."""

from __future__ import annotations

import importlib.util

from tf_runtime.errors import InputError


def register_operators_named_in(code: bytes) -> None:
    if b"ops.torchvision." not in code:
        return
    if importlib.util.find_spec("torchvision") is None:
        raise InputError("the model uses torchvision's operators; install the torchvision that matches your PyTorch")
    importlib.import_module("torchvision")
