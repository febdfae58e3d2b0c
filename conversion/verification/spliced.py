"""Prove a network that sits between an old graph's front and back: first alone, and then in its place.

Alone, it meets every size and value that a network is tried on, and no softmax hides its errors. In its place, it gets
what clients feed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.deployed.splicing.splice import Splice
from conversion.request import Evidence, RealImages
from conversion.sources.source import Rounding
from conversion.verification.cases import Arrays, PlannedCase
from conversion.verification.held_out import held_out_examples
from conversion.verification.proof import REAL_IMAGES_TRIED, prove_network
from conversion.verification.verdicts import judged, record_reduced
from conversion.writers.bundle import Bundle, Proof
from tf_runtime import InputError, VerificationError
from tf_runtime.batches import Batch, batches_for
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, TensorSpec, shape_text
from tf_runtime.manifest import FILE_OF_FORMAT
from tf_runtime.replay import require_passed
from tf_runtime.vectors import HELD_OUT, REAL_IMAGES, UNUSUAL


def prove_alone(splice: Splice, bundle: Bundle, evidence: Evidence, runtimes: Sequence[TensorFlow]) -> Proof:
    """This comes before the bundle is written, since the network may gain a condition on its inputs."""
    network = splice.network.in_full_precision()
    with bundle.scratch(network.outputs) as scratch:
        if evidence.verify:
            scratch.write(network)
        proof = prove_network(network, scratch, evidence, runtimes)
        frozen = scratch.folder / FILE_OF_FORMAT["pb"]
        if frozen.is_file() and splice.network.outputs.precision != "bfloat16":  # which alone is lowered otherwise
            graph_def = GraphDef.FromString(frozen.read_bytes())
            splice.lowered_alone[network.outputs.target] = graph_def, scratch.manifest.contract
    return proof


def prove_in_place(
    splice: Splice, alone: Proof, bundle: Bundle, evidence: Evidence, runtimes: Sequence[TensorFlow]
) -> Proof:
    if not evidence.verify:
        return Proof()
    precision = splice.network.outputs.precision
    cases = _ClientCases(splice, bundle.manifest.contract, evidence.images, is_reduced=bundle.is_judged_on_images)
    cases.all += held_out_examples(evidence, bundle.manifest, precision, cases.answers)
    verdicts = [verdict for own in judged(bundle.folder, cases, runtimes).values() for verdict in own]
    try:
        require_passed(verdicts)
    except VerificationError as failure:
        cause = "The network is right alone, but not between the old graph's front and back."
        if precision != "float32":
            cause = f"This model loses too much in {precision}."
        raise VerificationError(f"{failure}\n{cause}\nNo bundle was written.") from None
    if precision != "float32":
        record_reduced(bundle.folder, bundle.manifest, cases.all, runtimes[0])
    layers = min(verdict.layers for verdict in alone.verdicts if not verdict.is_opencvs)
    verdicts = [verdict.with_layers(layers) for verdict in verdicts]
    return Proof(verdicts, [case for case in cases.all if evidence.keep_data or not case.is_private], cases.all)


class _ClientCases:
    def __init__(self, splice: Splice, contract: Contract, images: RealImages | None, is_reduced: bool) -> None:
        self._splice, self._contract = splice, contract
        self.all = self._of_images(images.held_out, is_reduced) if images else []
        for feeds in splice.feeds:
            shapes = " and ".join(dict.fromkeys(shape_text(array.shape) for array in feeds.arrays.values()))
            answers = splice.reference.through_back(feeds.arrays, feeds.results)
            case = PlannedCase(f"inputs of shape {shapes}", dict(feeds.arrays), answers, is_private=feeds.is_private)
            if earlier := sum(other.name.startswith(case.name) for other in self.all):  # one of a shape is timed
                case.name, case.kind = f"{case.name}, number {earlier + 1}", UNUSUAL
            self.all.append(case)
        self.noisy = self.all[-len(splice.feeds)]
        self.noisy.inputs.update(splice.old.switches)  # which clients may go on feeding

    def answers(self, inputs: Mapping[str, np.ndarray], rounding: Rounding | None = None) -> Arrays:
        return self._splice.reference.answers(inputs, rounding)

    def _of_images(self, pixels: np.ndarray, is_reduced: bool) -> list[PlannedCase]:
        batches = {REAL_IMAGES: self._first_batch(pixels[:REAL_IMAGES_TRIED])}
        if is_reduced:
            batches[HELD_OUT] = whole = self._first_batch(pixels)
            if not (whole and whole.images == whole.size == len(pixels)):
                raise InputError(f"reduced precision is judged on a batch of images, and clients feed {self._fed}")
        feeds = {name: {self._fed.name: batch.tensor} for name, batch in batches.items() if batch}
        return [PlannedCase(name, each, self.answers(each), is_private=True) for name, each in feeds.items()]

    def _first_batch(self, pixels: np.ndarray) -> Batch | None:
        """As many of the images as the graph takes at once. None if nothing says how clients feed an image."""
        splice = self._splice
        if not splice.preprocessing:
            return None
        spec = splice.old.as_fed(self._fed.name, splice.has_free_batch)
        return next(batches_for(spec, splice.preprocessing, list(pixels)))

    @property
    def _fed(self) -> TensorSpec:
        return self._contract.required_inputs[0]
