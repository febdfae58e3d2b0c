"""saved_model/: the graph with its signatures. One that replaces an old SavedModel is loaded just as that was."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from conversion import weight_limits
from conversion.graph.operators import type_code
from conversion.graph.serialise import set_shape
from conversion.graph.tensorflow_messages import SavedModel
from conversion.writers.converted import Converted
from conversion.writers.frozen_graph import in_pieces
from conversion.writers.variables import move_to_variables, resource_variable
from conversion.writers.version_folder import write_version_folder
from conversion.writers.weights import stored_size
from conversion.writers.wire import field_start
from tf_runtime import meta_graphs
from tf_runtime.child import TensorFlow
from tf_runtime.contract import STRING, Contract, Signature, TensorSpec, node_name
from tf_runtime.errors import InputError, abridged, as_input_error
from tf_runtime.files import walk
from tf_runtime.manifest import FILE_OF_FORMAT

_EXTRA_ASSETS = "assets.extra"  # files that no node reads, such as TensorFlow Serving's warm-up requests
_NODE_LISTS = (*meta_graphs.INITIALISER_COLLECTIONS, "asset_filepaths")


def write_saved_model(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    contract, old_folder = converted.contract, converted.old_saved_model
    path = folder / FILE_OF_FORMAT["saved-model"]
    (path.parent / "variables").mkdir(parents=True)
    nodes = {node.name for node in [*converted.graph_def.node, *converted.served_only.node]}
    old = _read_meta_graph(old_folder) if old_folder else MetaGraphDef()

    header = MetaGraphDef(meta_info_def={"tags": contract.tags})
    for key, signature in contract.served_signatures.items():
        if lacking := [name for name in signature.tensor_names if node_name(name) not in nodes]:
            raise InputError(f"the signature {key} needs {abridged(lacking)}, which the new graph lacks")
        is_as_before = key in old.signature_def and meta_graphs.signature_of(old.signature_def[key]) == signature
        definition = old.signature_def[key] if is_as_before else _signature_def(signature, contract)
        header.signature_def[key].CopyFrom(definition)
    _keep_initialisers(old, header, nodes)
    if contract.initialiser and not meta_graphs.initialisers(header):
        header.collection_def[meta_graphs.MAIN_OP].node_list.value.append(contract.initialiser)
    if old_folder:
        _declare_assets(old, header, nodes)
        _copy_assets(old, old_folder, path.parent)
    graph_def = converted.graph_def
    if weight_limits.is_large(stored_size(graph_def)):
        restoring = move_to_variables(graph_def, resource_variable, path.parent / "variables/variables", tensorflow)
        graph_def = restoring.graph_def
        header.MergeFrom(MetaGraphDef(saver_def=restoring.saver_def, collection_def=restoring.collection_def))
    _write(header, graph_def, converted.served_only, path)
    write_version_folder(folder, converted.model_version)


def served_as_before(contract: Contract, graph_def: GraphDef, old_folder: Path) -> Contract:
    """`contract` with the old SavedModel's tags, and with its signatures and initialiser unless it names its own."""
    old = _read_meta_graph(old_folder)
    nodes = {node.name for node in graph_def.node}
    has_tables = any("HashTable" in node.op for node in graph_def.node)
    initialisers = [name for name in meta_graphs.initialisers(old) if has_tables and name in nodes]
    suits_a_frozen_graph = len(initialisers) == 1 and not meta_graphs.declared_assets(old)
    return replace(
        contract,
        signatures=contract.signatures or meta_graphs.signatures(old),
        initialiser=contract.initialiser or (initialisers[0] if suits_a_frozen_graph else None),
        tags=list(old.meta_info_def.tags),
        clients_fill_tables=bool(initialisers) and not meta_graphs.main_op(old),
    )


def _read_meta_graph(folder: Path) -> MetaGraphDef:
    with as_input_error(f"cannot read the SavedModel {folder}"):
        saved_model = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        meta_graph = meta_graphs.for_serving(saved_model.meta_graphs)
        meta_graphs.asset_files(meta_graph, folder)  # which refuses one that is missing, or lies elsewhere
    return meta_graph


def _signature_def(signature: Signature, contract: Contract) -> SignatureDef:
    specs = {spec.name: spec for spec in contract.served_specs}
    return SignatureDef(
        method_name=signature.method,
        inputs={key: _tensor_info(specs[name]) for key, name in signature.inputs.items()},
        outputs={key: _tensor_info(specs[name]) for key, name in signature.outputs.items()},
    )


def _tensor_info(spec: TensorSpec) -> TensorInfo:
    dtype = types_pb2.DT_STRING if spec.dtype == STRING else type_code(np.dtype(spec.dtype))
    info = TensorInfo(name=spec.name, dtype=dtype)
    set_shape(info.tensor_shape, spec.shape)
    return info


def _keep_initialisers(old: MetaGraphDef, new: MetaGraphDef, nodes: Collection[str]) -> None:
    """Each stays where it was declared, since loaders of different ages look in different places."""
    key = meta_graphs.INIT_SIGNATURE
    if key in old.signature_def and meta_graphs.main_op(old) in nodes:
        new.signature_def[key].CopyFrom(old.signature_def[key])
    for key in _NODE_LISTS:
        if kept := [name for name in meta_graphs.node_list(old, key) if node_name(name) in nodes]:
            new.collection_def[key].node_list.value.extend(kept)


def _declare_assets(old: MetaGraphDef, new: MetaGraphDef, nodes: Collection[str]) -> None:
    """In both places, as TensorFlow 1's builder does: loaders before 1.13 know only the collection."""
    for asset in meta_graphs.declared_assets(old):
        if node_name(asset.tensor_info.name) in nodes:
            new.asset_file_def.append(asset)
            packed = new.collection_def[meta_graphs.ASSETS].any_list.value.add()
            packed.type_url = "type.googleapis.com/tensorflow.AssetFileDef"  # `Pack` would name TensorBoard's copy
            packed.value = asset.SerializeToString()


def _copy_assets(old: MetaGraphDef, old_folder: Path, folder: Path) -> None:
    names = [Path("assets", asset.filename) for asset in meta_graphs.declared_assets(old)]
    if (old_folder / _EXTRA_ASSETS).is_dir():
        extras = walk(str(old_folder / _EXTRA_ASSETS))
        names += [Path(_EXTRA_ASSETS, *entry.name) for entry in extras if not entry.is_folder]
    for name in names:
        source = meta_graphs.own_file(old_folder, name)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def _write(header: MetaGraphDef, graph_def: GraphDef, served_only: GraphDef, path: Path) -> None:
    """Writes SavedModel(meta_graphs=[header with graph_def]). The graph is serialised twice, first for its length."""

    def graph() -> Iterator[bytes]:
        yield served_only.SerializeToString(deterministic=True)
        yield from in_pieces(graph_def, without={node.name for node in served_only.node})

    length = sum(map(len, graph()))
    before_graph = header.SerializeToString(deterministic=True) + field_start(MetaGraphDef, "graph_def", length)
    with path.open("wb") as file:
        file.write(SavedModel(saved_model_schema_version=1).SerializeToString())
        file.write(field_start(SavedModel, "meta_graphs", len(before_graph) + length) + before_graph)
        file.writelines(graph())
