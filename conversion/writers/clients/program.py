"""What all clients in Python share: they classify the images that they are given, or else feed sample values."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from conversion.writers.clients.feeds import sample_feeds
from conversion.writers.clients.images import image_imports, prepare_function
from tf_runtime.contract import DEFAULT_SIGNATURE, Contract, TensorSpec
from tf_runtime.manifest import MANIFEST, Manifest
from tf_runtime.vectors import Case


class Call(NamedTuple):
    """One way to run the model. Its tensors are keyed as the client knows them."""

    signature: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


class Loader(NamedTuple):
    """The part of a client that is its format's own."""

    imports: list[str]
    lines: list[str]  # which load the model
    run: Callable[[Call], str]  # an expression of `feeds`, whose value is a dict of the call's outputs
    gives_text: bool = False  # strings come as str, and not as bytes


def calls_by_key(contract: Contract) -> list[Call]:
    """One for each signature, the default first."""
    specs = {spec.name: spec for spec in contract.served_specs if spec.role != "ignored"}
    calls = []
    for name, signature in contract.served_signatures.items():
        inputs, outputs = (
            {key: specs[tensor] for key, tensor in tensors.items() if tensor in specs}
            for tensors in (signature.inputs, signature.outputs)
        )
        if inputs and outputs:
            calls.append(Call(name, inputs, outputs))
    return sorted(calls, key=lambda call: call.signature != DEFAULT_SIGNATURE)


def calls_by_name(contract: Contract) -> list[Call]:
    """For a format without signatures. There is one call, unless the model's parts take different inputs."""

    def named(specs: Iterable[TensorSpec]) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in specs}

    parts = [call for call in calls_by_key(contract) if call.signature in contract.parts]
    calls = [Call(call.signature, named(call.inputs.values()), named(call.outputs.values())) for call in parts]
    return calls or [Call(DEFAULT_SIGNATURE, named(contract.required_inputs), named(contract.outputs))]


class _Use(NamedTuple):
    """The part of a client that runs the model."""

    imports: list[str]
    lines: list[str]


def python_program(manifest: Manifest, cases: Sequence[Case], loader: Loader, calls: Sequence[Call]) -> str:
    labelling = (_label_files(manifest, loader, call) or _label_pixels(manifest, loader, call) for call in calls)
    use = next(filter(None, labelling), None) or _feed_samples(manifest, cases, loader, calls)
    imports = sorted({*loader.imports, *use.imports}, key=lambda line: (line.startswith("from"), line))
    standard = [line for line in imports if line.split()[1].split(".")[0] in sys.stdlib_module_names]
    blocks = [standard, [line for line in imports if line not in standard], loader.lines, use.lines]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _label_files(manifest: Manifest, loader: Loader, call: Call) -> _Use | None:
    encoded, keys = manifest.contract.encoded_images, _keys(call)
    if not encoded or encoded.files.name not in keys:
        return None
    label = f"outputs[{keys[encoded.labels.name]!r}][0]" + ("" if loader.gives_text else ".decode()")
    lines = [
        "for path in sys.argv[1:]:",
        "    with open(path, 'rb') as file:",
        f"        feeds = {{{keys[encoded.files.name]!r}: [file.read()]}}",
        f"    outputs = {loader.run(call)}",
        f"    print(path, {label})",
    ]
    return _Use(["import sys"], lines)


def _label_pixels(manifest: Manifest, loader: Loader, call: Call) -> _Use | None:
    contract, preprocessing, keys = manifest.contract, manifest.preprocessing, _keys(call)
    if not (preprocessing and manifest.labels and len(contract.required_inputs) == 1):
        return None
    image, scores = contract.image, contract.scores
    if image.name not in keys or scores.name not in keys:
        return None
    first = f"outputs[{keys[scores.name]!r}][0]"
    index = f"int({first})" if scores.role == "class" else f"np.argmax({first})"
    lines = [
        f"with open({MANIFEST!r}, encoding='utf-8') as file:",
        "    labels = json.load(file)['labels']",
        "",
        *prepare_function(preprocessing, image),
        "",
        "for path in sys.argv[1:]:",
        f"    feeds = {{{keys[image.name]!r}: prepare(path)}}",
        f"    outputs = {loader.run(call)}",
        f"    print(path, labels[{index}])",
    ]
    return _Use(["import json", "import sys", "import numpy as np", *image_imports(preprocessing, image)], lines)


def _feed_samples(manifest: Manifest, cases: Sequence[Case], loader: Loader, calls: Sequence[Call]) -> _Use:
    lines = [f"# Images: {manifest.preprocessing}"] if manifest.preprocessing else []
    for call in calls:
        lines += [*sample_feeds(call.inputs, cases), f"print({loader.run(call)})"]
    return _Use(["import numpy as np"], lines)


def _keys(call: Call) -> dict[str, str]:
    """By tensor name."""
    return {spec.name: key for key, spec in [*call.inputs.items(), *call.outputs.items()]}
