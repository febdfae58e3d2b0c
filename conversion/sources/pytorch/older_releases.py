"""Faults of the exporter that PyTorch 2.11 has and 2.14 has not. Each is known by a trait of the code that has it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from unittest import mock

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.export import _trace
from torch.fx.experimental import symbolic_shapes
from torch.onnx._internal.fx.passes import type_promotion


@contextlib.contextmanager
def exporter_mended() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if hasattr(type_promotion, "_OpTraceDispatchMode"):
            # It finds an overload by running the operator, which fails for one built of others, as where(x, 0.5, 0) is.
            stack.enter_context(mock.patch.object(type_promotion, "find_compatible_op_overload", _overload_that_takes))
        if hasattr(symbolic_shapes, "has_hint"):
            # A convolution asks whether its image is large enough for oneDNN, even if the graph computes that size.
            stack.enter_context(_trace._ignore_backend_decomps())
        yield


def _overload_that_takes(packet: OpOverloadPacket, args: Sequence[object], kwargs: Mapping[str, object]) -> OpOverload:
    for name in packet.overloads():
        overload = getattr(packet, name)
        with contextlib.suppress(RuntimeError):
            torch._C._check_schema_allow_fake_script_object(overload._schema, *args, **kwargs)
            return overload
    raise RuntimeError(f"no overload of {packet} takes its promoted arguments")
