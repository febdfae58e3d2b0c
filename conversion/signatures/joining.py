"""Write several signatures as one model, and prove each of them in its saved files."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.request import Client, Request, Serving, require_signature_name
from conversion.signatures.graphs import join_graphs
from conversion.signatures.onnx_models import join_models
from conversion.signatures.parts import Part, naming_errors, proved_part
from conversion.sources.signatures import Signature, read_signatures
from conversion.sources.source import Source
from conversion.verification.cases import PlannedCase
from conversion.verification.verdicts import replayed
from conversion.writers.bundle import Bundle, Proof
from conversion.writers.nodes import free_name
from conversion.writers.signatures import keyed
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, TensorSpec
from tf_runtime.errors import InputError, abridged
from tf_runtime.replay import require_passed
from tf_runtime.vectors import Case
from torch2pb_host.steps import Step

_FORMATS = {"pb", "saved-model", "checkpoint"}


class Joined:
    """Each part lies in a scope of its own, so its tensor x is called encode/x."""

    labels = preprocessing = old_saved_model = None  # see `writers.bundle.Writable`

    def __init__(self, signatures: Mapping[str, Signature], parts: Mapping[str, Part]) -> None:
        self._signatures, self._parts, self._scopes = signatures, parts, _scopes(list(parts))
        self.onnx = join_models({self._scopes[name]: part.onnx for name, part in parts.items()})
        self.conditions = [f"{each}, in {name}" for name, part in parts.items() for each in part.conditions]

    def lowered(self, target: str) -> tuple[GraphDef, Contract]:
        """The parts are lowered already, for the one target that all formats of several signatures have."""
        contract = Contract([], [])
        for name, part in self._parts.items():
            scope, given = self._scopes[name], self._signatures[name]
            contract.inputs.extend(_scoped_specs(scope, part.contract.inputs))
            contract.outputs.extend(_scoped_specs(scope, part.contract.outputs))
            with naming_errors(name):
                own = keyed(part.contract.whole_signature, given.input_keys, given.output_keys)
            inputs, outputs = ({key: f"{scope}/{x}" for key, x in each.items()} for each in (own.inputs, own.outputs))
            contract.signatures[name] = replace(own, inputs=inputs, outputs=outputs)
        return join_graphs({self._scopes[name]: part.graph_def for name, part in self._parts.items()}), contract

    def proof(self, bundle: Bundle, keep_data: bool, runtimes: Sequence[TensorFlow]) -> Proof:
        """Every case that a part passed alone, it passes again in the bundle."""
        proofs = {self._scopes[name]: part.proof for name, part in self._parts.items()}
        cases = [_scoped_case(scope, case) for scope, proof in proofs.items() for case in proof.cases]
        if not cases:
            return Proof()
        verdicts = require_passed([each for own in replayed(bundle.folder, cases, runtimes).values() for each in own])
        layers = sum(proof.verdicts[0].layers for proof in proofs.values())
        shipped = [case for case in cases if keep_data or not (isinstance(case, PlannedCase) and case.is_private)]
        return Proof([replace(verdict, layers=layers) for verdict in verdicts], shipped, cases)


def write_signatures(
    request: Request, bundle: Bundle, runtimes: Sequence[TensorFlow], step: Step
) -> tuple[Source, Proof]:
    """The request's model is a dict of signatures. The source that is given is the first, with the notes of all."""
    assert isinstance(request.model.what, Mapping)
    _require_shared_options(request)
    signatures, parts = read_signatures(request.model.what), {}
    for name in signatures:
        require_signature_name(name)
    with contextlib.ExitStack() as stack:
        for name, signature in signatures.items():
            step(f"Converting the signature {name}")
            with naming_errors(name):
                parts[name] = stack.enter_context(proved_part(signature, request, bundle, runtimes))
        step("Joining the signatures")
        joined = Joined(signatures, parts)
        bundle.write(joined)
    notes = [f"in {name}, {note}" for name, part in parts.items() for note in part.notes]
    source = replace(next(iter(parts.values())).source, notes=notes)
    return source, joined.proof(bundle, request.evidence.keep_data, runtimes)


def _require_shared_options(request: Request) -> None:
    model, outputs = request.model, request.outputs
    is_for_one = model.example is not None or model.free_axes is not None or request.client != Client()
    if is_for_one or replace(outputs.serving, model_version=None) != Serving() or model.labels or model.preprocessing:
        raise InputError(
            "each of several signatures has its own example, keys, layout and free axes, in its torch2pb.Signature; "
            "and none takes tensor names, labels, preprocessing, encoded images or --like"
        )
    if outputs.precision != "float32":
        raise InputError(f"{outputs.precision} is for a model with one signature; convert each on its own")
    if others := sorted(set(outputs.formats) - _FORMATS):
        raise InputError(f"{abridged(others)} cannot hold several signatures; convert each on its own")


def _scopes(names: Sequence[str]) -> dict[str, str]:
    """A signature's name may be any text, and a scope's is also part of the names of functions."""
    scopes: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"\W", "_", name, flags=re.ASCII)
        scopes[name] = free_name(plain if plain[0].isalpha() else f"signature_{plain}", scopes.values())
    return scopes


def _scoped_specs(scope: str, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    return [replace(spec, name=f"{scope}/{spec.name}") for spec in specs]


def _scoped_case(scope: str, case: Case) -> Case:
    def scoped(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {f"{scope}/{name}": array for name, array in arrays.items()}

    name = f"{case.name}, in {scope}"
    return replace(case, name=name, inputs=scoped(case.inputs), outputs=scoped(case.outputs), noise=scoped(case.noise))
