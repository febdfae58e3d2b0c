"""frozen_model.pb: a GraphDef with its weights inside."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.writers.converted import Converted
from conversion.writers.wire import as_field
from tf_runtime.child import TensorFlow
from tf_runtime.manifest import FILE_OF_FORMAT


def write_frozen_graph(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    with (folder / FILE_OF_FORMAT["pb"]).open("wb") as file:
        file.writelines(in_pieces(converted.graph_def))


def in_pieces(graph_def: GraphDef, without: Collection[str] = ()) -> Iterator[bytes]:
    """The serialised graph, node by node."""
    for node in graph_def.node:
        if node.name not in without:
            yield from as_field(GraphDef, "node", node.SerializeToString(deterministic=True))
    library = graph_def.library if graph_def.library.function else None
    yield GraphDef(library=library, versions=graph_def.versions).SerializeToString(deterministic=True)
