"""The consumers that a graph can be written for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from conversion.graph.operators import Operator, operator
from conversion.graph.small_sigmoids import refine_small_sigmoids
from conversion.graph.tensor import Tensor
from tf_runtime import InputError


@dataclass(frozen=True)
class Target:
    name: str
    operators: Callable[[str], Operator | None]
    passes: Sequence[Callable[[Sequence[Tensor]], list[Tensor]]]


TARGETS: dict[str, Target] = {name: Target(name, operator, [refine_small_sigmoids]) for name in ("1.15", "current")}
DEFAULT_TARGET = "1.15"


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"there is no target {name}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
