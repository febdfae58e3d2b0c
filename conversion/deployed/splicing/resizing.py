"""Change a size that is written into a shell: its batch, or its number of classes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed.constants import Constants, stored_shape
from conversion.deployed.graph import constant_node
from conversion.deployed.inference.declared import declared_type
from conversion.deployed.splicing.shell import Shell
from tf_runtime.contract import STRING

Change = Callable[[list[int]], list[int]]  # of a shape, in which -1 is a free size


def with_free_batch(shell: Shell, batch: int) -> Shell:
    """Whether the graph then keeps its samples apart is for the caller to try."""

    def freed(sizes: list[int]) -> list[int]:
        return [-1, *sizes[1:]] if sizes[:1] == [batch] and len(sizes) > 1 and -1 not in sizes else sizes

    return _resized(shell, shell.graph.nodes, freed, "free_batch")


def with_classes(shell: Shell, old_count: int, labels: Sequence[str]) -> Shell:
    def recounted(sizes: list[int]) -> list[int]:
        return [len(labels) if size == old_count else size for size in sizes]

    strings = np.array([label.encode() for label in labels], object)
    relabelled = [
        constant_node(node.name, strings.reshape(recounted(list(stored_shape(node)))))
        for node in label_constants(shell, old_count)
    ]
    shell = replace(shell, graph=shell.graph.with_nodes([*shell.graph, *relabelled]))
    back = shell.graph.descendants(shell.slots)
    return _resized(shell, back, lambda sizes: [*sizes[:1], *recounted(sizes[1:])], "new_classes")


def label_constants(shell: Shell, count: int) -> list[NodeDef]:
    """The constants outside the front that hold a string for each class."""
    front = shell.graph.ancestors(shell.entries)
    constants = [node for node in shell.graph if node.op == "Const" and node.name not in front]
    strings = [node for node in constants if declared_type(node).dtype == STRING]
    return [node for node in strings if [size for size in stored_shape(node) if size != 1] == [count]]


def _resized(shell: Shell, among: Collection[str], change: Change, reason: str) -> Shell:
    """Changes the shape of each placeholder, and of each Reshape to a constant one."""
    constants, nodes = Constants(shell.graph), []
    for node in map(copy.copy, shell.graph):
        node.attr.pop("_output_shapes", None)
        nodes.append(node)
        if node.name in among and node.op == "Placeholder":
            dims = node.attr["shape"].shape.dim
            for dim, size in zip(dims, change([dim.size for dim in dims]), strict=True):
                dim.size = size
        elif node.name in among and node.op == "Reshape":
            shape = constants.value(shell.graph.operands(node)[1])
            if shape is not None and change(shape.tolist()) != shape.tolist():
                node.input[1] = f"{shell.scope}/{reason}/{node.name}"
                nodes.append(constant_node(node.input[1], np.array(change(shape.tolist()), shape.dtype)))
    return replace(shell, graph=shell.graph.with_nodes(nodes))
