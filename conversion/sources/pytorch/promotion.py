"""The exporter's pass that makes every change of type explicit, mended for older releases of PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from unittest import mock

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import GraphModule
from torch.onnx._internal.exporter import _fx_passes
from torch.onnx._internal.fx.passes import type_promotion

# Those find an overload by running the operator, which fails where it is built of others, as where(mask, 0.5, 0) is.
_FINDS_BY_RUNNING = hasattr(type_promotion, "_OpTraceDispatchMode")


def promote_types(module: GraphModule) -> None:
    mended = mock.patch.object(type_promotion, "find_compatible_op_overload", _overload_that_takes)
    with mended if _FINDS_BY_RUNNING else contextlib.nullcontext():
        _fx_passes.insert_type_promotion_nodes(module)


def _overload_that_takes(packet: OpOverloadPacket, args: Sequence[object], kwargs: Mapping[str, object]) -> OpOverload:
    for name in packet.overloads():
        overload = getattr(packet, name)
        with contextlib.suppress(RuntimeError):
            torch._C._check_schema_allow_fake_script_object(overload._schema, *args, **kwargs)
            return overload
    raise RuntimeError(f"no overload of {packet} takes its promoted arguments")
