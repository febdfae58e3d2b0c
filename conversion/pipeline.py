"""From a model to a verified bundle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from conversion.deployed.splicing.joining import Joining
from conversion.fitting.by_options import fit_by_options
from conversion.fitting.by_recipe import fit_to_recipe
from conversion.fitting.network import Network
from conversion.graph.targets import target_for_runtimes
from conversion.request import Request
from conversion.signatures.joining import write_signatures
from conversion.sources.noise import noise_notes
from conversion.sources.opening import built, open_source
from conversion.sources.source import Source
from conversion.summary import Report, batch_notes
from conversion.verification.encoded_images import prove_encoded_images
from conversion.verification.proof import prove_network
from conversion.verification.spliced import prove_alone, prove_in_place
from conversion.writers.bundle import Bundle, Proof, new_bundle
from tf_runtime.child import TensorFlow
from torch2pb_host.steps import Step, shown_steps


def write_bundle(request: Request, out: Path, runtimes: Sequence[TensorFlow]) -> Report:
    """The first of `runtimes` is this interpreter's. The others must be able to run the result, verified or not."""
    request.check()
    versions = [runtime.version for runtime in runtimes[1:]]
    request = request.with_target(target_for_runtimes(request.outputs.target, versions))
    joining = Joining(request.client.like, request, runtimes[0]) if request.client.like else None
    request = joining.request if joining else request

    with shown_steps() as step, new_bundle(out, request, runtimes) as bundle, built(request.model) as model:
        request = replace(request, model=model)
        if isinstance(model.what, Mapping):
            source, proof = write_signatures(request, bundle, runtimes, step)
        else:
            source, proof = _write_network(request, joining, bundle, runtimes, step)
        proof = prove_encoded_images(proof, bundle, request.evidence, runtimes)
        manifest = bundle.finish(proof, source.reference.name)
    return Report(out, manifest, batch_notes(manifest.contract) + source.notes)


def _write_network(
    request: Request, joining: Joining | None, bundle: Bundle, runtimes: Sequence[TensorFlow], step: Step
) -> tuple[Source, Proof]:
    model, client, evidence = request.model, request.client, request.evidence
    verifying = "Verifying it" if evidence.verify else "Finishing"
    step("Tracing and exporting the model")
    with open_source(model, client) as source:
        step("Writing the TensorFlow graph")
        if joining:
            splice = joining.splice(source)
            bundle.aim_at(splice.network.outputs.target)
            alone = prove_alone(splice, bundle, evidence, runtimes)
            bundle.write(splice)
            step(verifying)
            proof = prove_in_place(splice, alone, bundle, evidence, runtimes)
        else:
            fitting = fit_to_recipe(model, client) if client.contract else fit_by_options(source, model, client)
            network = Network(source, fitting, request.outputs, model.labels)
            bundle.write(network)
            step(verifying)
            proof = prove_network(network, bundle, evidence, runtimes)
    return replace(source, notes=source.notes + noise_notes(source.model)), proof
