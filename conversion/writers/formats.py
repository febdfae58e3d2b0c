"""The table of formats.

A new format is a file beside this one, with a row in `WRITERS` here and in `FILE_OF_FORMAT`, by which it is loaded.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion import weight_limits
from conversion.request import Outputs
from conversion.writers.checkpoint import write_checkpoint
from conversion.writers.converted import Converted
from conversion.writers.frozen_graph import write_frozen_graph
from conversion.writers.lite.file import write_lite
from conversion.writers.onnx_model import write_onnx
from conversion.writers.saved_model import served_as_before, write_saved_model
from conversion.writers.tfjs.file import write_tfjs
from conversion.writers.weights import stored_size
from tf_runtime.child import TensorFlow
from tf_runtime.confinement import ASSET_READERS
from tf_runtime.contract import Contract
from tf_runtime.errors import InputError, abridged
from tf_runtime.safety import all_nodes


@dataclass(frozen=True)
class Writer:
    write: Callable[[Converted, Path, TensorFlow], None]
    target: str | None = None  # that of a format which has one consumer; the others follow the user's choice


WRITERS = {
    "pb": Writer(write_frozen_graph),
    "saved-model": Writer(write_saved_model),
    "checkpoint": Writer(write_checkpoint),
    "tflite": Writer(write_lite, target="lite"),
    "tfjs": Writer(write_tfjs, target="tfjs"),
}


def by_target(names: Collection[str], chosen: str) -> dict[str, list[str]]:
    """The formats that are written from each target's graph. The `chosen` target is first, even if it has none."""
    groups: dict[str, list[str]] = {chosen: []}
    for name in names:
        groups.setdefault(WRITERS[name].target or chosen, []).append(name)
    return groups


def write_formats(converted: Converted, names: Collection[str], folder: Path, tensorflow: TensorFlow) -> Contract:
    """Writes the formats in `names`, and the ONNX model if there is one.

    Gives the contract that the files keep. After an old SavedModel, that has its tags and signatures too.
    """
    cause, able = _restriction(converted.graph_def)
    if unable := set(names) - set(able):
        raise InputError(f"{cause}, which a SavedModel can hold, but not {abridged(sorted(unable))}")
    if converted.old_saved_model:
        contract = served_as_before(converted.contract, converted.graph_def, converted.old_saved_model)
        converted = replace(converted, contract=contract)
    for name in names:
        WRITERS[name].write(converted, folder, tensorflow)
    if converted.onnx is not None:
        write_onnx(converted.onnx, folder)
    return converted.contract


def formats_for(converted: Converted, outputs: Outputs) -> dict[str, str]:
    """Those that were asked for, with their precision; and a SavedModel, where a frozen graph alone will not do."""
    precisions, graph_def = outputs.precisions, converted.graph_def
    has_new_signatures = converted.contract.signatures and not converted.old_saved_model
    can_freeze = "pb" in _restriction(graph_def)[1]
    if not can_freeze or has_new_signatures or weight_limits.is_large(stored_size(graph_def)):
        precisions.setdefault("saved-model", precisions["pb"])
    if not can_freeze and "pb" not in outputs.formats:
        del precisions["pb"]
    return precisions


def _restriction(graph_def: GraphDef) -> tuple[str, list[str]]:
    """What keeps the graph out of some formats, and those that remain."""
    if any(node.op in ASSET_READERS for node in all_nodes(graph_def)):
        return "this graph reads assets", ["saved-model"]
    if not weight_limits.fits_one_message(size := stored_size(graph_def)):
        return f"the weights take {weight_limits.gigabytes(size)}, past protobuf's 2 GB", ["saved-model", "checkpoint"]
    return "", list(WRITERS)
