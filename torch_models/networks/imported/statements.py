"""The body of `forward`, as a person would write it.

A value that is used once is written where it is used, while the line stays short. One that only the next line needs is
called `x`, and any other keeps its name:

    pool1 = F.max_pool2d(F.relu(self.conv1(image)), 2)
    x = F.relu(self.norm2(self.conv2(pool1)))
    x = self.conv3(x) + pool1
"""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from torch2pb_host.description import NUMBERED, OWN, Call, Description, Names
from torch2pb_host.vocabulary import ATTRIBUTES, INFIX, METHODS, PREFIX

_LINE, _LONGEST_INLINED = 112, 96  # in characters, without the indent
_ROOM_FOR_ACTIVATION = 10
_ATOM, _UNARY = 9, 6  # how tightly an expression binds
_BINDING = {"|": 2, "&": 3, "+": 4, "-": 4, "*": 5, "/": 5, "//": 5, "%": 5, "@": 5, "**": 7}  # a comparison has 1
_TAKE_SIZES_LOOSE = ("Tensor.expand", "Tensor.permute", "Tensor.repeat", "Tensor.reshape")
_VARIABLE = re.compile("<([a-z0-9_]+)>")  # stands for a variable until it is known which may be called x


class _Expression(NamedTuple):
    text: str
    binding: int = _ATOM
    layers: int = 0  # how many convolutions, dense layers and the like it computes

    @property
    def weight(self) -> tuple[int, int]:
        return self.layers, self.length

    @property
    def length(self) -> int:
        """Most variables will be called x, or little more."""
        return len(_VARIABLE.sub(lambda found: found[1].partition(NUMBERED)[0][:16], self.text))

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Statements:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._uses = collections.Counter([*(name for call in description.calls for name in call.reads)])
        self._uses.update(description.results)
        self._pending: dict[str, _Expression] = {}  # not yet written anywhere
        self._lines: list[tuple[str, str]] = []

    def body(self) -> tuple[list[str], list[str]]:
        """Its lines, and an expression for each result."""
        for call in self._description.calls:
            self._add(call)
        results = self._description.results
        if len(results) > 1:
            self._assign([name for name in results if name in self._pending])
        return self._with_variables([self._argument({"value": name}).text for name in results])

    def listed(self, arguments: Sequence[object], options: Mapping[str, object]) -> list[str]:
        named = [f"{key}={self._argument(value).text}" for key, value in options.items()]
        return [*(self._argument(argument).text for argument in arguments), *named]

    def _add(self, call: Call) -> None:
        if self._begins_layer(call):  # a line holds one layer, with its padding, norm and activation
            self._assign([name for name in self._inlined(call) if self._pending[name].layers])
        longest = _LONGEST_INLINED - (_ROOM_FOR_ACTIVATION if "Norm" in self._kind(call) else 0)
        follows_layer = any(self._pending[name].layers for name in self._inlined(call))
        while (inlined := self._inlined(call)) and (self._call(call).length > longest or self._layers(call) > 1):
            self._assign(inlined if len(inlined) > 3 else [max(inlined, key=lambda name: self._pending[name].weight)])
        layers = max(self._layers(call), follows_layer and "Norm" in self._kind(call))
        self._pending[call.result] = self._call(call)._replace(layers=layers)
        for name in inlined:
            del self._pending[name]
        if self._uses[call.result] != 1:
            self._assign([call.result])

    def _inlined(self, call: Call) -> list[str]:
        return [name for name in call.reads if name in self._pending]

    def _kind(self, call: Call) -> str:
        return self._description.layers[call.function[len(OWN) :]].kind if call.function.startswith(OWN) else ""

    def _is_main_layer(self, call: Call) -> bool:
        return bool(re.search("Conv|Linear|Embedding|LSTM|GRU|RNN", self._kind(call)))

    def _begins_layer(self, call: Call) -> bool:
        return self._is_main_layer(call) or call.function in ("F.pad", "helpers.pad_same")

    def _layers(self, call: Call) -> int:
        return self._is_main_layer(call) + sum(self._pending[name].layers for name in self._inlined(call))

    def _assign(self, names: Collection[str]) -> None:
        """Layers that were called earlier are written first, so that the lines stay in the order of the calls."""
        waiting = list(self._pending)
        last = max(map(waiting.index, names), default=-1)
        for name in waiting[: last + 1]:
            if name in names or self._pending[name].layers:
                self._lines.append((name, self._pending.pop(name).text))

    def _with_variables(self, results: list[str]) -> tuple[list[str], list[str]]:
        texts = [*(text for _, text in self._lines), " ".join(results)]
        last_use = {name: place for place, text in enumerate(texts) for name in _VARIABLE.findall(text)}
        variables: dict[str, str] = {}
        busy_until = {port.name: last_use.get(port.name, -1) for port in self._description.inputs}
        for place, (name, _) in enumerate(self._lines):
            is_one_of_several = len(results) > 1 and name in self._description.results
            is_brief = last_use.get(name) == place + 1 and not is_one_of_several and busy_until.get("x", -1) <= place
            busy = [variable for variable, until in busy_until.items() if until > place]
            variables[name] = "x" if is_brief else Names(busy).new(name.partition(NUMBERED)[0])
            busy_until = {variable: busy_until[variable] for variable in busy} | {
                variables[name]: last_use.get(name, -1)
            }

        def named(text: str) -> str:
            return _VARIABLE.sub(lambda found: variables.get(found[1], found[1]), text)

        lines = [line for name, text in self._lines for line in _broken(named(f"<{name}> = {text}"))]
        return lines, list(map(named, results))

    def _call(self, call: Call) -> _Expression:
        namespace, member = call.function.split(".")
        if namespace == "operator":
            return self._operator(member, call.arguments)
        if call.function not in METHODS | ATTRIBUTES:
            name = call.function.removeprefix("helpers.")
            return _Expression(f"{name}({', '.join(self.listed(call.arguments, call.options))})")
        subject, *rest = call.arguments
        if call.function in _TAKE_SIZES_LOOSE and isinstance(rest[0], list) and rest[0]:
            rest = rest[0]
        brackets = "" if call.function in ATTRIBUTES else f"({', '.join(self.listed(rest, call.options))})"
        return _Expression(f"{self._argument(subject).within(_ATOM)}.{member}{brackets}")

    def _operator(self, name: str, arguments: Sequence[object]) -> _Expression:
        left = self._argument(arguments[0])
        if name in PREFIX:
            return _Expression(PREFIX[name] + left.within(_ATOM), _UNARY)
        if name == "getitem":
            index = arguments[1] if isinstance(arguments[1], list) else [arguments[1]]
            return _Expression(f"{left.within(_ATOM)}[{', '.join(self.listed(index, {})) or '()'}]")
        symbol, right = INFIX[name], self._argument(arguments[1])
        binding = _BINDING.get(symbol, 1)
        groups_from_left = symbol in _BINDING and symbol != "**"
        return _Expression(
            f"{left.within(binding + (not groups_from_left))} {symbol} {right.within(binding + 1)}", binding
        )

    def _argument(self, argument: object) -> _Expression:
        match argument:
            case {"value": str(name)}:
                return self._pending.get(name) or _Expression(f"<{name}>")
            case {"own": name}:
                return _Expression(f"self.{name}")
            case {"dtype": name}:
                return _Expression(f"torch.{name}")
            case {"float": str(name)}:
                return _Expression(name.replace("inf", "torch.inf").replace("nan", "torch.nan"), _UNARY)
            case {"slice": list(bounds)}:
                texts = ["" if bound is None else self._argument(bound).text for bound in bounds]
                return _Expression(":".join(texts).removesuffix(":"))
            case list():
                return _Expression(f"({', '.join(self.listed(argument, {}))}{',' * (len(argument) == 1)})")
            case str():
                return _Expression(f'"{argument}"')
        return _Expression(repr(argument), _UNARY if isinstance(argument, int | float) else _ATOM)


def wrapped(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """On one line if they fit, and otherwise on as many as they need."""
    line = opening + ", ".join(items) + closing
    if len(line) <= _LINE:
        return [line]
    lines = [opening.rstrip(), "   "]
    for item in items:
        if len(lines[-1]) + len(item) + 2 > _LINE and lines[-1].strip():
            lines.append("   ")
        lines[-1] += f" {item},"
    return [*lines, closing.removeprefix(",")]


def _broken(statement: str) -> list[str]:
    """A long call is continued after commas, all of which are inside its brackets."""
    call = re.fullmatch(r"(\w+ = [\w.]+\()(.*)\)", statement)
    if call is None or not _is_balanced(call[2]):
        return [statement]
    return wrapped(call[1], call[2].split(", "), ")")


def _is_balanced(text: str) -> bool:
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if depth < 0:
            return False
    return True
