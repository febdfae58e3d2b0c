"""Read a sequential TensorFlow 1 classifier as an image size, layers and a contract."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from conversion.deployed.chain import Chain
from conversion.deployed.client import client_of
from conversion.deployed.endpoints import Endpoints, ending_node
from conversion.deployed.layers import Layer, Network
from conversion.deployed.old_graph import operands
from conversion.deployed.reading import read_graph
from conversion.errors import Unsupported
from conversion.fitting.to_client import Client
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError, abridged, as_input_error


@dataclass
class Imported:
    target: Client
    kind: str
    image: list[int]  # height, width, channels
    classes: int
    layers: list[Layer]
    chain: Chain
    scales_pixels: bool  # the graph itself brings 0..255 down


@as_input_error("the graph is malformed")
def import_graph(
    path: Path,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    size: Sequence[int] | None,
    tensorflow: TensorFlow,
) -> Imported:
    ends = Endpoints(read_graph(path), inputs, outputs)
    target = client_of(ends, tensorflow)
    if len(ends.inputs) > 1:
        raise InputError(
            f"{path} needs the inputs {abridged(ends.inputs)}, and an image classifier has one; "
            "--old-outputs may choose outputs that need fewer"
        )
    if target.separate_outputs:
        raise InputError(
            f"{path} has unrelated outputs: {abridged(ends.outputs)}; choose among them with --old-outputs"
        )
    image = _image_shape(target, size)
    fed = target.contract.image
    batch, *sizes = fed.shape or [None, None]
    fed = replace(fed, shape=[batch, *(image if None in sizes else sizes)])
    chain = Chain(ends, fed, [spec for spec in target.contract.inputs if spec.name in ends.switches], tensorflow)
    network = Network(image, chain.batch)
    problems = [
        f"  {link.node.name} ({link.node.op}): {problem}" for link in chain.links if (problem := network.add(link))
    ]
    for spec in target.contract.outputs:
        node = ending_node(ends.graph, spec.name)
        on_classes = node.op != "ArgMax" or int(chain.run(chain.noise(), operands(node)[1:])[0]) in (1, -1)
        if not (spec.role and on_classes and len(spec.shape or ()) in (0, 1 if spec.role == "class" else 2)):
            problems.append(f"  {node.name} ({node.op}): it gives neither a class nor a row of scores for each image")
    if problems:
        raise Unsupported(
            "\n".join([f"{path} is not a sequential image classifier of the layers that can be imported:", *problems])
        )
    inputs_ = [replace(fed, shape=[None, *(fed.shape or [])[1:]]), *target.contract.inputs[1:]]
    target = replace(target, contract=replace(target.contract, inputs=inputs_))
    first = network.layers[0].weights if network.layers else {}
    scales_pixels = fed.dtype == "uint8" or ("scale" in first and np.abs(first["scale"]).max() < 0.05)
    return Imported(target, ends.graph.kind, image, math.prod(network.shape), network.finished(), chain, scales_pixels)


def _image_shape(target: Client, size: Sequence[int] | None) -> list[int]:
    fed = target.contract.image
    sizes: list[Any] = target.image or (fed.shape or [None])[1:]
    if len(sizes) == 1 and sizes[0]:  # only ever flat: square, unless the user says otherwise
        guesses = [[*(size or [math.isqrt(sizes[0] // channels)] * 2), channels] for channels in (1, 3)]
        sizes = next((guess for guess in guesses if math.prod(guess) == sizes[0]), [])
    elif len(sizes) == 2:
        sizes = [*sizes, 1]
    if len(sizes) == 3 and size and None in sizes[:2]:
        sizes = [*size, sizes[2]]
    if len(sizes) != 3 or None in sizes:
        raise InputError(f"cannot tell the size of the images fed to {fed}; give it with --size HEIGHT,WIDTH")
    if sizes[2] not in (1, 3) or target.channels_first:
        raise Unsupported(f"{fed.name}: only channels-last images of one or three channels can be imported")
    return sizes
