"""model.onnx: what the network was lowered from."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir

from conversion.sources.onnx_file import has_large_weights

ONNX_FILE = "model.onnx"


def write_onnx(model: ir.Model, folder: Path) -> None:
    if has_large_weights(model):
        ir.save(model, folder / ONNX_FILE, external_data=f"{ONNX_FILE}.data")
    else:
        _write_whole(model, folder / ONNX_FILE)


def _write_whole(model: ir.Model, path: Path) -> None:
    """Weight by weight: protobuf reads concatenated messages as their merge, so the file is never whole in memory."""
    weights = dict(model.graph.initializers)
    model.graph.initializers.clear()
    try:
        without_weights = ir.to_proto(model)
    finally:
        model.graph.initializers.update(weights)
    with path.open("wb") as file:
        file.write(without_weights.SerializeToString())
        for name, value in weights.items():
            assert value.const_value is not None
            piece = onnx.ModelProto()
            weight = piece.graph.initializer.add()
            ir.serde.serialize_tensor_into(weight, value.const_value)
            weight.name = name
            file.write(piece.SerializeToString())
