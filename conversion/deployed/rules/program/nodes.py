"""Calls in PyTorch. They are lazy: only those that an output depends on become part of the network."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np


@dataclass(eq=False, frozen=True)
class Layer:
    kind: str  # such as "nn.Conv2d"
    arguments: tuple[object, ...] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)  # by PyTorch's names, in its layout
    sources: frozenset[str] = frozenset()  # the old constants behind its main weights; they tell which are shared
    vacant: tuple[str, ...] = ()  # the weights that later nodes may still supply, in the order that it applies them

    def is_like(self, other: object) -> bool:
        """Whether the two are one layer, called twice."""
        if not isinstance(other, Layer) or self.weights.keys() != other.weights.keys():
            return False
        settings = [(each.kind, each.arguments, each.options, each.sources) for each in (self, other)]
        return settings[0] == settings[1] and all(np.array_equal(w, other.weights[k]) for k, w in self.weights.items())


@dataclass(eq=False, frozen=True)
class Stored:
    """A tensor that the module holds outside any layer."""

    array: np.ndarray
    learnt: bool
    sources: frozenset[str]


@dataclass(eq=False, frozen=True)
class Input:
    name: str


@dataclass(eq=False, frozen=True)
class Cell:
    """One step of a loop, as a module of its own."""

    inputs: Sequence[Node]
    outputs: Sequence[Node]


@dataclass(eq=False)
class Node:
    """Its arguments are nodes, sizes, plain values, NumPy types, and tuples and slices of those."""

    target: str | Layer | Stored | Input | Cell
    arguments: tuple[object, ...] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    old_name: str = ""  # of the node that it was made for
    length: int = 0  # how many parts or steps it gives, if it splits a tensor or is a sequence

    def become(self, other: Node) -> None:
        """From now on it is computed as `other` is, which gives the same values."""
        self.target, self.arguments, self.options = other.target, other.arguments, other.options

    def __repr__(self) -> str:
        return f"Node({self.target if isinstance(self.target, str) else type(self.target).__name__}, {self.old_name})"

    @property
    def kind(self) -> str:
        """The name of its function, or of its layer's class."""
        return self.target if isinstance(self.target, str) else getattr(self.target, "kind", "")

    @property
    def source(self) -> Node:
        """Its first argument, for the calls that take a tensor there."""
        assert isinstance(self.arguments[0], Node)
        return self.arguments[0]

    @property
    def inputs(self) -> list[Node]:
        return list(_nodes_in((*self.arguments, *self.options.values())))


@runtime_checkable
class Computed(Protocol):
    """An argument that is worked out as the network runs, as a free size is."""

    @property
    def node(self) -> Node: ...


def call(target: str | Layer, /, *arguments: object, **options: object) -> Node:
    return Node(target, tuple(map(_plain, arguments)), {key: _plain(value) for key, value in options.items()})


def item(node: Node, index: object) -> Node:
    return call("operator.getitem", node, index)


def in_order(outputs: Sequence[Node], given: Collection[Node] = ()) -> list[Node]:
    """All that `outputs` need beyond what is `given`, each after its inputs. A chain of calls stays together."""
    ordered, seen = [], set(given)
    pending = [(node, False) for node in reversed(outputs)]
    while pending:
        node, has_inputs = pending.pop()
        if has_inputs:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((each, False) for each in reversed(node.inputs))]
    return ordered


def _plain(argument: object) -> object:
    if isinstance(argument, Node | int | float | str | None) and not isinstance(argument, np.generic):
        return argument
    if isinstance(argument, list | tuple):
        return tuple(map(_plain, argument))
    if isinstance(argument, slice):
        return slice(_plain(argument.start), _plain(argument.stop), _plain(argument.step))
    if isinstance(argument, np.generic):
        return number(argument)
    return argument.node if isinstance(argument, Computed) else argument


def number(value: np.generic) -> bool | int | float:
    """With no more digits than its type needs: 0.2, not 0.20000000298."""
    return float(str(value)) if value.dtype.kind == "f" else value.item()


def _nodes_in(argument: object) -> Iterator[Node]:
    if isinstance(argument, Node):
        yield argument
    elif isinstance(argument, tuple):
        for each in argument:
            yield from _nodes_in(each)
    elif isinstance(argument, slice):
        yield from _nodes_in((argument.start, argument.stop, argument.step))
