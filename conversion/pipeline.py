"""From a model to a verified bundle."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from conversion.deployed.splicing.joining import Joining
from conversion.fitting.by_options import fit_by_options
from conversion.fitting.by_recipe import fit_to_recipe
from conversion.fitting.network import Network
from conversion.request import Request
from conversion.sources.noise import noise_notes
from conversion.sources.opening import open_source
from conversion.summary import Report, batch_notes
from conversion.verification.proof import prove_network
from conversion.verification.spliced import prove_alone, prove_in_place
from conversion.writers.bundle import new_bundle
from tf_runtime.child import TensorFlow
from torch2pb_host.steps import shown_steps


def write_bundle(request: Request, out: Path, runtimes: Sequence[TensorFlow]) -> Report:
    """The first of `runtimes` is this interpreter's. The others must be able to run the result, verified or not."""
    request = request.for_runtimes(runtime.version for runtime in runtimes[1:])
    joining = request.client.like and Joining(request.client.like, request, runtimes[0])
    request = joining.request if joining else request
    model, client, evidence = request.model, request.client, request.evidence
    verifying = "Verifying it" if evidence.verify else "Finishing"

    with shown_steps() as step, new_bundle(out, request, runtimes) as bundle, contextlib.ExitStack() as opened:
        step("Tracing and exporting the model")
        source = opened.enter_context(open_source(model, client))
        step("Writing the TensorFlow graph")
        if joining:
            splice = joining.splice(source)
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
        manifest = bundle.finish(proof, source.reference.name)
    return Report(out, manifest, batch_notes(manifest.contract) + source.notes + noise_notes(source.model))
