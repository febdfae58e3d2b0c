"""Ultralytics' models."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torch import nn

from conversion.sources.pytorch.replacing import is_a

_KEPT_BY_A_HEAD = ("dynamic", "shape", "anchors", "strides")


@contextlib.contextmanager
def plain_network(module: nn.Module) -> Iterator[nn.Module]:
    """`YOLO(...)` only looks like a module: calling it runs a whole predictor, and its train() starts training.

    A head keeps the anchors of the last size that it saw, unless it is `dynamic`.
    """
    network = module.get_submodule("model") if is_a(module, "ultralytics.engine.model:Model") else module
    with contextlib.ExitStack() as restore:
        for head in network.modules():
            if is_a(head, "ultralytics.nn.modules.head:Detect"):
                for name in _KEPT_BY_A_HEAD:
                    restore.callback(setattr, head, name, getattr(head, name))
                vars(head)["dynamic"] = True
        yield network


def varying_axes(module: nn.Module, name: str, rank: int) -> list[int]:
    return [0, 2, 3] if rank == 4 and is_a(module, "ultralytics.nn.tasks:DetectionModel") else []
