"""model.ckpt.*: a TensorFlow 1 checkpoint with real variables, for `import_meta_graph` and `restore`."""

from __future__ import annotations

from pathlib import Path

from google.protobuf import text_format

from conversion.graph.tensorflow_messages import CheckpointState
from conversion.writers.converted import Converted
from conversion.writers.variables import move_to_variables, reference_variable
from tf_runtime.child import TensorFlow
from tf_runtime.manifest import FILE_OF_FORMAT
from tf_runtime.meta_graphs import TABLE_INITIALISERS


def write_checkpoint(converted: Converted, folder: Path, tensorflow: TensorFlow) -> None:
    path = folder / FILE_OF_FORMAT["checkpoint"]
    prefix = path.with_suffix("")
    meta_graph = move_to_variables(converted.graph_def, reference_variable, prefix, tensorflow)
    if converted.contract.initialiser:  # where `tf.tables_initializer` looks
        meta_graph.collection_def[TABLE_INITIALISERS].node_list.value.append(converted.contract.initialiser)
    path.write_bytes(meta_graph.SerializeToString(deterministic=True))
    state = CheckpointState(model_checkpoint_path=prefix.name, all_model_checkpoint_paths=[prefix.name])
    (folder / "checkpoint").write_text(text_format.MessageToString(state))
