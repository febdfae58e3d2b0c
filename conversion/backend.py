"""The standard `onnx.backend` interface: `prepare(model).run(inputs)`, computed by TensorFlow."""

from __future__ import annotations

import atexit
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx.backend import base
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion.graph import Tensor
from conversion.graph.compatibility import obstacles_by_release
from conversion.graph.targets import DEFAULT_TARGET
from conversion.lowering.names import node_names
from conversion.lowering.onnx_values import fed_inputs
from conversion.lowering.refusals import Refused
from conversion.lowering.walk import lower
from tf_runtime import InputError
from tf_runtime.child import TensorFlow
from tf_runtime.needs import require_able


@functools.cache
def _tensorflow(python: str | None) -> TensorFlow:
    child = TensorFlow(python)
    atexit.register(child.close)
    return child


class Prepared(base.BackendRep):
    """Inputs that an operator needs as constants, such as axes, are taken from each call. Data is always fed."""

    def __init__(self, model: onnx.ModelProto, python: str | None, target: str) -> None:
        self._model, self._python, self._target = ir.from_proto(model), python, target
        self._inputs = fed_inputs(self._model)
        self._constant_inputs: set[str] = set()
        self._graph = self._lower({})

    def run(
        self, inputs: Sequence[ArrayLike] | Mapping[str, ArrayLike] | np.ndarray, **_: object
    ) -> tuple[np.ndarray, ...]:
        names = [value.name or "" for value in self._inputs]
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(names, [inputs] if isinstance(inputs, np.ndarray) else inputs, strict=False))
        if missing := [name for name in names if name not in inputs]:
            raise InputError(f"no value was given for {', '.join(missing)}")
        graph = self._graph
        while graph is None:
            graph = self._lower({name: np.asarray(inputs[name]) for name in self._constant_inputs})
        nodes, outputs = node_names(self._model.graph), self._model.graph.outputs
        pairs = zip(self._inputs, names, strict=True)
        feeds = {nodes[value]: inputs[name] for value, name in pairs if name not in self._constant_inputs}
        tensorflow = _tensorflow(self._python)
        require_able(tensorflow.version, obstacles_by_release(graph))
        tensorflow.open(graph.SerializeToString())
        results = tensorflow.run(feeds, [nodes[value] for value in outputs])
        return base.namedtupledict("Outputs", [value.name or "" for value in outputs])(*map(np.array, results))

    def _lower(self, constants: dict[str, np.ndarray]) -> GraphDef | None:
        """None if more inputs turn out to be needed as constants."""
        try:
            return lower(self._model, constants, target=self._target)
        except Refused as refusal:
            needed = {name for tensor in refusal.needed for name in _options_behind(tensor)}
            if needed <= self._constant_inputs:
                raise
            self._constant_inputs |= needed
            return None


def _options_behind(tensor: Tensor) -> set[str]:
    """The inputs whose values, rather than shapes, decide `tensor`."""
    names, seen, pending = set(), set(), [(tensor, False)]
    while pending:
        tensor, shape_only = item = pending.pop()
        if item not in seen:
            seen.add(item)
            if tensor.op == "Placeholder" and not shape_only:
                names.add(tensor.name or "")
            for index, x in enumerate(tensor.inputs):  # of a shape, later operands say how the first is reshaped
                reshapes = tensor.op in ("Reshape", "StridedSlice", "Tile", "Pad", "PadV2") and index > 0
                pending.append((x, tensor.op == "Shape" or (shape_only and not reshapes)))
    return names


class Backend(base.Backend):
    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        runtime: str | None = None,
        target: str = DEFAULT_TARGET,
        **_: object,
    ) -> Prepared:
        """`runtime` is the Python interpreter whose TensorFlow runs the graph."""
        return Prepared(model, runtime, target)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[ArrayLike],
        device: str = "CPU",
        outputs_info: object = None,
        **options: Any,
    ) -> tuple[np.ndarray, ...]:
        described = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in zip(filter(None, node.input), map(np.asarray, inputs), strict=True)
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", described, outputs), opset_imports=[opset]
        )
        return cls.run_model(model, inputs, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
supports_device, is_compatible = Backend.supports_device, Backend.is_compatible
