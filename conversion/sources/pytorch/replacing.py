"""Python functions that cannot be traced as they are written, and what runs in their place while a model is traced.

The reference runs the originals, so verification compares each replacement with what it replaces.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., object])
_REPLACEMENTS: dict[str, Callable[..., object]] = {}


def replaces(*places: str) -> Callable[[Function], Function]:
    """Each place is `module:function` or `module:Class.method`. On NotImplemented, the original runs."""

    def register(replacement: Function) -> Function:
        _REPLACEMENTS.update(dict.fromkeys(places, replacement))
        return replacement

    return register


def loaded(place: str) -> object | None:
    """What `module:name` names. Nothing is imported: a model cannot use a library that has not been loaded."""
    module, _, path = place.partition(":")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), sys.modules.get(module))


def is_a(value: object, *places: str) -> bool:
    return any(isinstance(kind := loaded(place), type) and isinstance(value, kind) for place in places)


def as_size(value: Tensor) -> int:
    """A size that the graph computes. The tracer knows nothing of it, so no branch on it can pass unseen."""
    size = value.long().item()
    torch._check(size >= 1)
    return size  # type: ignore[return-value]


@contextlib.contextmanager
def replacements() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for place, replacement in _REPLACEMENTS.items():
            function = loaded(place)
            if isinstance(function, FunctionType) and not function.__closure__:
                stack.enter_context(_redirected(function, replacement))
        yield


@contextlib.contextmanager
def _redirected(function: FunctionType, replacement: Callable[..., object]) -> Iterator[None]:
    """The function's code is exchanged, and not its name, which `from module import function` will have copied."""
    original = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    function.__code__, function.__kwdefaults__ = _redirect.__code__, {"_to": replacement, "_otherwise": original}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__


def _redirect(*args: object, _to: Callable[..., object], _otherwise: Callable[..., object], **kwargs: object) -> object:
    result = _to(*args, **kwargs)
    return _otherwise(*args, **kwargs) if result is NotImplemented else result
