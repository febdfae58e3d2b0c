"""A graph is a program. Refuse those that could do more than compute."""

from __future__ import annotations

import re
from typing import Any, Collection, Iterable

from .contract import node_name
from .errors import InputError, some

_REACHES_OUTSIDE = re.compile(
    "File|PyFunc|Dataset|Iterator|Reader|Writer|Summary|Save|Restore|Checkpoint|ImmutableConst|Remap"
    "|Debug|SymbolicGradient|Print|Abort|Rpc|Send|Recv|Collective|RemoteCall|Xla|TPU|TRT|^_[A-Z]"
)


def ancestors(graph_def: Any, tensors: Iterable[str]) -> list[Any]:
    """The nodes that run when `tensors` are fetched, in the graph's order."""
    nodes = {node.name: node for node in graph_def.node}
    seen, pending = set(), [node_name(name) for name in tensors]
    while pending:
        name = pending.pop()
        if name not in seen and name in nodes:
            seen.add(name)
            pending += map(node_name, nodes[name].input)
    return [node for node in graph_def.node if node.name in seen]


def called_functions(graph_def: Any, nodes: Iterable[Any]) -> list[Any]:
    uncalled = {function.signature.name: function for function in graph_def.library.function}
    called, pending = [], list(nodes)
    while pending and uncalled:
        node = pending.pop()
        for name in (node.op, *(each.name for value in node.attr.values() for each in (value.func, *value.list.func))):
            if name in uncalled:
                called.append(uncalled.pop(name))
                pending += called[-1].node_def
    return called


def all_nodes(graph_def: Any) -> list[Any]:
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def unsafe_nodes(graph_def: Any, allowed: Collection[str] = ()) -> list[str]:
    outside = [node for node in all_nodes(graph_def) if _REACHES_OUTSIDE.search(node.op) and node.op not in allowed]
    return [f"{node.name} ({node.op})" for node in outside]


def require_harmless(graph_def: Any, allowed: Collection[str] = ()) -> None:
    unsafe = unsafe_nodes(graph_def, allowed)
    if unsafe:
        raise InputError(f"this graph is not run, because it can reach files, Python or the network: {some(unsafe)}")
