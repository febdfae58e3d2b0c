"""The table of stand-ins, and the mode that calls them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from conversion.sources.pytorch.recurrent import RECURRENT

_STAND_INS: dict[str, Callable[..., Any]] = dict(RECURRENT)


class StandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        stand_in, kwargs = _STAND_INS.get(getattr(func, "__name__", "")), kwargs or {}
        result = stand_in(*args, **kwargs) if stand_in and _takes(stand_in, args, kwargs) else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result


def _takes(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    try:
        return bool(inspect.signature(function).bind(*args, **kwargs))
    except TypeError:
        return False


def stands_in(function: Callable[..., Any]) -> Callable[..., Any]:
    _STAND_INS[function.__name__] = function
    return function


def per_axis(value: Any, count: int) -> list[Any]:
    """An option that may be given once for all axes."""
    return list(value) * (count // len(value)) if isinstance(value, (list, tuple)) else [value] * count


def any_free(*values: object) -> bool:
    """Whether any of these numbers, or lists of numbers, follows from a free size."""
    flat = [list(value) if isinstance(value, torch.Size) else value for value in values]
    return pytree.tree_any(lambda value: isinstance(value, (torch.SymInt, torch.SymFloat)), flat)
