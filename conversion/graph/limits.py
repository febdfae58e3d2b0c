"""What a consumer cannot do, although its operator table lists the operator. Each gives the cause, or None."""

from __future__ import annotations

from collections.abc import Callable

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.graph.operators import GROUPS

Limit = Callable[[NodeDef], str | None]


def explicit_padding_only_in_conv2d(node: NodeDef) -> str | None:
    is_explicit = "padding" in node.attr and node.attr["padding"].s == b"EXPLICIT"
    return f"{node.op} has no explicit padding" if is_explicit and not node.op.startswith("Conv2D") else None


def no_dilated_depthwise(node: NodeDef) -> str | None:
    if node.op == "DepthwiseConv2dNative" and "dilations" in node.attr and set(node.attr["dilations"].list.i) - {1}:
        return "DepthwiseConv2dNative silently ignores dilation"
    return None


def no_groups(node: NodeDef) -> str | None:
    return f"{node.op} has no groups" if GROUPS in node.attr else None
