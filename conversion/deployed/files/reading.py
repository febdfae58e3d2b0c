"""Parse a frozen graph, a checkpoint's graph, a SavedModel, a Keras model or a bundle. Nothing is run."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from conversion.deployed.files import saved
from conversion.deployed.files.locating import SAVED_MODEL_FILES, graph_file
from conversion.deployed.files.saved import Saved
from conversion.deployed.files.validation import checked_graph, is_tensor
from conversion.errors import Unsupported
from conversion.graph.tensorflow_messages import SavedModel
from conversion.weight_limits import MAX_BYTES
from tf_runtime import meta_graphs
from tf_runtime.child import TensorFlow
from tf_runtime.contract import DEFAULT_SIGNATURE, Signature, node_name
from tf_runtime.errors import InputError, abridged, as_input_error
from tf_runtime.manifest import MANIFEST, read_manifest

M = TypeVar("M", bound=Message)

_LAYER_FUNCTION = re.compile(r"__inference_(.+)_layer_call_and_return_conditional_losses_\d+")


def read_saved(path: Path, tensorflow: TensorFlow | None = None) -> Saved:
    """Only a Keras model needs a child, and it starts one if it is given none."""
    file = graph_file(path)
    if file.name in SAVED_MODEL_FILES:
        model = _read_saved_model(file)
    elif file.suffix.lower() in (".h5", ".hdf5"):
        from conversion.deployed.files.keras_file import read_keras  # HDF5 takes a while to import

        model = read_keras(file, tensorflow)
    elif file.suffix == ".meta":
        model = _read_checkpoint(file)
    else:
        model = Saved(file, saved.FROZEN, checked_graph(_parsed(file, GraphDef()), file))
    if (path / MANIFEST).is_file():
        contract = read_manifest(path).contract
        inputs, outputs = [spec.name for spec in contract.required_inputs], contract.output_names
        model = replace(model, kind=saved.BUNDLE, inputs=inputs, outputs=outputs)
        model = replace(model, signatures=contract.signatures, tags=contract.tags)
        model = replace(model, initialiser=model.initialiser or contract.initialiser)
    tensors = [*model.inputs, *model.outputs, *model.assets]
    lacking = [name for name in tensors if not is_tensor(model.graph, name)]
    lacking += [name for name in (model.initialiser, model.restorer) if name and name not in model.graph.nodes]
    if lacking:
        raise InputError(f"{file} is malformed: it names {abridged(lacking)}, which its graph lacks")
    return model


def _parsed(file: Path, message: M) -> M:
    with as_input_error(f"cannot read {file} as a TensorFlow graph"):
        if file.stat().st_size > MAX_BYTES:
            raise ValueError("it is past protobuf's limit of 2 GB")
        content = file.read_bytes()
        if file.suffix == ".pbtxt" or content.startswith(b"node {"):  # write_graph writes text, whatever the suffix
            text_format.Parse(content.decode("utf-8-sig"), message)
        else:
            message.ParseFromString(content)
    return message


def _read_checkpoint(file: Path) -> Saved:
    meta_graph = _parsed(file, MetaGraphDef())
    return Saved(
        file,
        saved.CHECKPOINT,
        checked_graph(meta_graph.graph_def, file),
        checkpoint=file.absolute().with_suffix(""),
        restorer=node_name(meta_graph.saver_def.restore_op_name) or None,
    )


def _read_saved_model(file: Path) -> Saved:
    meta_graph = meta_graphs.for_serving(_parsed(file, SavedModel()).meta_graphs)
    signatures = _signatures(meta_graph)
    with as_input_error(f"cannot read the list of assets in {file}"):
        assets = meta_graphs.asset_files(meta_graph, file.parent)
    graph = checked_graph(meta_graph.graph_def, file)
    fed = {name for signature in signatures.values() for name in signature.inputs.values()}
    place = {name: index for index, name in enumerate(graph.nodes)}
    return Saved(
        file,
        saved.SAVED_MODEL,
        graph,
        inputs=sorted(fed, key=lambda name: (place.get(node_name(name), 0), name)),
        outputs=list(dict.fromkeys(name for signature in signatures.values() for name in signature.outputs.values())),
        signatures=signatures,
        tags=list(meta_graph.meta_info_def.tags),
        initialiser=meta_graphs.main_op(meta_graph),
        assets=assets,
        checkpoint=file.absolute().parent / "variables/variables",
        dropout_rates=_rates_in_training(meta_graph.graph_def),
        restorer=node_name(meta_graph.saver_def.restore_op_name) or None,
    )


def _rates_in_training(graph_def: GraphDef) -> dict[str, float]:
    """Keras also saves the function that each dropout layer trains with, and only that holds its rate."""
    rates = {}
    for function in graph_def.library.function:
        layer = _LAYER_FUNCTION.fullmatch(function.signature.name)
        thresholds = [node for node in function.node_def if node.name == "dropout/GreaterEqual/y"]
        if layer and thresholds and (values := thresholds[0].attr["value"].tensor.float_val):
            rates[layer[1]] = round(values[0], 6)
    return rates


def _signatures(meta_graph: MetaGraphDef) -> dict[str, Signature]:
    """The default comes first."""
    signatures = meta_graphs.signatures(meta_graph)
    for key, signature in signatures.items():
        declared = meta_graph.signature_def[key]
        if nameless := {*declared.inputs, *declared.outputs} - {*signature.inputs, *signature.outputs}:
            raise Unsupported(f"the signature {key} has sparse or ragged tensors: {abridged(sorted(nameless))}")
    return dict(sorted(signatures.items(), key=lambda item: item[0] != DEFAULT_SIGNATURE))
