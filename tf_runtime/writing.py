"""The files that only TensorFlow itself can write. The child does it for `conversion.writers`; serving needs none."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Sequence

import numpy as np

from .errors import disk_fault
from .graphs import Graph, new_session, tensorflow


def convert_to_lite(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], path: Path) -> list[str] | None:
    """Gives None once the file is written, or else the operators that the converter complained of."""
    tensor = graph.session.graph.get_tensor_by_name
    try:
        converter = tensorflow().compat.v1.lite.TFLiteConverter.from_session(
            graph.session, [tensor(name) for name in inputs], [tensor(name) for name in outputs]
        )
        converter.canonicalizing_inf_as_min_max_float = False  # or a mask's -inf would become a finite number
        model = converter.convert()
    except Exception as error:  # it raises several kinds, whose messages are pages of MLIR
        if disk_fault(error):
            raise
        return sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
    path.write_bytes(model)
    return None


def write_variables(names: Sequence[str], values: Sequence[np.ndarray], prefix: str) -> None:
    """A checkpoint's index and data files."""
    tf = tensorflow().compat.v1
    with tf.Graph().as_default(), new_session() as session:
        holders = [tf.placeholder(value.dtype) for value in values]
        save = tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=holders)
        session.run(save, dict(zip(holders, values)))


def merge_variables(parts: Sequence[str], prefix: str) -> None:
    """Makes the checkpoints at the prefixes `parts` the shards of one."""
    tf = tensorflow().compat.v1
    with tf.Graph().as_default(), new_session() as session:
        session.run(
            tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False)
        )
