"""Whether a given TensorFlow can run a graph."""

from __future__ import annotations

import re
from typing import Mapping, Sequence

from .errors import InputError


def release(version: str) -> tuple[int, ...]:
    """The first two numbers, by which versions are compared."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def obstacles_in(version: str, obstacles: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """`obstacles` are those of some releases. An older one has them too; of a newer one they tell nothing."""
    no_older = [known for known in obstacles if release(known) >= release(version)]
    return obstacles[min(no_older, key=release)] if no_older else []


def require_able(version: str, obstacles: Mapping[str, Sequence[str]]) -> None:
    causes = obstacles_in(version, obstacles)
    if causes:
        raise InputError("\n  ".join([f"TensorFlow {version} cannot run this graph:", *causes]))
