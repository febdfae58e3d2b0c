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
    return no_dilation_by_attribute(node) if node.op == "DepthwiseConv2dNative" else None


def no_groups(node: NodeDef) -> str | None:
    return f"{node.op} has no groups" if GROUPS in node.attr else None


def no_dilation_by_attribute(node: NodeDef) -> str | None:
    is_dilated = "dilations" in node.attr and set(node.attr["dilations"].list.i) - {1}
    return f"{node.op} silently ignores dilation" if is_dilated else None
