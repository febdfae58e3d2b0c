"""From a cell that is applied at each step to the layer that takes the whole sequence."""

from __future__ import annotations

from dataclasses import dataclass, replace

from conversion.deployed.rules.program.nodes import Layer, Node, call, item

CELLS = ("nn.LSTMCell", "nn.GRUCell", "nn.RNNCell")


@dataclass(frozen=True)
class Recurrence:
    outputs: Node  # [batch, time, features]
    last_states: list[Node]  # the output, and for an LSTM the cell state


def recurrence(cell: Node, sequence: Node, first_states: list[Node]) -> Recurrence:
    """`sequence` is [batch, time, features]. Without `first_states`, they are zeros."""
    layer = cell.target
    assert isinstance(layer, Layer)
    weights = {f"{name}_l0": array for name, array in layer.weights.items()}
    whole = replace(
        layer, kind=layer.kind.removesuffix("Cell"), options={**layer.options, "batch_first": True}, weights=weights
    )
    stacked = [call("Tensor.unsqueeze", state, 0) for state in first_states]
    results = call(whole, sequence, *([stacked] if len(stacked) > 1 else stacked))
    outputs = item(results, 0)
    results.old_name = outputs.old_name = cell.old_name
    cell_states = [item(item(item(results, 1), 1), 0)] if layer.kind == "nn.LSTMCell" else []
    return Recurrence(outputs, [item(outputs, [slice(None), -1]), *cell_states])


def states_of(cell: Node) -> list[Node]:
    """Those that a call of a cell is given."""
    return cell.inputs[1:]


def cell_behind(state: Node) -> tuple[Node, int] | None:
    """The call of a cell that gives `state`, and which of its states that is."""
    if state.kind == "operator.getitem" and state.source.kind == "nn.LSTMCell":
        return state.source, int(state.arguments[1] == 1)
    return (state, 0) if state.kind in CELLS[1:] else None
