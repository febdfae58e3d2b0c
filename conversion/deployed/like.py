"""The contract of an old graph, for `--like`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from conversion.deployed.client import client_of
from conversion.deployed.endpoints import Endpoints
from conversion.deployed.reading import read_graph
from conversion.fitting.by_options import named_contract
from conversion.fitting.ports import Fitting
from conversion.fitting.to_client import Client, side_by_side, to_client
from conversion.request import Request
from conversion.sources.source import Source
from tf_runtime.child import TensorFlow
from tf_runtime.contract import TensorSpec, node_name
from tf_runtime.errors import InputError, VerificationError, abridged, as_input_error, first_line
from tf_runtime.model import as_probabilities
from tf_runtime.preprocessing import Preprocessing


@as_input_error("the old graph is malformed")
def read_client(
    path: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None, tensorflow: TensorFlow
) -> Client:
    return client_of(Endpoints(read_graph(path), inputs, outputs), tensorflow)


def fit_like(source: Source, old: Client, request: Request, tensorflow: TensorFlow) -> Fitting:
    named = named_contract(source, request.client)
    source.input_names = [spec.name for spec in named.inputs]
    source.output_names = named.output_names
    fitting, own = to_client(source, old), request.model.preprocessing
    if own is None:
        return fitting
    takes_bytes = request.client.contract and old.contract.required_inputs[0].dtype == "uint8"
    pixel_range = request.client.pixel_range or ([0, 255] if takes_bytes else None)
    fitting = fitting.fed_pixels(replace(own, channels_first=old.channels_first), pixel_range)
    if request.client.contract and request.evidence.verify and request.evidence.images:
        source.notes.append(_compare_on_images(source, fitting, old, request, pixel_range is None, tensorflow))
    return fitting


def _compare_on_images(
    source: Source, fitting: Fitting, old: Client, request: Request, check_range: bool, tensorflow: TensorFlow
) -> str:
    """Names and shapes cannot show what values clients feed, or the order of the classes. Real images can."""
    assert fitting.preprocessing and request.model.labels and request.evidence.images and request.client.like
    ours, pixels, classes = fitting.preprocessing, request.evidence.images.held_out[:128], len(request.model.labels)
    path = request.client.like.path
    labels = source.reference.run([fitting.inputs[0].for_model(fitting.as_fed(pixels))])[0].argmax(1)
    switches = [spec for spec in old.contract.inputs if spec.role == "ignored" and not spec.shape]
    feeds = {spec.name: np.array(spec.dtype != "bool", spec.dtype) for spec in switches}

    def probabilities(preprocessing: Preprocessing) -> np.ndarray:
        image, scores = old.contract.image, old.contract.scores
        fed = replace(preprocessing, channels_first=old.channels_first).tensor(pixels, image)
        batches = np.split(fed, len(fed)) if image.shape and image.shape[0] == 1 else [fed]
        values = [tensorflow.run({**feeds, image.name: batch}, [scores.name])[0] for batch in batches]
        return as_probabilities(np.concatenate(values), scores.role, classes)

    try:
        graph_def = read_graph(path).frozen([old.contract.scores.name, *feeds], tensorflow)
        tensorflow.open(graph_def.SerializeToString())
        share = np.mean(probabilities(ours).argmax(1) == labels)
        likeliest = ours.likeliest_range(labels, probabilities) if check_range and share < 1 else ours.range
    except InputError as error:
        return f"the old graph could not be run for comparison: {first_line(error)}"
    if likeliest != ours.range:
        theirs, mine = ("{:g},{:g}".format(*pair) for pair in (likeliest, ours.range))
        raise InputError(
            f"clients of {path} seem to feed values in {theirs}, and the run takes {mine}: "
            f"say which with --range={theirs}"
        )
    doubt = "; check that its clients preprocess as above, and have the classes in this order" if share < 0.5 else ""
    return f"the old graph gives the same label on {share:.1%} of {len(pixels)} held-out images{doubt}"


def require_like(bundle: Path, old: Client, tensorflow: TensorFlow) -> None:
    """Checks that whatever a client of the old graph feeds and fetches is in the bundle's graph, and alike."""
    graph = read_graph(bundle)
    present = [name for name in old.contract.output_names if node_name(name) in graph.nodes]
    new = client_of(Endpoints(graph, outputs=present or None), tensorflow)
    specs = {spec.name: spec for spec in new.contract.inputs + new.contract.outputs}
    fed = {spec.name for spec in old.contract.required_inputs}
    problems = [f"{spec.name} must be fed" for spec in new.contract.required_inputs if spec.name not in fed]
    for spec in old.contract.inputs + old.contract.outputs:
        if spec.name not in specs:
            problems.append(f"{spec.name} is missing")
        elif not _serves(specs[spec.name], spec) or old.endings.get(spec.name) != new.endings.get(spec.name):
            problems.append(f"{spec.name} differs")
    if old.classes and new.classes and old.classes != new.classes:
        problems.append(f"there are {new.classes} classes, not {old.classes}")
    if (
        old.image
        and new.image
        and None not in old.image
        and old.image != [a or b for a, b in zip(new.image, old.image, strict=False)]
    ):
        problems.append(f"images are {new.image}, not {old.image}")
    if problems:
        raise VerificationError(
            f"{bundle} cannot stand in for the old graph: {abridged(problems)}\n"
            + side_by_side(old.contract, new.contract)
        )


def _serves(new: TensorSpec, old: TensorSpec) -> bool:
    if new.dtype != old.dtype or new.shape is None or old.shape is None:
        return new.dtype == old.dtype
    return len(new.shape) == len(old.shape) and all(
        a is None or a == b or (b is None and axis)
        for axis, (a, b) in enumerate(zip(new.shape, old.shape, strict=True))
    )
