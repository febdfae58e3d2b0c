"""Run a TorchScript graph node by node in Python, so that it is traced like any other module.

Its branches and loops become Python's own. Those on sizes are then accounted for, and none is ever fixed unseen.
"""

from __future__ import annotations

import re
import types
from collections.abc import Sequence
from typing import Any

import torch
from torch._C import Block, Graph, Node, Value
from torch._subclasses import FakeTensor

from conversion.errors import Unsupported
from conversion.sources.pytorch.scripted.operators import call_operator

_MAX_DEPTH = 64  # of calls
_SOURCE = re.compile(r'File "(.+)", line (\d+)')
# These give a list of results, however many there are.
_SPREAD = {"prim::If", "prim::Loop", "prim::ListUnpack", "prim::TupleUnpack", "prim::ConstantChunk"}


def interpret(graph: Graph, arguments: Sequence[object]) -> object:
    inlined = _inlined(graph)
    [result] = _Interpreter().block(inlined, arguments)
    return result


def _inlined(original: Graph) -> Graph:
    """One pass inlines only one level of the calls that have run unoptimised."""
    graph: Any = original.copy()
    for _ in range(_MAX_DEPTH):
        if graph.findAllNodes("prim::CallMethod") or graph.findAllNodes("prim::CallFunction"):
            torch._C._jit_pass_inline(graph)
    return graph


def _script_line(node: Node) -> str:
    text = str(node.sourceRange())
    lines, place = text.splitlines(), _SOURCE.search(text)
    marked = next((number for number, line in enumerate(lines) if line.endswith("<--- HERE")), None)
    return f"at {place[1]}:{place[2]}: {lines[marked - 1].strip()}" if place and marked else "in its TorchScript"


class _Interpreter:
    def __init__(self) -> None:
        self._values: dict[int, Any] = {}

    def block(self, block: Graph | Block, arguments: Sequence[object] = ()) -> list[Any]:
        self._assign(list(block.inputs()), arguments)
        for node in block.nodes():
            outputs = list(node.outputs())
            result = self._node(node, [self._values[value.unique()] for value in node.inputs()])
            is_spread = len(outputs) > 1 or node.kind() in _SPREAD
            self._assign(outputs, result if is_spread else [result][: len(outputs)])
        return [self._values[value.unique()] for value in block.outputs()]

    def _assign(self, values: Sequence[Value], results: Sequence[object]) -> None:
        self._values.update(zip([value.unique() for value in values], results, strict=True))

    def _node(self, node: Node, inputs: list[Any]) -> Any:
        match node.kind().removeprefix("prim::"), inputs:
            case "Constant", _:
                return node.output().toIValue()
            case "GetAttr", [owner]:
                return _attribute(owner, node.s("name"))
            case "If", [condition]:
                return self._if(node, condition, _script_line(node))
            case "Loop", [most, condition, *states]:
                return self._loop(node, most, condition, states, _script_line(node))
            case "aten::Bool", [FakeTensor()]:
                raise Unsupported(f"its TorchScript branches on a tensor's value, {_script_line(node)}")
            case "RaiseException", [message, *_]:
                raise RuntimeError(message)
            case "ListConstruct", _:
                return inputs
            case "TupleConstruct", _:
                return tuple(inputs)
            case "DictConstruct", _:
                return dict(zip(inputs[::2], inputs[1::2], strict=True))
            case "ListUnpack" | "TupleUnpack" | "unchecked_cast", [value]:
                return value
            case "ConstantChunk", [x]:
                return x.chunk(node.i("chunks"), node.i("dim"))
            case "CreateObject", _:
                return types.SimpleNamespace()
            case "SetAttr", [types.SimpleNamespace() as owner, value]:
                return setattr(owner, node.s("name"), value)
            case "SetAttr", _:
                raise Unsupported(f"the model keeps state: it sets self.{node.s('name')}, {_script_line(node)}")
            case "Enter" | "Exit", _ if str(node.inputsAt(0).type()).endswith(".no_grad"):
                return None
            case "Uninitialized" | "Print" | "aten::warn", _:
                return None
        result = call_operator(node.kind(), node.schema(), inputs)
        if result is NotImplemented:
            raise Unsupported(f"TorchScript's {node.kind()} is not converted, {_script_line(node)}")
        return result

    def _if(self, node: Node, condition: bool, script_line: str) -> list[Any]:
        """guards.py reads `script_line` from this frame, and from a loop's, to say where a condition arose."""
        then, otherwise = node.blocks()
        return self.block(then if condition else otherwise)

    def _loop(self, node: Node, most: int, condition: bool, states: list[Any], script_line: str) -> list[Any]:
        [body] = node.blocks()
        for turn in range(most):
            if not condition:
                break
            condition, *states = self.block(body, [turn, *states])
        return states


def _attribute(owner: Any, name: str) -> object:
    is_module = type(owner) is torch._C.ScriptModule
    return owner.getattr(name) if is_module else getattr(owner, name)
