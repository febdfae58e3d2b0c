"""Find the inputs that turn training on, such as an is-training flag or a keep-probability, and turn it off."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import COMPUTABLE, Constants
from conversion.deployed.graph import (
    Graph,
    constant_node,
    control_inputs,
    flag_in,
    output_index,
    rewire,
    type_code_in,
    typed_node,
)
from conversion.deployed.inference.declared import declared_type
from conversion.deployed.inference.dropout import Dropout, SpeltDropout, is_dropout_in_name_only, spelt_dropouts
from tf_runtime.contract import NUMERIC_DTYPES, node_name, tensor_name

_MEANS_TRAINING = re.compile("train|phase|learning", re.IGNORECASE)


@dataclass(frozen=True)
class WithoutTraining:
    graph: Graph
    switches: dict[str, np.ndarray]  # by tensor name, the value that means inference
    dropouts: dict[str, Dropout]  # by node name


def without_training(graph: Graph, named: Collection[str]) -> WithoutTraining:
    """Each Switch, Merge and dropout that is settled becomes an Identity, and the branches not taken are removed.

    So is all that only they needed, except the nodes `named`.
    """
    graph = _with_flag_variables_cleared(graph)
    spelt = spelt_dropouts(graph)
    switches = _find_switches(graph, spelt)
    branches = _Branches(graph, switches)
    dropouts = _dropouts_turned_off(graph, spelt, switches, branches)

    copied = dict(branches.chosen)
    for dropout in spelt:
        if dropout.rate(branches.constants) == 0:
            copied[dropout.result.name] = dropout.operand(graph, branches.constants)
    nodes = [node for node in graph if node.name not in branches.dead]
    for merge in (node for node in nodes if node.op in kinds.MERGES and node.name not in copied):
        merge.input[:] = [name for name in merge.input if not branches.is_dead(tensor_name(name))]
        merge.attr["N"].i = len(merge.input) - len(control_inputs(merge))
    nodes = [_copy_of(copied[node.name], node) if node.name in copied else node for node in nodes]
    rewire(nodes, {f"{node.name}:1": f"{node.name}:0" for node in nodes if _was_switch(graph, node)})
    rewire(nodes, {name: f"{node_name(name)}/inference:0" for name in switches})
    nodes += [constant_node(f"{node_name(name)}/inference", value) for name, value in switches.items()]
    settled = graph.with_nodes(nodes)
    passed_over = {node_name(name) for node in copied for name in graph.operands(graph.nodes[node])}
    passed_over |= {name for name in copied if graph.nodes[name].op in kinds.SWITCHES}
    return WithoutTraining(_without_leftovers(settled, passed_over, named), switches, dropouts)


def _without_leftovers(graph: Graph, suspects: set[str], named: Collection[str]) -> Graph:
    """Drops those `suspects` that nothing needs now, and then their inputs likewise. They would pass for outputs."""
    needed = {*named, *(node.name for node in graph if node.op in kinds.PLACEHOLDERS or "NextIteration" in node.op)}
    kept = set()
    for node in reversed(graph.in_order):
        if node.name in needed or node.name not in suspects:
            kept.add(node.name)
            needed.update(map(node_name, node.input))
        else:
            suspects.update(map(node_name, node.input))
    return graph.only(kept)


class _Branches:
    """TensorFlow's own rule: what a Switch does not choose is dead, and so is all that reads it, up to a Merge."""

    def __init__(self, graph: Graph, switches: Mapping[str, np.ndarray]) -> None:
        self._graph = graph
        self.constants = Constants(graph, switches)
        self.dead: set[str] = set()  # nodes, and the results that a Switch does not choose
        self.chosen: dict[str, str] = {}  # for each node that is settled, the operand that it passes on
        for node in graph.in_order:
            if node.op in kinds.MERGES:
                self._settle_merge(node)
            elif any(map(self.is_dead, [*graph.operands(node), *control_inputs(node)])):
                self.dead.add(node.name)
            elif node.op in kinds.SWITCHES:
                self._settle_switch(node)
            elif node.op in ("Select", "SelectV2"):
                self._settle_select(node)

    def is_dead(self, tensor: str) -> bool:
        return tensor in self.dead or node_name(tensor) in self.dead

    def _settle_switch(self, node: NodeDef) -> None:
        data, predicate = self._graph.operands(node)
        taken = self.constants.number(predicate)
        if taken is not None:
            self.dead.add(f"{node.name}:{0 if taken else 1}")
            self.chosen[node.name] = data

    def _settle_merge(self, node: NodeDef) -> None:
        operands = self._graph.operands(node)
        live = [name for name in operands if not self.is_dead(name)]
        if all(self._graph.node(name).op.endswith("NextIteration") for name in live):
            self.dead.add(node.name)
        elif len(live) == 1:
            self.chosen[node.name] = live[0]
            self.constants.known[f"{node.name}:0"] = self.constants.value(live[0])

    def _settle_select(self, node: NodeDef) -> None:
        """Only Select has operands of one shape. SelectV2 broadcasts them, so neither need equal its result."""
        condition, if_true, if_false = self._graph.operands(node)
        taken = self.constants.number(condition)
        if taken is not None and node.op == "Select":
            self.chosen[node.name] = if_true if taken else if_false


def _with_flag_variables_cleared(graph: Graph) -> Graph:
    """A boolean variable is an is-training flag, such as tflearn's, and may have been saved while it was set."""
    flags = [node.name for node in graph if node.op in kinds.VARIABLES and declared_type(node).dtype == "bool"]
    if not flags:
        return graph
    reads = [node for name in flags for node in graph.consumers(name) if node.op == "ReadVariableOp"]
    cleared = [constant_node(name, np.array(False)) for name in [*flags, *(node.name for node in reads)]]
    return graph.with_nodes([*graph, *cleared])


def _find_switches(graph: Graph, dropouts: Sequence[SpeltDropout]) -> dict[str, np.ndarray]:
    """A switch is a scalar input that leaves fewer signs of training at one of 0 and 1 than at the other."""
    deciding = {node_name(dropout.threshold) for dropout in dropouts}
    deciding |= {node_name(graph.operands(node)[1]) for node in graph if node.op in kinds.SWITCHES}
    deciding |= {node_name(graph.operands(node)[0]) for node in graph if node.op == "Select"}
    switches = {}
    for node in graph:
        if node.op not in kinds.PLACEHOLDERS:
            continue
        declared, name = declared_type(node), f"{node.name}:0"
        if declared.dtype not in NUMERIC_DTYPES or any(size != 1 for size in declared.shape or ()):
            continue
        off, on = (np.full([1] * (declared.rank or 0), number, declared.dtype) for number in (0, 1))
        signs = [0, 0]
        if deciding & graph.descendants([name], lambda user: user.op in COMPUTABLE):
            signs = [_signs_of_training(graph, dropouts, {name: value}) for value in (off, on)]
        if signs[0] != signs[1]:
            switches[name] = off if signs[0] < signs[1] else on
        elif declared.dtype == "bool" and _MEANS_TRAINING.search(node.name):
            switches[name] = off
    return switches


def _signs_of_training(graph: Graph, dropouts: Sequence[SpeltDropout], switches: Mapping[str, np.ndarray]) -> int:
    branches = _Branches(graph, switches)
    live = [dropout for dropout in dropouts if dropout.result.name not in branches.dead]
    count = sum(dropout.rate(branches.constants) != 0 for dropout in live)
    for name in _needed_by_choices(graph, branches):
        node = graph.nodes[name]
        is_noise = "Random" in node.op
        uses_batch_statistics = node.op.startswith("FusedBatchNorm") and flag_in(node, "is_training", True)
        is_variance = node.op == "SquaredDifference"
        count += is_noise or uses_batch_statistics or is_variance or bool(kinds.WRITES_VARIABLE.fullmatch(node.op))
    return count


def _needed_by_choices(graph: Graph, branches: _Branches) -> set[str]:
    """The nodes that the chosen operands come from. A batch's statistics may be computed before their branch."""
    choices = [name for name in branches.chosen if graph.nodes[name].op not in kinds.SWITCHES]
    passed_over = {
        operand for name in choices for operand in graph.operands(graph.nodes[name]) if operand != branches.chosen[name]
    }
    passed_over -= set(branches.chosen.values())
    return graph.ancestors(choices, fed=passed_over) - branches.dead


def _dropouts_turned_off(
    graph: Graph, spelt: Sequence[SpeltDropout], switches: Mapping[str, np.ndarray], branches: _Branches
) -> dict[str, Dropout]:
    flags_set = {name: ~value for name, value in switches.items() if value.dtype == bool}
    in_training = _Branches(graph, flags_set).constants if spelt else branches.constants
    dropouts = {}
    for dropout in spelt:
        name = dropout.result.name
        if name in branches.dead:
            copies = graph.descendants([name], lambda node: node.op in {*kinds.COPIES, "IdentityN"})
            places = [node.name for copy in copies for node in graph.consumers(copy) if node.name in branches.chosen]
        else:
            places = [name] if dropout.rate(branches.constants) == 0 else []
        dropouts.update(dict.fromkeys(places, dropout.in_training(in_training)))
    for node in graph:
        is_in_a_branch = any(each.name in dropouts for each in graph.consumers(node.name))
        if is_dropout_in_name_only(node) and not is_in_a_branch:
            dropouts.setdefault(node.name, Dropout(None))
    return dropouts


def _copy_of(operand: str, node: NodeDef) -> NodeDef:
    """An Identity in the place of `node`. A Merge does not wait for its control inputs to be live, so it loses them."""
    controls = [] if node.op in kinds.MERGES else control_inputs(node)
    spelling = operand if output_index(operand) else node_name(operand)
    return typed_node(node.name, "Identity", [spelling, *controls], T=type_code_in(node, "T"))


def _was_switch(graph: Graph, node: NodeDef) -> bool:
    return node.op == "Identity" and graph.nodes[node.name].op in kinds.SWITCHES
