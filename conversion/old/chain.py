"""Find the single path from an old classifier's input to its scores, and the constants along it.

The constants come from TensorFlow running the graph, so weights, shapes and dropout masks may be computed in any way.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from conversion.errors import Unsupported
from conversion.old.ends import Ends, carrying_values, random_nodes
from conversion.old.reading import operands
from tf_runtime.child import TensorFlow
from tf_runtime.contract import TensorSpec, node_name, tensor_name
from tf_runtime.errors import InputError
from tf_runtime.safety import ancestors

BATCH = 3


@dataclass
class Link:
    node: Any
    operands: list[np.ndarray | None]  # None where the image passes
    shape: tuple[int, ...]  # of its result, for a batch of BATCH
    drops: bool = False  # it is where dropout acts in training
    problem: str | None = None


class Chain:
    def __init__(self, ends: Ends, image: TensorSpec, switches: list[TensorSpec], tensorflow: TensorFlow) -> None:
        self.graph, self.image, self.tensorflow = ends.graph, image, tensorflow
        self.carrying = carrying_values(self.graph, [image.name])
        self.random = random_nodes(self.graph, self.carrying)
        [self.scores] = ends.scores()
        frozen = self.graph.frozen(ends.outputs, tensorflow)
        for node in frozen.node:
            if node.name == node_name(image.name):  # the batch may have been fixed at 1
                node.attr["shape"].shape.dim[:1] and setattr(node.attr["shape"].shape.dim[0], "size", -1)
        tensorflow.open(frozen.SerializeToString())
        # A float switch is a keep-probability, off at 1, or a rate, off at 0.
        choices = [[False] if spec.dtype == "bool" else [1, 0] for spec in switches]
        for values in itertools.islice(itertools.product(*choices), 64):
            self.switches = {
                s.name: np.full([1] * len(s.shape or ()), v, s.dtype) for s, v in zip(switches, values, strict=True)
            }
            self.links = self._links()
            if not any(link.drops and link.problem for link in self.links):
                break

    def noise(self, batch: int, seed: int = 0) -> np.ndarray:
        shape = [batch, *(size or 1 for size in (self.image.shape or [])[1:])]
        random = np.random.default_rng(seed)
        return (random.normal(size=shape) if self.image.dtype[0] == "f" else random.integers(256, size=shape)).astype(
            self.image.dtype
        )

    def run(self, images: np.ndarray, fetches: list[str]) -> list[np.ndarray]:
        return self.tensorflow.run({self.image.name: images, **self.switches}, fetches)

    def _links(self) -> list[Link]:
        path, tensor = [], self.scores
        while node_name(tensor) != node_name(self.image.name):
            node = self.graph.node(tensor)
            inputs = operands(node)
            if node.op == "Merge":  # follow the branch that runs
                inputs = [inputs[int(self._run_one(f"{node.name}:1"))]]
            carried = [name for name in inputs if node_name(name) in self.carrying]
            if not carried or len(path) > len(self.graph.nodes) or node.op in ("Enter", "Exit", "NextIteration"):
                raise Unsupported(
                    f"{node.name} ({node.op}) is not on a plain path from {self.image.name} to {self.scores}"
                )
            path.append((tensor_name(tensor), node, inputs, carried))
            tensor = carried[-1] if node.op == "Maximum" and self._leak(node) is not None else carried[0]
            tensor = self._leak(node)[0] if self._leak(node) else tensor  # type: ignore[index]
        sides = [tensor_name(name) for _, node, inputs, carried in path for name in inputs if name not in carried]
        sides += [leak[1] for _, node, _, _ in path if (leak := self._leak(node))]
        fetches = list(dict.fromkeys([*sides, *(tensor for tensor, *_ in path)]))
        values = dict(zip(fetches, self._run_batch(fetches), strict=True))
        return [self._link(*step, values) for step in reversed(path)]

    def _run_batch(self, fetches: list[str]) -> list[np.ndarray]:
        try:
            return self.run(self.noise(self.batch), fetches)
        except InputError:
            if self.batch == (self.image.shape or [None])[0] or not (self.image.shape or [None])[0]:
                raise
            self.batch = (self.image.shape or [])[0] or BATCH  # its reshapes are written for that one size
            return self._run_batch(fetches)

    batch = BATCH

    def _run_one(self, tensor: str) -> np.ndarray:
        return self._run_batch([tensor])[0]

    def _leak(self, node: Any) -> tuple[str, str] | None:
        """x and alpha, if `node` is maximum(alpha * x, x): a leaky ReLU, before it had an operator."""
        for scaled, x in itertools.permutations(operands(node), 2) if node.op == "Maximum" else ():
            factors = operands(self.graph.node(scaled))
            alphas = [name for name in factors if node_name(name) not in self.carrying]
            if self.graph.node(scaled).op == "Mul" and x in factors and alphas:
                return x, tensor_name(alphas[0])
        return None

    def _link(
        self, tensor: str, node: Any, inputs: list[str], carried: list[str], values: dict[str, np.ndarray]
    ) -> Link:
        link = Link(
            node, [None if name in carried else values[tensor_name(name)] for name in inputs], values[tensor].shape
        )
        masks = [values[tensor_name(name)] for name in inputs if node_name(name) in self.random]
        if leak := self._leak(node):
            link.operands = [None, values[leak[1]]]
            link.node = type(node)(
                name=node.name, op="LeakyRelu", attr={"alpha": {"f": float(values[leak[1]].flat[0])}}
            )
        elif len(carried) > 1:
            link.problem = "it joins two branches, so the network is not sequential"
        elif node.op == "Merge":
            unused = [name for name in operands(node) if name not in inputs]
            before = {each.name for each in ancestors(self.graph.graph_def, inputs)}
            link.drops = any(
                "Random" in each.op and each.name not in before for each in ancestors(self.graph.graph_def, unused)
            )
        elif masks:
            link.drops = True
            link.problem = (
                None if all((mask == 1).all() for mask in masks) else "it is random, and no input turns that off"
            )
        return link
