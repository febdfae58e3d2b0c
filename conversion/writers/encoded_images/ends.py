"""Put image files before a classifier, and labels after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.types_pb2 import DT_INT32, DT_INT64, DT_STRING

from conversion.graph.operators import type_code
from conversion.graph.serialise import set_attribute, set_shape
from conversion.writers.converted import Converted
from conversion.writers.encoded_images.front import FILES, PREPARED, front_graph
from conversion.writers.nodes import add_node, add_strings, free_scope, move_into_scope
from tf_runtime.contract import STRING, EncodedImages, TensorSpec, node_name
from tf_runtime.errors import InputError
from tf_runtime.preprocessing import Preprocessing


def with_encoded_images(
    converted: Converted, preprocessing: Preprocessing | None, labels: Sequence[str] | None
) -> Converted:
    """Only the SavedModel gains them. The network's input gets a default there, so that it can still be fed."""
    if not (preprocessing and labels):
        raise InputError("encoded images are for an image classifier: a run, or a module with preprocessing and labels")
    image, scores = converted.contract.image, converted.contract.scores
    if image.dtype == STRING:
        raise InputError(f"clients feed encoded images already, to {image.name}")
    if image.shape and image.shape[0]:
        raise InputError(f"encoded images come in batches of any size, but the model fixes its own: {image}")
    graph, scope = front_graph(preprocessing, image), free_scope("encoded", converted.graph_def)
    move_into_scope(graph, scope)
    fed = add_node(graph, node_name(image.name), "PlaceholderWithDefault", f"{scope}/{PREPARED}", dtype=_code(image))
    set_shape(fed.attr["shape"].shape, image.shape)

    files = TensorSpec(f"{scope}/{FILES}", STRING, [None])
    named = TensorSpec(_add_labels(graph, f"{scope}/labels", scores, labels), STRING, [None])
    contract = replace(converted.contract, encoded_images=EncodedImages(files, named))
    return replace(converted, contract=contract, served_only=graph)


def _add_labels(graph: GraphDef, name: str, scores: TensorSpec, labels: Sequence[str]) -> str:
    def constant(role: str, value: int | list[int]) -> str:
        node = add_node(graph, f"{name}/{role}", "Const", dtype=DT_INT32)
        set_attribute(node.attr["value"], "tensor", np.array(value, np.int32))
        return node.name

    if scores.role == "class":
        classes = add_node(graph, f"{name}/class", "Cast", scores.name, SrcT=_code(scores), DstT=DT_INT64)
    else:
        classes = add_node(graph, f"{name}/class", "ArgMax", scores.name, constant("axis", 1), T=_code(scores))
    flat = add_node(graph, f"{name}/flat", "Reshape", classes.name, constant("shape", [-1]), T=DT_INT64)
    table = add_strings(graph, f"{name}/table", labels, [len(labels)])
    return add_node(graph, name, "Gather", table, flat.name, Tparams=DT_STRING, Tindices=DT_INT64).name


def _code(spec: TensorSpec) -> int:
    return type_code(np.dtype(spec.dtype))
