"""Roll up a network that was unrolled in time: a cell that is called again and again becomes one layer.

h1, c1 = cell(x[:, 0])
h2, c2 = cell(x[:, 1], (h1, c1))      ->      outputs = lstm(x)[0]
y = stack([h1, h2], 1)                        y = outputs
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import replace

from conversion.deployed.rules.operators.activations import POINTWISE_FUNCTIONS
from conversion.deployed.rules.program.nodes import Layer, Node, call, in_order, item
from conversion.deployed.rules.recurrent.layers import CELLS, cell_behind, recurrence, states_of

_WHOLE = slice(None)


def roll_up(outputs: Sequence[Node]) -> None:
    """Changes the nodes in place. Each still computes what it did."""
    chains = _chains(in_order(outputs))
    for chain in chains:
        _roll(chain, in_order(outputs))
    for node in in_order(outputs) if chains else ():
        if node.kind == "torch.stack" and node.arguments[1:] in ((0,), (1,)) and (whole := _whole_of(node.inputs)):
            node.become(call("Tensor.transpose", whole, 0, 1) if node.arguments[1] == 0 else whole)


def _chains(nodes: Sequence[Node]) -> list[list[Node]]:
    chains: list[list[Node]] = []
    by_last: dict[Node, list[Node]] = {}
    for cell in (node for node in nodes if node.kind in CELLS):
        behind = [cell_behind(state) for state in states_of(cell)]
        before = behind[0][0] if behind and behind[0] else None
        continues = before in by_last and behind == [(before, place) for place in range(len(behind))]
        if before and continues and isinstance(cell.target, Layer) and cell.target.is_like(before.target):
            by_last[cell] = by_last.pop(before)
        else:
            by_last[cell] = []
            chains.append(by_last[cell])
        by_last[cell].append(cell)
    return [chain for chain in chains if len(chain) > 1]


def _roll(chain: list[Node], nodes: Sequence[Node]) -> None:
    """Unless it is fed its own outputs, as a decoder is, or something reads a cell state along the way."""
    steps = {cell: step for step, cell in enumerate(chain)}
    later, readers = set(chain), collections.defaultdict(set)
    for node in nodes:
        for source in node.inputs:
            readers[source].add(node)
            later.update([node] if source in later else [])
    states = {node: (steps[found[0]], found[1]) for node in nodes if (found := cell_behind(node)) and found[0] in steps}
    inner_cell_states = [node for node, (step, place) in states.items() if place and step < len(chain) - 1]
    if any(cell.source in later for cell in chain) or any(
        not readers[node] or readers[node] - steps.keys() for node in inner_cell_states
    ):
        return
    inputs = [cell.source for cell in chain]
    whole = recurrence(chain[0], _whole_of(inputs) or call("torch.stack", inputs, 1), states_of(chain[0]))
    whole.outputs.length = len(chain)
    for node, (step, place) in states.items():
        if step == len(chain) - 1:
            node.become(whole.last_states[place])
        elif not place:
            node.become(item(whole.outputs, [_WHOLE, step]))


def _whole_of(steps: Sequence[Node]) -> Node | None:
    """The [batch, time, ...] tensor that these are all the steps of, forwards or backwards."""
    first = steps[0]
    if all(
        step.kind == "torch.cat" and step.arguments[1] == 1 and len(step.inputs) == len(first.inputs) for step in steps
    ):
        sides = [_whole_of(side) for side in zip(*(step.inputs for step in steps), strict=True)]
        return call("torch.cat", sides, 2) if all(sides) else None
    if any(step.kind != first.kind or not step.arguments or not isinstance(step.arguments[0], Node) for step in steps):
        return None
    if first.kind in (*POINTWISE_FUNCTIONS, "nn.Dropout", "nn.Linear"):
        is_same = all(_is_same_function(step, first) for step in steps)
        whole = _whole_of([step.source for step in steps]) if is_same else None
        return whole and replace(first, arguments=(whole, *first.arguments[1:]))
    if first.kind != "operator.getitem" or any(step.source is not first.source for step in steps):
        return None
    parts, places = first.source, [_place(step.arguments[1], len(steps)) for step in steps]
    whole = _before_parting(parts) if parts.length == len(steps) else None
    if whole and places == list(range(len(steps)))[::-1]:
        return call("Tensor.flip", whole, 1)
    return whole if places == list(range(len(steps))) else None


def _is_same_function(a: Node, b: Node) -> bool:
    same_target = a.target.is_like(b.target) if isinstance(a.target, Layer) else a.target == b.target
    return same_target and (a.arguments[1:], a.options) == (b.arguments[1:], b.options)


def _place(index: object, count: int) -> int | None:
    match index:
        case int(step) | (slice(start=None, stop=None, step=None), int(step)):
            return step % count
    return None


def _before_parting(parts: Node) -> Node | None:
    if parts.kind == "operator.getitem":  # the outputs of a layer that has been rolled up
        return parts
    axis = parts.arguments[-1]
    if parts.kind == "Tensor.unbind" and axis in (0, 1, 2):
        return (
            parts.source if axis == 1 else call("Tensor.transpose", parts.source, *sorted([1, 0 if axis == 0 else 2]))
        )
    if parts.kind == "Tensor.chunk" and axis == 0:
        return call("Tensor.transpose", call("Tensor.unflatten", parts.source, 0, (parts.length, -1)), 0, 1)
    return None
