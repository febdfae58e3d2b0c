"""A new network inside an old graph's shell: as one graph, and as the reference for that graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.deployed.files.saved import SAVED_MODEL
from conversion.deployed.graph import Types
from conversion.deployed.model import Deployed
from conversion.deployed.splicing.feeds import Arrays, Feeds
from conversion.deployed.splicing.shell import Shell
from conversion.fitting.network import Network
from conversion.fitting.ports import Fitting
from conversion.sources.source import Reference, Rounding
from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.preprocessing import Preprocessing


class SplicedReference:
    """The old front, then the model in its own framework, then the old back."""

    def __init__(self, old: Deployed, shell: Shell, fitting: Fitting, model: Reference) -> None:
        self.shell, self.session = shell, old.session.for_graph(shell.graph)
        self._fitting, self._model, self._fetched = fitting, model, old.contract.output_names

    def answers(self, feeds: Mapping[str, np.ndarray], rounding: Rounding | None = None) -> Arrays:
        return self.through_back(feeds, self._model.run(self._through_front(feeds), rounding))

    def tried(self, feeds: Arrays, is_private: bool) -> Feeds:
        arguments = self._through_front(feeds)
        return Feeds(feeds, is_private, arguments, self._model.run(arguments))

    def _through_front(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        entering = zip(self._fitting.inputs, self.session.run(feeds, self.shell.entries), strict=True)
        return [port.for_model(array) for port, array in entering]

    def through_back(self, feeds: Mapping[str, np.ndarray], results: Sequence[np.ndarray]) -> Arrays:
        """What clients get, where the model gives `results`."""
        leaving = [port.for_client(results) for port in self._fitting.outputs]
        slots = dict(zip(self.shell.slots, leaving, strict=True))
        return dict(zip(self._fetched, self.session.run({**feeds, **slots}, self._fetched), strict=True))


@dataclass(frozen=True)
class Splice:
    old: Deployed
    network: Network
    reference: SplicedReference
    roles: Mapping[str, str | None]  # of the outputs
    feeds: Sequence[Feeds]
    preprocessing: Preprocessing | None
    labels: Sequence[str] | None
    has_free_batch: bool
    # The network, where it has been lowered already, by target. Each is used up by being spliced.
    lowered_alone: dict[str, tuple[GraphDef, Contract]] = field(default_factory=dict)

    @property
    def onnx(self) -> ir.Model:
        return self.network.onnx

    @property
    def conditions(self) -> list[str]:
        return self.network.conditions

    @property
    def old_saved_model(self) -> Path | None:
        return self.old.file.parent if self.old.kind == SAVED_MODEL else None

    def lowered(self, target: str) -> tuple[GraphDef, Contract]:
        is_lowered = target in self.lowered_alone
        network, inner = self.lowered_alone.pop(target) if is_lowered else self.network.lowered(target)
        types, old = self.reference.session.types(), self.old.contract
        inputs = [_typed(spec, types) for spec in old.inputs]
        outputs = [replace(_typed(spec, types), role=self.roles.get(spec.name)) for spec in old.outputs]
        contract = replace(old, inputs=inputs, outputs=outputs)
        return self.reference.shell.around(network, inner, contract, types, self.old.switches), contract


def _typed(spec: TensorSpec, types: Types) -> TensorSpec:
    shape = types[spec.name].shape
    return replace(spec, shape=None if shape is None else list(shape))
