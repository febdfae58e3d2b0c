"""From a model to a verified bundle."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from conversion.deployed.like import fit_like, read_client
from conversion.fitting.by_options import fit_by_options
from conversion.fitting.by_recipe import fit_to_recipe
from conversion.fitting.network import Network
from conversion.request import Request
from conversion.sources.opening import open_source
from conversion.summary import Report, batch_notes
from conversion.verification.proof import prove_network
from conversion.writers.bundle import new_bundle
from tf_runtime.child import TensorFlow


def write_bundle(request: Request, out: Path, runtimes: Sequence[TensorFlow]) -> Report:
    """The first of `runtimes` is this interpreter's. The others must be able to run the result, verified or not."""
    request = request.for_runtimes(runtime.version for runtime in runtimes[1:])
    model, client = request.model, request.client
    old = client.like and read_client(client.like.path, client.like.inputs, client.like.outputs, runtimes[0])

    with new_bundle(out, request, runtimes) as bundle, open_source(model, client) as source:
        if old:
            fitting = fit_like(source, old, request, runtimes[0])
        elif client.contract:
            fitting = fit_to_recipe(client.contract, model, client.pixel_range)
        else:
            fitting = fit_by_options(source, model, client)
        network = Network(source, fitting, request.outputs)
        bundle.write(network)
        proof = prove_network(network, bundle, request.evidence, runtimes)
        manifest = bundle.finish(proof, source.reference.name)
    return Report(out, manifest, batch_notes(manifest.contract) + source.notes)
