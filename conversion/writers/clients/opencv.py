"""A client that needs OpenCV, and no TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence

from conversion.writers.clients.program import Call, Loader, calls_by_name, python_program
from tf_runtime.contract import node_name
from tf_runtime.manifest import FILE_OF_FORMAT, OPENCV_TARGET, Manifest
from tf_runtime.vectors import Case


def opencv_client(manifest: Manifest, cases: Sequence[Case]) -> str | None:
    """None unless the graph was made for OpenCV, since only then was it verified there."""
    if manifest.target != OPENCV_TARGET:
        return None
    lines = [f"network = cv2.dnn.readNetFromTensorflow({FILE_OF_FORMAT['pb']!r})", "", "def run(feeds, names):"]
    for spec in manifest.contract.required_inputs:
        value = f"feeds[{spec.name!r}]"
        if spec.name in manifest.blobs:
            is_flat = len(spec.shape or ()) == 2
            value += f".reshape({[-1, *manifest.blobs[spec.name]]})" * is_flat + ".transpose(0, 3, 1, 2)"
        lines.append(f"    network.setInput(np.ascontiguousarray({value}), {node_name(spec.name)!r})")
    lines.append(
        "    return {name: network.forward(name.partition(':')[0]).copy() for name in names}  # images as NCHW"
    )

    def run(call: Call) -> str:
        return f"run(feeds, {list(call.outputs)!r})"

    loader = Loader(["import cv2", "import numpy as np"], lines, run)
    return python_program(manifest, cases, loader, calls_by_name(manifest.contract))
