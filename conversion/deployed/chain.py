"""Find the single path from an old classifier's input to its scores, and the constants along it.

The constants come from TensorFlow running the graph, so weights, shapes and dropout masks may be computed in any way.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed.endpoints import Endpoints, carrying_values, random_nodes
from conversion.deployed.old_graph import OldGraph, operands
from conversion.errors import Unsupported
from tf_runtime.child import TensorFlow
from tf_runtime.contract import TensorSpec, node_name, tensor_name


@dataclass
class Link:
    node: Any
    operands: list[np.ndarray | None]  # None where the image passes
    shape: tuple[int, ...]  # of its result, for one batch
    drops: bool = False  # it is where dropout acts in training
    problem: str | None = None


class _Step(NamedTuple):
    result: str
    node: Any
    inputs: list[str]


class Chain:
    def __init__(self, ends: Endpoints, image: TensorSpec, switches: list[TensorSpec], tensorflow: TensorFlow) -> None:
        self.whole, self.image, self.tensorflow = ends.graph, image, tensorflow
        self.batch = (image.shape or [None])[0] or 3
        [self.scores] = ends.scores()
        tensorflow.open(self.whole.frozen(ends.outputs, tensorflow).SerializeToString())
        # A float switch is a keep-probability, which is off at 1, or a rate, which is off at 0.
        choices = [[False] if spec.dtype == "bool" else [1, 0] for spec in switches]
        for values in itertools.islice(itertools.product(*choices), 64):
            pairs = zip(switches, values, strict=True)
            self.switches = {spec.name: np.full([1] * len(spec.shape or ()), v, spec.dtype) for spec, v in pairs}
            self.graph = self._without_dead_branches()
            self.carrying = carrying_values(self.graph, [image.name])
            self.random = random_nodes(self.graph, self.carrying)
            self.links = self._links()
            if not any(link.drops and link.problem for link in self.links):
                break

    def noise(self, seed: int = 0) -> np.ndarray:
        shape = [self.batch, *(size or 1 for size in (self.image.shape or [])[1:])]
        if np.prod(shape, dtype=float) > 2**28:
            raise Unsupported(f"one batch for {self.image} is past the limit of {2**28:,} values")
        random, is_float = np.random.default_rng(seed), self.image.dtype.startswith("float")
        return (random.normal(size=shape) if is_float else random.integers(256, size=shape)).astype(self.image.dtype)

    def run(self, images: np.ndarray, fetches: list[str]) -> list[np.ndarray]:
        return self.tensorflow.run({self.image.name: images, **self.switches}, fetches)

    def _without_dead_branches(self) -> OldGraph:
        """What the scores depend on, with each Merge left only the input that reaches it when it is not training."""
        live: dict[str, NodeDef] = {}
        pending = [self.scores]
        while pending:
            node = self.whole.node(pending.pop())
            if node.name not in live:
                inputs = operands(node)
                if node.op == "Merge":
                    inputs = [inputs[int(self.run(self.noise(), [f"{node.name}:1"])[0])]]
                live[node.name] = NodeDef(
                    name=node.name, op=node.op, input=inputs, attr={} if node.op == "Const" else node.attr
                )
                pending += inputs
        return OldGraph(self.whole.path, self.whole.kind, GraphDef(node=live.values()))

    def _carries(self, tensor: str) -> bool:
        return node_name(tensor) in self.carrying

    def _links(self) -> list[Link]:
        steps: list[_Step] = []
        tensor = self.scores
        while node_name(tensor) != node_name(self.image.name):
            step = self._step(tensor)
            earlier = next(filter(self._carries, step.inputs), None)
            if earlier is None or len(steps) > len(self.graph.nodes) or step.node.op == "Exit":
                raise Unsupported(f"{step.node.name} ({step.node.op}) is on no plain path from {self.image.name}")
            steps.insert(0, step)
            tensor = earlier
        sides = [name for step in steps for name in step.inputs if not self._carries(name)]
        fetches = list(dict.fromkeys([*sides, *(step.result for step in steps)]))
        values = dict(zip(fetches, self.run(self.noise(), fetches), strict=True))
        return [self._link(step, values) for step in steps]

    def _step(self, tensor: str) -> _Step:
        node = self.graph.node(tensor)
        inputs = list(map(tensor_name, operands(node)))
        # maximum(alpha * x, x) is a leaky ReLU, from before that had an operator.
        for scaled, x in itertools.permutations(inputs) if node.op == "Maximum" else ():
            factors = list(map(tensor_name, operands(self.graph.node(scaled))))
            slopes = [name for name in factors if not self._carries(name)]
            if self.graph.node(scaled).op == "Mul" and x in factors and slopes:
                return _Step(tensor, NodeDef(name=node.name, op="LeakyRelu"), [x, *slopes])
        return _Step(tensor, node, inputs)

    def _link(self, step: _Step, values: dict[str, np.ndarray]) -> Link:
        constants = [None if self._carries(name) else values[name] for name in step.inputs]
        link = Link(step.node, constants, values[step.result].shape)
        masks = [values[name] for name in step.inputs if node_name(name) in self.random]
        if sum(map(self._carries, step.inputs)) > 1:
            link.problem = "it joins two branches, so the network is not sequential"
        elif step.node.op == "Merge":
            live, both = (self.whole.ancestors(names) for names in (step.inputs, [step.result]))
            link.drops = sum("Random" in node.op for node in both) > sum("Random" in node.op for node in live)
        elif masks:
            link.drops = True
            link.problem = None if (masks[0] == 1).all() else "it is random, and no input turns that off"
        return link
