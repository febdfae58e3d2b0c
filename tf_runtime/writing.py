"""The files that only TensorFlow itself can write. The child does it for `conversion.writers`; serving needs none."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence

import numpy as np

from .errors import as_input_error
from .graphs import Graph, new_session, tensorflow


def write_lite(
    graph: Graph, inputs: Sequence[str], outputs: Sequence[str], calibration: Sequence[np.ndarray], path: Path
) -> None:
    """With a `calibration` batch for each input, weights and activations become int8, but not inputs and outputs."""

    def one_by_one() -> Iterator[list[np.ndarray]]:
        for example in zip(*calibration):
            yield [value[None] for value in example]

    tf = tensorflow()
    with as_input_error("TensorFlow Lite cannot convert the graph"):
        tensor = graph.session.graph.get_tensor_by_name
        converter = tf.compat.v1.lite.TFLiteConverter.from_session(
            graph.session, [tensor(name) for name in inputs], [tensor(name) for name in outputs]
        )
        converter.canonicalizing_inf_as_min_max_float = False  # or a mask's -inf would become a finite number
        if calibration:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = one_by_one
        model = converter.convert()
    path.write_bytes(model)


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
