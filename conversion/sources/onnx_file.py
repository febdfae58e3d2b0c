"""An .onnx file as the source. ONNX Runtime stands in for PyTorch as the reference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnx_ir as ir

from conversion.graph.serialise import require_below_limit
from conversion.lowering.names import node_names
from conversion.lowering.onnx_values import declared_shape, fed_inputs, numpy_type
from conversion.lowering.validity import malformed_nodes
from conversion.sources import onnx_rounding
from conversion.sources.source import LAYERS, Reference, Rounding, Source
from tf_runtime.errors import InputError, as_input_error

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def read_onnx(path: Path) -> ir.Model:
    """ONNX's loader refuses external weights that lie outside the model's folder."""
    with as_input_error(f"cannot read {path} as ONNX"):
        proto = onnx.load(path, "protobuf", load_external_data=False)
        if not proto.graph.output:
            raise ValueError("it has no outputs")
        sizes = (math.prod(t.dims) * ir.DataType(t.data_type).bitwidth // 8 for t in proto.graph.initializer)
        require_below_limit(sum(sizes))
        if cause := next(malformed_nodes(proto), None):
            raise InputError(f"{path} is invalid ONNX: {cause}")
        onnx.load_external_data_for_model(proto, str(path.absolute().parent))
        return _without_proto(proto)


def _without_proto(proto: onnx.ModelProto) -> ir.Model:
    """A message frees nothing until all of it goes, and every read of its weights is a copy. So they move to arrays."""
    arrays = {t.name: ir.serde.deserialize_tensor(t).numpy() for t in proto.graph.initializer if t.raw_data}
    for tensor in proto.graph.initializer:
        tensor.ClearField("raw_data")
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    for name, array in arrays.items():
        model.graph.initializers[name].const_value = ir.tensor(array, name=name)
    return model


def onnx_runtime(model: Path | bytes) -> InferenceSession:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # the model as written
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # TensorFlow is starting up beside it
    with as_input_error("ONNX Runtime, which verification needs here, cannot load the model"):
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_source(path: Path, examples: Sequence[np.ndarray] | None = None) -> Source:
    model = read_onnx(path)
    names = node_names(model.graph)
    inputs, outputs = [names[value] for value in fed_inputs(model)], [names[value] for value in model.graph.outputs]
    return Source(model, OnnxReference(path, model, examples), inputs, outputs)


class OnnxReference(Reference):
    name, defines_nan = "ONNX Runtime", False

    def __init__(self, path: Path, model: ir.Model, examples: Sequence[np.ndarray] | None) -> None:
        self._path, self._examples = path, list(examples or ())
        self._layers = _layers(model)
        self._declared = [(value.name or "", value.dtype, declared_shape(value)) for value in fed_inputs(model)]
        for name, dtype, shape in self._declared:
            if dtype is None or shape is None:
                raise InputError(f"the input {name} must be a tensor of known rank")
        self._sessions: dict[tuple[bool, bool], InferenceSession] = {}

    def examples(self) -> list[np.ndarray]:
        """Made up, unless the user gave some. Free axes are tried at a few sizes, until the model takes one."""
        for size in () if self._examples else (33, 64, 224):
            self._examples = self._made_up(size)
            try:
                self.run(self._examples)
                break
            except InputError as error:
                if size == 224:
                    raise InputError(f"{error}\nIf it needs particular inputs, give some with --example.") from None
        return self._examples

    def _made_up(self, size: int) -> list[np.ndarray]:
        random, examples = np.random.default_rng(0), []
        for _, code, declared in self._declared:
            shape = [(size if axis else 2) if n is None else n for axis, n in enumerate(declared or ())]
            dtype = numpy_type(code or 0)
            if dtype.kind == "f":
                examples.append(np.asarray(random.normal(size=shape), dtype))
            else:
                examples.append(np.asarray(random.integers(256 if dtype == np.uint8 else 2, size=shape), dtype))
        return examples

    def run(self, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> list[np.ndarray]:
        return self._run(inputs, rounding, shows_layers=False)

    def layer_inputs(self, inputs: Sequence[np.ndarray], rounding: Rounding | None = None) -> dict[ir.Node, np.ndarray]:
        results = self._run(inputs, rounding, shows_layers=True)
        return dict(zip(self._layers, results[len(results) - len(self._layers) :], strict=True))

    def _run(self, inputs: Sequence[np.ndarray], rounding: Rounding | None, shows_layers: bool) -> list[np.ndarray]:
        variant = rounding is not None, shows_layers
        if variant not in self._sessions:
            self._sessions[variant] = self._session(*variant)
        with as_input_error("ONNX Runtime cannot run the model"):
            feeds = {name: array for (name, *_), array in zip(self._declared, inputs, strict=True)}
            return self._sessions[variant].run(None, feeds | (onnx_rounding.feeds(rounding) if rounding else {}))

    def _session(self, rounds_otherwise: bool, shows_layers: bool) -> InferenceSession:
        if not (rounds_otherwise or shows_layers):
            return onnx_runtime(self._path)
        model = read_onnx(self._path)  # the first copy has been fitted to the client by now
        if rounds_otherwise:
            onnx_rounding.round_otherwise(model)
        for index, layer in enumerate(_layers(model) if shows_layers else ()):
            copy = ir.node("Identity", layer.inputs[:1], outputs=[ir.val(f"torch2pb/layer_{index}")])
            model.graph.append(copy)
            model.graph.outputs.append(copy.outputs[0])
        return onnx_runtime(ir.to_proto(model).SerializeToString())


def _layers(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.op_type in LAYERS]
