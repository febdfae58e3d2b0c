"""One function or class of a reference page."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from tools.reference.definitions import Definition, Undescribed
from tools.reference.markdown import anchor, code, table


def entry(title: str, definition: Definition, members: Sequence[str] = (), linked: Collection[str] = ()) -> list[str]:
    """Its blocks. `members` are the methods and properties to show, and `linked` the types that have an entry."""
    node = definition.node
    if isinstance(node, ast.FunctionDef):
        return [f"### {title}", *_function(title, definition, node, linked)]
    if isinstance(node, ast.ClassDef):
        return [f"### {title}", *_class(title, definition, node, members, linked)]
    return [f"### {title}", definition.prose]


def _function(title: str, definition: Definition, node: ast.FunctionDef, linked: Collection[str]) -> Iterator[str]:
    """Each parameter is described under `Args`; or else the prose names each."""
    types = {each.arg: each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    types.pop("self", None)
    meanings = definition.section("Args")
    described = meanings or [name for name in types if f"`{name}`" in definition.prose]
    _require_described(definition, types, described)

    yield _call(title, node, with_types=not meanings)
    yield definition.prose
    rows = [[f"`{name}`", _type(types[name], linked), meaning] for name, meaning in meanings.items()]
    yield table(["Parameter", "Type", "Meaning"], rows)
    if meanings and node.name != "__init__":
        yield f"Returns {_type(node.returns, linked)}."
    yield table(["Raises", "When"], [[f"`{name}`", when] for name, when in definition.section("Raises").items()])


def _call(title: str, node: ast.FunctionDef, with_types: bool) -> str:
    arguments = node.args

    def spelt(parameter: ast.arg, default: ast.expr | None = None, stars: str = "") -> str:
        text = stars + (ast.unparse(parameter) if with_types else parameter.arg)
        return text + (" = " if with_types else "=") + ast.unparse(default) if default else text

    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    words = [spelt(each, default) for each, default in zip(positional, defaults, strict=True) if each.arg != "self"]
    if arguments.vararg or arguments.kwonlyargs:
        words.append(spelt(arguments.vararg, stars="*") if arguments.vararg else "*")
    words += map(spelt, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        words.append(spelt(arguments.kwarg, stars="**"))

    returns = f" -> {ast.unparse(node.returns)}" if with_types else ""
    return code((f"{title}(" + ",\n".join(words) + f"){returns}").split("\n"))


def _class(
    title: str, definition: Definition, node: ast.ClassDef, members: Sequence[str], linked: Collection[str]
) -> Iterator[str]:
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    if definition.section("Args"):  # they are the constructor's
        yield from _function(title, definition, methods["__init__"], linked)
    else:
        yield definition.prose

    properties = [name for name in members if "property" in map(ast.unparse, methods[name].decorator_list)]
    rows = _fields(definition, node, linked)
    rows += [[f"`{name}`", _type(methods[name].returns, linked), definition.member(name).prose] for name in properties]
    yield table(["Field", "Type", "Meaning"], rows)
    for name in members:
        if name not in properties:
            yield f"#### {node.name}.{name}"
            yield from _function(name, definition.member(name), methods[name], linked)


def _fields(definition: Definition, node: ast.ClassDef, linked: Collection[str]) -> list[list[str]]:
    types = {ast.unparse(each.target): each.annotation for each in node.body if isinstance(each, ast.AnnAssign)}
    types.pop("_", None)  # a dataclass's mark for keyword-only fields
    types |= definition.stated_types
    meanings = definition.section("Attributes")
    _require_described(definition, types, meanings)
    return [[f"`{name}`", _type(types[name], linked), meaning] for name, meaning in meanings.items()]


def _type(annotation: ast.expr, linked: Collection[str]) -> str:
    text = ast.unparse(annotation)
    target = next((word for word in re.findall(r"\w+", text) if word in linked), None)
    return f"[`{text}`](#{anchor(target)})" if target else f"`{text}`"


def _require_described(definition: Definition, existing: Mapping[str, object], described: Collection[str]) -> None:
    if differing := sorted(set(existing) ^ set(described)):
        place = f"{definition.name} in {definition.module}"
        raise Undescribed(f"{place} and its docstring do not both have: {', '.join(differing)}")
