"""An ONNX If whose branches differ in rank, as PyTorch once exported `squeeze(axis)` of a free axis.

A TensorFlow graph of ours knows each rank. So the If keeps the branch that works, and the graph stops for the other.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from conversion.errors import Unsupported
from conversion.lowering.names import module_path
from conversion.lowering.refusals import Refused
from conversion.lowering.walk import apply_rules
from conversion.sources.own_operators import define_own_operators
from conversion.sources.size_nodes import SizeNodes
from tf_runtime.errors import InputError, abridged

MAX_SETTLED = 64  # each takes a walk of the whole graph


def settle_ranks(model: ir.Model, run: Callable[[], object]) -> list[str]:
    """`run` tries the model, as it then is, on its example, and may raise InputError. Gives notes for the user."""
    settled: list[ir.Node] = []
    undecided = _undecided(model)
    while undecided:
        if len(settled) == MAX_SETTLED:
            raise Unsupported(f"more than {MAX_SETTLED} Ifs have branches of different rank. Give --fixed-shape.")
        settled.append(undecided[0])
        undecided = _settle(model, undecided[0], f"rank_{len(settled)}", run)
    places = abridged(map(module_path, settled), most=2)
    return [f"it stops with an error for inputs that would give another rank in {places}"] if settled else []


def _undecided(model: ir.Model) -> list[ir.Node]:
    """Raises InputError if the graph is invalid, as when a branch gives a rank that no later operator takes."""
    try:
        apply_rules(model)
    except Refused as refusal:
        return [node for node in refusal.undecided if node.op_type == "If"]
    return []


def _settle(model: ir.Model, choice: ir.Node, scope: str, run: Callable[[], object]) -> list[ir.Node]:
    """Gives the Ifs that are still undecided."""
    graph, [condition] = choice.graph, choice.inputs
    assert graph is not None and condition is not None
    nodes = SizeNodes(graph, [], scope)
    taken = nodes.constant(True, bool)
    switch = graph[-1]
    holds = nodes.add("Equal", condition, taken)
    choice.replace_input_with(0, taken)
    for index, output in enumerate(graph.outputs):
        checked = nodes.add("Require", output, holds, message="requires_the_usual_rank")
        checked.type, checked.shape = output.type, output.shape
        if output.producer():
            output.name, checked.name = checked.name, output.name
        graph.outputs[index] = checked
    model.graph.sort()
    define_own_operators(model)
    for side in (True, False):
        switch.attributes["value"] = ir.AttrTensor("value", ir.tensor(np.array(side)))
        with contextlib.suppress(InputError):
            run()
            return _undecided(model)
    raise Unsupported(f"the branches of the If in {module_path(choice)} differ in rank, and neither works alone")
