"""A graph is a program. Run only those whose operators are known to do nothing but compute."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Collection, Iterable, Iterator

from .errors import InputError, abridged

if TYPE_CHECKING:
    from tensorboard.compat.proto.attr_value_pb2 import AttrValue
    from tensorboard.compat.proto.graph_pb2 import GraphDef
    from tensorboard.compat.proto.node_def_pb2 import NodeDef

_OPERATOR_NAME = re.compile(r"_*[A-Z][A-Za-z0-9>]*")  # the form of all of TensorFlow's own
# These can name a file in one attribute. Each has that attribute, and the values of it that name none.
_BUILT_IN_MESSAGES = ("descriptor_source", re.compile(rb"local://|bytes://.*", re.DOTALL))
_KNOWN_WITH = {
    "PrintV2": ("output_stream", re.compile(rb"stdout|stderr|log\((info|warning|error)\)")),
    "DecodeProtoV2": _BUILT_IN_MESSAGES,
    "EncodeProto": _BUILT_IN_MESSAGES,
}


@functools.lru_cache(maxsize=None)
def known_operators() -> frozenset[str]:
    lines = Path(__file__).with_name("known_operators.txt").read_text("ascii").splitlines()
    return frozenset(name for line in lines if not line.startswith("#") for name in line.split())


def all_nodes(graph_def: GraphDef) -> list[NodeDef]:
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def unsafe_nodes(graph_def: GraphDef, pinned: Collection[str] = ()) -> list[str]:
    """The operators in `pinned` read files, but the caller has tied every such node to one of the model's own."""
    # A function's nodes are checked too, so it may be called. But one named like an operator may be a decoy.
    functions = {function.signature.name for function in graph_def.library.function}
    callable_names = known_operators() | {name for name in functions if not _OPERATOR_NAME.fullmatch(name)}
    referable_names = known_operators() | functions  # attributes name functions before operators

    unsafe = []
    for node in all_nodes(graph_def):
        if not (node.op in pinned or node.op in callable_names or _names_no_file(node)):
            unsafe.append(f"{node.name} ({node.op})")
        unsafe += [f"{node.name} ({name})" for name in _functions_in(node.attr.values()) if name not in referable_names]
    for entry in graph_def.library.gradient:
        if entry.gradient_func not in referable_names:
            unsafe.append(f"the gradient of {entry.function_name} ({entry.gradient_func})")
    return unsafe


def require_harmless(graph_def: GraphDef) -> None:
    refuse_unknown(unsafe_nodes(graph_def))


def refuse_unknown(unsafe: Collection[str]) -> None:
    if unsafe:
        raise InputError(
            "this graph is not run, because it has operators that are not known only to compute, "
            f"and so could reach files, Python or the network: {abridged(unsafe)}"
        )


def _names_no_file(node: NodeDef) -> bool:
    if node.op not in _KNOWN_WITH:
        return False
    attribute, harmless = _KNOWN_WITH[node.op]
    # Each default is harmless. A value that a function's caller fills in reads as empty here, and is refused.
    return attribute not in node.attr or bool(harmless.fullmatch(node.attr[attribute].s))


def _functions_in(attributes: Iterable[AttrValue]) -> Iterator[str]:
    for value in attributes:
        for function in (value.func, *value.list.func):
            if function.name:
                yield function.name
            yield from _functions_in(function.attr.values())
