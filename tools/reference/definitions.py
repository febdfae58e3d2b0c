"""Definitions and their docstrings, read from the source. Nothing is imported, so no library's version matters."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SECTION = re.compile(r"^(Args|Attributes|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+)(?: \((.*?)\))?: (.*(?:\n        .*)*)", re.MULTILINE)


class Undescribed(Exception):
    """Something public has no description, or a description is of something that is gone."""


@dataclass(frozen=True)
class Definition:
    name: str
    module: str
    node: ast.stmt
    docstring: str

    @property
    def prose(self) -> str:
        """The docstring without its sections."""
        return _SECTION.sub("", self.docstring).strip()

    def section(self, title: str) -> dict[str, str]:
        """The entries under `Args`, `Attributes` or `Raises`, each on one line."""
        text = dict(_SECTION.findall(self.docstring)).get(title, "")
        return {name: " ".join(meaning.split()) for name, _, meaning in _ENTRY.findall(text)}

    @property
    def stated_types(self) -> dict[str, ast.expr]:
        """Those of entries such as `name (type): meaning`, for attributes that no annotation declares."""
        return {name: ast.parse(kind, mode="eval").body for name, kind, _ in _ENTRY.findall(self.docstring) if kind}

    def member(self, name: str) -> Definition:
        return _defined(name, self.module, self.node.body)


@functools.cache
def parsed(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8"))


def imports_of(module: str) -> dict[str, str]:
    """The module that each of its imported names comes from. Only a package's own imports may be relative."""
    imports = [node for node in ast.walk(parsed(module)) if isinstance(node, ast.ImportFrom) and node.module]
    return {alias.name: f"{module}." * node.level + node.module for node in imports for alias in node.names}


def exports_of(package: str) -> list[str]:
    """Its `__all__`."""
    return next(ast.literal_eval(node.value) for node in parsed(package).body if _name_of(node) == "__all__")


def find(path: str) -> Definition:
    """`path` is such as `torch2pb.convert`. Imports are followed."""
    module, _, name = path.rpartition(".")
    if home := imports_of(module).get(name):
        return find(f"{home}.{name}")
    return _defined(name, module, parsed(module).body)


def _defined(name: str, module: str, body: list[ast.stmt]) -> Definition:
    place = max(place for place, node in enumerate(body) if _name_of(node) == name)  # the last follows any overloads
    node = body[place]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        docstring = ast.get_docstring(node)
    else:  # that of an assignment is the string after it
        docstring = ast.get_docstring(ast.Module(body[place + 1 :], []))
    if not docstring:
        raise Undescribed(f"{name} in {module} has no docstring")
    return Definition(name, module, node, inspect.cleandoc(docstring))


def _name_of(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None
