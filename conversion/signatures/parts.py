"""Convert and prove one signature alone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.fitting.by_options import fit_by_options
from conversion.fitting.network import Network
from conversion.request import Client, Outputs, Request
from conversion.sources.noise import noise_notes
from conversion.sources.opening import built, open_source
from conversion.sources.signatures import Signature
from conversion.sources.source import Source
from conversion.verification.proof import prove_network
from conversion.writers.bundle import Bundle, Proof
from tf_runtime import Torch2pbError
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract


class _LoweredOnce(Network):
    """Keeps what was written last, and so proved. Verification goes on to change the ONNX model."""

    latest: tuple[GraphDef, Contract, ir.Model]

    def lowered(self, target: str) -> tuple[GraphDef, Contract]:
        graph_def, contract = super().lowered(target)
        self.latest = graph_def, contract, self.onnx.clone()
        return graph_def, contract


@dataclass(frozen=True)
class Part:
    """Its tensors have their own names, which other parts may have too."""

    graph_def: GraphDef
    contract: Contract
    onnx: ir.Model
    conditions: Sequence[str]
    proof: Proof  # with the cases that hold the user's data too
    source: Source

    @property
    def notes(self) -> list[str]:
        return self.source.notes + noise_notes(self.source.model)


@contextlib.contextmanager
def proved_part(
    signature: Signature, request: Request, bundle: Bundle, runtimes: Sequence[TensorFlow]
) -> Iterator[Part]:
    """The ONNX model shares its weights with the module, which has them only inside the block."""
    model = replace(request.model, what=signature.module, example=signature.args, free_axes=signature.dynamic_axes)
    client = Client(channels_last=signature.channels_last)
    outputs = Outputs(target=request.outputs.target, backend=request.outputs.backend)
    with built(model) as model, open_source(model, client) as source:
        network = _LoweredOnce(source, fit_by_options(source, model, client), outputs)
        with bundle.scratch(outputs) as scratch:
            scratch.write(network)
            proof = prove_network(network, scratch, replace(request.evidence, keep_data=True), runtimes)
        yield Part(*network.latest, network.conditions, proof, source)


@contextlib.contextmanager
def naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Torch2pbError as error:
        error.args = (f"in the signature {name}, {error}",)
        raise
