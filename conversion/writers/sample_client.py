"""The client that a report offers: nothing but TensorFlow, in any version from 1.15 on.

Whatever came from a user or a graph is written with `repr`, so it stays text.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tf_runtime.arrays import as_array
from tf_runtime.contract import DEFAULT_SIGNATURE, STRING, Contract, TensorSpec, shape_text
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest
from tf_runtime.vectors import VECTORS, Case, array_key

_MOST_BYTES = 120  # of a string that is written out; a longer one is read from the stored vectors
_MOST_NUMBERS = 8  # so few are settings, such as a threshold or a length, for which zeros may not do


def sample_client(manifest: Manifest, case: Case | None) -> str:
    """`case` is one that the bundle stores. It gives the free sizes, and the values that cannot be zeros."""
    contract = manifest.contract
    lines = ["import numpy as np", "import tensorflow.compat.v1 as tf", ""]
    if manifest.preprocessing:
        lines.append(f"# Images: {manifest.preprocessing}")
    if "saved-model" in manifest.formats and (contract.signatures or "pb" not in manifest.formats):
        lines += _saved_model_client(contract, case)
    else:
        lines += _frozen_graph_client(contract, case)
    return "\n".join(lines)


def _frozen_graph_client(contract: Contract, case: Case | None) -> list[str]:
    return [
        *_feeds({spec.name: spec for spec in contract.required_inputs}, case),
        f"with open({FILE_OF_FORMAT['pb']!r}, 'rb') as file:",
        "    graph_def = tf.GraphDef.FromString(file.read())",
        "with tf.Graph().as_default(), tf.Session() as session:",
        "    tf.import_graph_def(graph_def, name='')",
        *([f"    session.run({contract.initialiser!r})"] if contract.initialiser else []),
        f"    print(session.run({contract.output_names!r}, feeds))",
    ]


def _saved_model_client(contract: Contract, case: Case | None) -> list[str]:
    signatures = contract.served_signatures
    chosen = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in signatures else min(signatures)
    specs = {spec.name: spec for spec in contract.required_inputs}
    folder = Path(FILE_OF_FORMAT["saved-model"]).parent.name
    fill_tables = [
        f"    assets = {{a.tensor_info.name: '{folder}/assets/' + a.filename for a in model.asset_file_def}}",
        "    session.run(tf.tables_initializer(), assets)",
    ]
    return [
        *_feeds({key: specs[name] for key, name in signatures[chosen].inputs.items() if name in specs}, case),
        "with tf.Graph().as_default(), tf.Session() as session:",
        f"    model = tf.saved_model.load(session, {contract.tags!r}, {folder!r})",
        *(fill_tables if contract.clients_fill_tables else []),
        f"    signature = model.signature_def[{chosen!r}]",
        "    inputs = {signature.inputs[key].name: value for key, value in feeds.items()}",
        "    outputs = {key: tensor.name for key, tensor in signature.outputs.items()}",
        "    print(session.run(outputs, inputs))",
    ]


def _feeds(specs: dict[str, TensorSpec], case: Case | None) -> list[str]:
    entries = [f"    {key!r}: {_value(spec, case)},  # {shape_text(spec.shape)}" for key, spec in specs.items()]
    return ["feeds = {", *entries, "}"]


def _value(spec: TensorSpec, case: Case | None) -> str:
    if case is None or spec.name not in case.inputs:
        shape = [size or 1 for size in spec.shape or ()]
        return _repeated("b''", shape) if spec.dtype == STRING else f"np.zeros({shape}, {spec.dtype!r})"
    example = as_array(spec.name, case.inputs[spec.name])
    if spec.dtype == STRING:
        first = next(example.flat, b"")
        stored = f"np.load({VECTORS!r})[{array_key(case.name, 'inputs', spec.name)!r}][:{len(first)}].tobytes()"
        return _repeated(repr(first) if len(first) <= _MOST_BYTES else stored, list(example.shape))
    if 0 < example.size <= _MOST_NUMBERS and np.isfinite(example).all():
        return f"np.array({example.tolist()}, {spec.dtype!r})"
    return f"np.zeros({list(example.shape)}, {spec.dtype!r})"


def _repeated(string: str, shape: list[int]) -> str:
    for size in reversed(shape):
        string = f"[{string}] * {size}"
    return string
