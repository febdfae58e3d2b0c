"""ONNX Runtime, running a model as it is written."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from conversion import weight_limits
from conversion.sources.onnx_examples import Unloadable
from tf_runtime.contract import NUMERIC_DTYPES
from tf_runtime.errors import InputError, as_input_error
from torch2pb_host.disks import temporary_folder

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MAX_HELD_BYTES = 10**8  # of the weights that a session keeps a copy of
_SMALLEST_FED = 1 << 16  # bytes; a smaller constant may be a shape or a scale, which a kernel reads in advance


def weight_bytes(model: ir.Model) -> int:
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    return sum(tensor.nbytes for tensor in weights if tensor is not None)


def is_heavy(model: ir.Model) -> bool:
    return weight_bytes(model) > MAX_HELD_BYTES


class Session:
    """A heavy model's weights are fed like inputs. So all its sessions read the one copy that the model has."""

    def __init__(self, model: Path | ir.Model) -> None:
        self._weights: dict[str, np.ndarray] = {}
        if isinstance(model, ir.Model) and is_heavy(model):
            model = model.clone()
            self._weights = _make_weights_inputs(model.graph)
        self._session = _loaded(model) if isinstance(model, Path) else _loaded_from_memory(model)

    def run(self, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        """Gives every output."""
        return self._session.run(None, self._weights | feeds)


def _make_weights_inputs(graph: ir.Graph) -> dict[str, np.ndarray]:
    arrays = {}
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if tensor is None or tensor.nbytes < _SMALLEST_FED or tensor.dtype.numpy().name not in NUMERIC_DTYPES:
            continue
        arrays[name] = tensor.numpy()
        del graph.initializers[name]
        value.const_value, value.dtype, value.shape = None, tensor.dtype, ir.Shape(arrays[name].shape)
        if not value.is_graph_input():  # old files list their weights there
            graph.inputs.append(value)
    return arrays


def _loaded_from_memory(model: ir.Model) -> InferenceSession:
    if not weight_limits.is_large(weight_bytes(model)):
        return _loaded(ir.to_proto(model).SerializeToString())
    with temporary_folder() as folder:
        ir.save(model, Path(folder, "model.onnx"), external_data="weights")
        return _loaded(Path(folder, "model.onnx"))


def _loaded(model: Path | bytes) -> InferenceSession:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # TensorFlow is starting up beside it
    try:
        with as_input_error("ONNX Runtime, which verification needs here, cannot load the model"):
            return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except InputError as error:
        raise Unloadable(f"{error}\nConvert the PyTorch model instead, or give verify=False (--no-verify).") from error
