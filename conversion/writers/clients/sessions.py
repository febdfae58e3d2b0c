"""Clients that need nothing but TensorFlow, in any version from 1.13 on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from conversion.writers.clients.program import Call, Loader, calls_by_key, calls_by_name, python_program
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest
from tf_runtime.vectors import Case

_IMPORTS = ["import tensorflow.compat.v1 as tf"]
_NEW_SESSION = ["with tf.Graph().as_default():", "    session = tf.Session()"]


def frozen_graph_client(manifest: Manifest, cases: Sequence[Case]) -> str:
    lines = [
        f"    with open({FILE_OF_FORMAT['pb']!r}, 'rb') as file:",
        "        tf.import_graph_def(tf.GraphDef.FromString(file.read()), name='')",
    ]
    return _client_by_name(manifest, cases, lines)


def checkpoint_client(manifest: Manifest, cases: Sequence[Case]) -> str:
    meta_graph = FILE_OF_FORMAT["checkpoint"]
    line = f"    tf.train.import_meta_graph({meta_graph!r}).restore(session, {'./' + Path(meta_graph).stem!r})"
    return _client_by_name(manifest, cases, [line])


def _client_by_name(manifest: Manifest, cases: Sequence[Case], loading: list[str]) -> str:
    def run(call: Call) -> str:
        return f"session.run({ {name: name for name in call.outputs}!r}, feeds)"

    contract = manifest.contract
    initialise = [f"    session.run({contract.initialiser!r})"] if contract.initialiser else []
    loader = Loader(_IMPORTS, [*_NEW_SESSION, *loading, *initialise], run)
    return python_program(manifest, cases, loader, calls_by_name(contract))


def saved_model_client(manifest: Manifest, cases: Sequence[Case]) -> str:
    contract, folder = manifest.contract, Path(FILE_OF_FORMAT["saved-model"]).parent.name
    fill_tables = [
        f"    assets = {{a.tensor_info.name: '{folder}/assets/' + a.filename for a in model.asset_file_def}}",
        "    session.run(tf.tables_initializer(), assets)",
    ]
    lines = [
        *_NEW_SESSION,
        f"    model = tf.saved_model.load(session, {contract.tags!r}, {folder!r})",
        *(fill_tables if contract.clients_fill_tables else []),
        "",
        "def run(name, feeds):",
        "    signature = model.signature_def[name]",
        "    inputs = {signature.inputs[key].name: value for key, value in feeds.items()}",
        "    return session.run({key: tensor.name for key, tensor in signature.outputs.items()}, inputs)",
    ]
    loader = Loader(_IMPORTS, lines, lambda call: f"run({call.signature!r}, feeds)")
    return python_program(manifest, cases, loader, calls_by_key(contract))
