"""What a MetaGraphDef tells a loader: its signatures, what to run first, and its assets.

This imports no TensorFlow. It reads TensorFlow's messages and TensorBoard's copies of them alike.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from .contract import SERVE, Signature, node_name, tensor_name
from .errors import InputError
from .paths import WORKSHOP

if TYPE_CHECKING:
    from tensorboard.compat.proto.meta_graph_pb2 import AssetFileDef, MetaGraphDef, SignatureDef

INIT_SIGNATURE = "__saved_model_init_op"
MAIN_OP, LEGACY_INIT_OP, TABLE_INITIALISERS = "saved_model_main_op", "legacy_init_op", "table_initializer"
INITIALISER_COLLECTIONS = (MAIN_OP, LEGACY_INIT_OP, TABLE_INITIALISERS)
ASSETS = "saved_model_assets"


def for_serving(meta_graphs: Sequence[MetaGraphDef]) -> MetaGraphDef:
    """Of a SavedModel's meta graphs, the one tagged `serve` with the fewest other tags, or else the first."""
    if not meta_graphs:
        raise InputError("the SavedModel holds no graph")
    served = [meta_graph for meta_graph in meta_graphs if SERVE in meta_graph.meta_info_def.tags]
    return min(served, key=lambda meta_graph: len(meta_graph.meta_info_def.tags), default=meta_graphs[0])


def signatures(meta_graph: MetaGraphDef) -> dict[str, Signature]:
    """Those that clients call. TensorFlow keeps its own operations under keys that begin with two underscores."""
    keys = sorted(key for key in meta_graph.signature_def if not key.startswith("__"))
    return {key: signature_of(meta_graph.signature_def[key]) for key in keys}


def signature_of(definition: SignatureDef) -> Signature:
    """A sparse or ragged tensor has no one name, and is left out."""
    inputs, outputs = (
        {key: tensor_name(tensors[key].name) for key in sorted(tensors) if tensors[key].name}
        for tensors in (definition.inputs, definition.outputs)
    )
    return Signature(inputs, outputs, definition.method_name)


def node_list(meta_graph: MetaGraphDef, collection: str) -> list[str]:
    if collection not in meta_graph.collection_def:  # looking it up would add it
        return []
    return list(meta_graph.collection_def[collection].node_list.value)


def main_op(meta_graph: MetaGraphDef) -> str | None:
    """The operation that TensorFlow's loaders run, looked for in their order."""
    names = node_list(meta_graph, MAIN_OP) + node_list(meta_graph, LEGACY_INIT_OP)
    if INIT_SIGNATURE in meta_graph.signature_def:
        names = [info.name for info in meta_graph.signature_def[INIT_SIGNATURE].outputs.values()] + names
    return node_name(names[0]) if names else None


def initialisers(meta_graph: MetaGraphDef) -> list[str]:
    """What has to run before the first call. Without a main operation, clients run `tf.tables_initializer`."""
    main = main_op(meta_graph)
    return [main] if main else [node_name(name) for name in node_list(meta_graph, TABLE_INITIALISERS)]


def declared_assets(meta_graph: MetaGraphDef) -> list[AssetFileDef]:
    if meta_graph.asset_file_def or ASSETS not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    assets = type(meta_graph)().asset_file_def  # of the same library's class
    for packed in meta_graph.collection_def[ASSETS].any_list.value:
        assets.add().MergeFromString(packed.value)
    return list(assets)


def asset_files(meta_graph: MetaGraphDef, folder: Path) -> dict[str, Path]:
    """By the name of the tensor that a loader feeds each one's path to. `folder` is the SavedModel's."""
    return {
        tensor_name(asset.tensor_info.name): own_file(folder, Path("assets", asset.filename))
        for asset in declared_assets(meta_graph)
    }


def own_file(folder: Path, name: Path) -> Path:
    """The real path of a SavedModel's file `name`. Neither the name nor a link may lead out of its folder."""
    home = Path(os.path.realpath(folder))
    workshop = home.parent / WORKSHOP  # a bundle's files are links into it, after a command was killed
    graph_file = Path(os.path.realpath(home / "saved_model.pb"))
    if workshop in graph_file.parents:
        home = graph_file.parent
    real = Path(os.path.realpath(home / name))
    if name.is_absolute() or ".." in name.parts or home not in real.parents:
        raise InputError(f"the asset {name} lies outside {folder}, and a model may read only its own files")
    if not real.is_file():
        raise InputError(f"the asset {folder / name} is missing")
    return real
