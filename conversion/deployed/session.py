"""An inference graph, loaded in the TensorFlow child."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from conversion.deployed.graph import Graph, TensorType
from conversion.deployed.inference.preparing import Inference
from tf_runtime.child import Handle, TensorFlow


class Session:
    def __init__(self, inference: Inference, tensorflow: TensorFlow) -> None:
        self._inference, self._tensorflow = inference, tensorflow
        # In 8 bits, a last digit can flip a rounding. Such a graph must be run just as its clients run it.
        is_quantised = any(node.op.startswith(("Quantize", "FakeQuant")) for node in inference.graph)
        self._handle = self._as_served if is_quantised else self._load(optimised=False)

    @functools.cached_property
    def _as_served(self) -> Handle:
        return self._load(optimised=True)

    def _load(self, optimised: bool) -> Handle:
        inference = self._inference
        return self._tensorflow.load(
            inference.graph.serialised(), (), inference.initialiser, inference.assets, optimised
        )

    def for_graph(self, graph: Graph) -> Session:
        """Another graph, which has this one's tables and assets."""
        return Session(replace(self._inference, graph=graph), self._tensorflow)

    def types(self) -> dict[str, TensorType]:
        """As TensorFlow infers them, without running anything."""
        described, _ = self._tensorflow.call("describe", graph=self._handle)
        return {name: TensorType.of(dtype, shape) for name, (dtype, shape) in described.items()}

    def run(self, feeds: Mapping[str, np.ndarray], fetches: Sequence[str]) -> list[np.ndarray]:
        return self._tensorflow.run(feeds, fetches, self._handle)

    def milliseconds(self, feeds: Mapping[str, np.ndarray], fetches: Sequence[str]) -> float:
        return self._tensorflow.milliseconds(feeds, fetches, self._as_served)

    def shapes(self, feeds: Mapping[str, np.ndarray], tensors: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """The shapes that `tensors` have on these feeds."""
        values, names = list(feeds.values()), list(feeds)
        shapes, _ = self._tensorflow.call("measure", values, self._handle, feeds=names, tensors=list(tensors))
        return dict(zip(tensors, map(tuple, shapes), strict=True))
