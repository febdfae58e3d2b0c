"""The containers of a .pt2 file's arguments and results, made plain.

PyTorch would need the exporter's own classes for them, and would import some by name. Only their keys matter here, so
a named tuple, a dataclass or a Hugging Face output becomes a dict.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import TypedDict

from conversion.sources.pytorch.archive_text import Unsafe, require_name, require_quotable

_SEQUENCES = ("builtins.tuple", "builtins.list")
_DICTS = ("builtins.dict", "collections.OrderedDict")
FieldNames = Mapping[str, list[str]]  # of each named tuple, by the name that it was registered under


class Tree(TypedDict):
    """A container as `pytree.treespec_dumps` writes it. A leaf has no type."""

    type: str | None
    context: object
    children_spec: list[Tree]


def plain_arguments(spec: str, fields: FieldNames) -> str:
    protocol, tree = json.loads(spec)
    tree = _plain(tree, fields, require_quotable)
    for keywords in tree["children_spec"][1:]:  # these become the parameters of forward()
        for name in json.loads(str(keywords["context"])) or ():
            require_name(str(name))
    return json.dumps([protocol, tree])


def plain_results(spec: str, fields: FieldNames) -> str:
    """Their keys never become source, so they may be any text."""
    protocol, tree = json.loads(spec)
    return json.dumps([protocol, _plain(tree, fields, lambda key: None)])


def _plain(tree: Tree, fields: FieldNames, check_key: Callable[[str], None]) -> Tree:
    kind = tree["type"]
    if kind is None:
        return Tree(type=None, context=None, children_spec=[])
    children = [_plain(child, fields, check_key) for child in tree["children_spec"]]
    keys = None if kind in _SEQUENCES else _keys(tree, fields)
    if keys is None or len(keys) != len(children):
        return Tree(type=kind if kind in _SEQUENCES else "builtins.tuple", context="null", children_spec=children)
    for key in keys:
        if not isinstance(key, (str, int, float)):
            raise Unsafe("a pickled or imported object as a key")
        check_key(str(key))
    return Tree(type=kind if kind in _DICTS else "builtins.dict", context=json.dumps(keys), children_spec=children)


def _keys(tree: Tree, fields: FieldNames) -> list[object] | None:
    context = tree["context"]
    if tree["type"] == "collections.namedtuple":
        return list(fields.get(str(context), ()))
    if isinstance(context, dict):  # a defaultdict
        return context.get("dict_context")
    try:
        keys = json.loads(context) if isinstance(context, str) else context
    except ValueError:  # a class may write its context in any way
        return None
    if not isinstance(keys, list):
        return None
    is_dataclass = tree["type"] not in _DICTS and len(keys) == 2 and all(isinstance(each, list) for each in keys)
    return keys[0] if is_dataclass else keys  # a dataclass lists its fields with values, then those without
