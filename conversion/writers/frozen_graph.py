"""frozen_model.pb: a GraphDef with its weights inside."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.writers.converted import Converted
from tf_runtime.child import TensorFlow
from tf_runtime.manifest import FILE_OF_FORMAT


def write_frozen_graph(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    with (folder / FILE_OF_FORMAT["pb"]).open("wb") as file:
        for piece in in_pieces(converted.graph_def):
            file.write(piece.SerializeToString(deterministic=True))


def in_pieces(graph_def: GraphDef, without: Collection[str] = ()) -> Iterator[GraphDef]:
    """Protobuf reads concatenated messages as their merge. Written so, the weights are never in memory twice."""
    for node in graph_def.node:
        if node.name not in without:
            yield GraphDef(node=[node])
    library = graph_def.library if graph_def.library.function else None
    yield GraphDef(library=library, versions=graph_def.versions)
