"""model.onnx: what the network was lowered from."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir

from conversion import weight_limits
from conversion.sources.onnx_sessions import weight_bytes
from conversion.writers.wire import as_field

ONNX_FILE = "model.onnx"


def write_onnx(model: ir.Model, folder: Path) -> None:
    if weight_limits.is_large(weight_bytes(model)):
        ir.save(model, folder / ONNX_FILE, external_data=f"{ONNX_FILE}.data")
    else:
        _write_whole(model, folder / ONNX_FILE)


def _write_whole(model: ir.Model, path: Path) -> None:
    """Weight by weight, so that the file is never whole in memory."""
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
            initialiser = as_field(onnx.GraphProto, "initializer", *_in_pieces(value.const_value, name))
            file.writelines(as_field(onnx.ModelProto, "graph", *initialiser))


def _in_pieces(tensor: ir.TensorProtocol, name: str) -> list[bytes]:
    if tensor.dtype == ir.DataType.STRING:  # which has no raw form
        whole = ir.serde.serialize_tensor(tensor)
        whole.name = name
        return [whole.SerializeToString()]
    description = onnx.TensorProto(name=name, dims=tensor.shape.numpy(), data_type=tensor.dtype.value)
    return [description.SerializeToString(), *as_field(onnx.TensorProto, "raw_data", tensor.tobytes())]
