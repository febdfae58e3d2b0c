"""Which of a graph's inputs and outputs OpenCV lays out otherwise than the contract does."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.writers.weights import value_of
from tf_runtime.contract import Contract, node_name

_ELEMENTWISE = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "ClipByValue", "Identity")


def blobs_of(graph_def: GraphDef, contract: Contract) -> dict[str, list[int | None]]:
    """For `Manifest.blobs`. OpenCV takes every image for channels-last, unless the graph says that it is not."""
    nodes = {node.name: node for node in graph_def.node}
    users = collections.defaultdict(list)
    for node in graph_def.node:
        for name in node.input:
            users[node_name(name)].append(node)

    blobs = {}
    for spec in contract.required_inputs:
        name = node_name(spec.name)
        if spec.shape and len(spec.shape) == 4 and not any(map(_states_channels_first, users[name])):
            blobs[spec.name] = spec.shape[1:]
        elif spec.shape and len(spec.shape) == 2 and (sizes := _unflattened(name, nodes, users)):
            blobs[spec.name] = sizes
    for spec in contract.outputs:
        if spec.shape and len(spec.shape) == 4 and nodes[node_name(spec.name)].op != "Transpose":
            blobs[spec.name] = spec.shape[1:]
    return blobs


def _states_channels_first(node: NodeDef) -> bool:
    return "data_format" in node.attr and node.attr["data_format"].s == b"NCHW"


def _unflattened(name: str, nodes: Mapping[str, NodeDef], users: Mapping[str, Sequence[NodeDef]]) -> list[int | None]:
    """The sizes of the image that rows are reshaped to, if any. OpenCV then expects that image from the start."""
    pending = list(users[name])
    while pending:
        user = pending.pop()
        if user.op == "Reshape" and (sizes := nodes[node_name(user.input[1])]).attr["value"].tensor.tensor_content:
            return value_of(sizes).tolist()[1:] if value_of(sizes).size == 4 else []
        if user.op in _ELEMENTWISE:
            pending = list(users[user.name])
    return []
