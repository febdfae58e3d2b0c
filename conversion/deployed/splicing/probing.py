"""Find what an old graph's back does, by running it with noise in place of what the last layers give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.graph import reachable
from conversion.deployed.model import Deployed
from conversion.deployed.splicing.domains import EXTREME, LOG_PROBABILITIES, PROBES, Domain, domain_of
from tf_runtime.comparison import compare
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError

MOVES = {*kinds.REARRANGES, *kinds.CONCATENATIONS, *kinds.RESIZES, "Slice", "StridedSlice", "DepthToSpace"}
_AFTER_LAYERS = {*MOVES, *kinds.ELEMENTWISE, *kinds.POOLS, *kinds.REDUCTIONS, "Softmax", "LogSoftmax"} - {"Dequantize"}


class Probe:
    def __init__(self, old: Deployed, feeds: Mapping[str, np.ndarray]) -> None:
        self._old, self._feeds = old, dict(feeds)
        self._shapes = old.session.shapes(feeds, self._results_of_last_layers())

    def domains(self, tensors: Sequence[str]) -> dict[str, Domain]:
        usual = self.values(tensors, scale=1)
        try:
            probes = [self.values(tensors, EXTREME, seed) for seed in range(PROBES)]
        except InputError:  # the back checks its values, or takes sizes from them
            probes = []
        return {name: domain_of(usual[name], [probe[name] for probe in probes]) for name in tensors}

    def distinct(self, tensors: Sequence[str]) -> list[str]:
        """Of tensors that hold the same values in another arrangement, only the first."""
        found: dict[str, np.ndarray] = {}
        for name, values in self.values(tensors, scale=1).items():
            ordered = np.sort(values, None)
            if all(compare(ordered, other).problem for other in found.values()):
                found[name] = ordered
        return list(found)

    def takes_for_logits(self, tensor: str, values: np.ndarray, domain: Domain) -> bool:
        """Whether clients get the same from probabilities like `values`, or their logarithms, as from the logits."""
        are_logarithms = domain == LOG_PROBABILITIES
        probabilities = np.exp(values) if are_logarithms else values
        axis = min(range(values.ndim), key=lambda axis: np.abs(probabilities.sum(axis) - 1).max())
        logits = np.random.default_rng(0).normal(size=values.shape).astype(values.dtype)
        logarithms = logits - np.logaddexp.reduce(logits, axis, keepdims=True)
        fetched = self._old.contract.output_names
        expected = self._old.run(self._feeds | {tensor: logits}, fetched)
        actual = self._old.run(self._feeds | {tensor: logarithms if are_logarithms else np.exp(logarithms)}, fetched)
        return not any(compare(*pair).problem for pair in zip(actual, expected, strict=True))

    def values(self, tensors: Sequence[str], scale: float, seed: int = 0) -> dict[str, np.ndarray]:
        random, feeds = np.random.default_rng(seed), dict(self._feeds)
        for name, shape in self._shapes.items():
            with np.errstate(over="ignore"):
                feeds[name] = random.normal(0, scale, shape).astype(self._old.types[name].dtype)
        return dict(zip(tensors, self._old.run(feeds, tensors), strict=True))

    def _results_of_last_layers(self) -> list[str]:
        graph, types, learnt = self._old.graph, self._old.types, self._old.parts.learnt
        after_layers = graph.descendants(learnt)

        def computed_from(tensor: str) -> list[str]:
            node = graph.node(tensor)
            if node.name in learnt or node.op not in _AFTER_LAYERS:
                return []
            return [name for name in graph.operands(node) if node_name(name) in after_layers and types[name].is_float]

        outputs = [cut.name for cut in self._old.parts.outputs if types[cut.name].is_float]
        return sorted(name for name in reachable(outputs, computed_from) if not computed_from(name))
