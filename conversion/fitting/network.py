"""A model that has been fitted to its client, and can be lowered."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.util.tensor_util import make_tensor_proto

from conversion.fitting import stops
from conversion.fitting.onnx_nodes import wrap
from conversion.fitting.ports import Fitting
from conversion.graph.serialise import set_attribute, set_shape
from conversion.graph.targets import LITE, LITE_IN_PRECISION, target_named
from conversion.lowering.walk import lower_with_contract
from conversion.request import Outputs
from conversion.sources.size_conditions import Axis, Condition
from conversion.sources.source import Source
from tf_runtime.contract import STRING, Contract, TensorSpec, node_name


class Network:
    old_saved_model = None  # see `writers.bundle.Writable`

    def __init__(self, source: Source, fitting: Fitting, outputs: Outputs, labels: Sequence[str] | None = None) -> None:
        """Changes the source's ONNX graph, so that it takes and gives what the client does."""
        self.source, self.fitting, self.outputs = source, fitting, outputs
        self.labels, self.preprocessing = labels, fitting.preprocessing
        self.own = wrap(source, fitting)
        self.conditions: list[str] = []  # in words: the graph stops with an error unless they hold
        self.stop_unless(source.sizes.required)

    @property
    def onnx(self) -> ir.Model:
        return self.source.model

    def in_full_precision(self) -> Network:
        """The same network, as a frozen graph alone. A condition that one gains holds for both."""
        plain = copy.copy(self)
        plain.outputs = Outputs(target=self.outputs.target, backend=self.outputs.backend)
        return plain

    @property
    def takes_pixels(self) -> bool:
        """Those are finite, so the graph needs no guards against NaN."""
        return self.fitting.preprocessing is not None

    @property
    def has_finite_inputs(self) -> bool:
        """Pixels are. For a target that cannot refuse NaN and infinity, all inputs have to be."""
        return self.takes_pixels or not target_named(self.outputs.target).can_stop

    def stop_unless(self, conditions: Sequence[Condition]) -> None:
        self.conditions += stops.stop_unless(self.source.model, self.own.inputs, conditions, self._axis_name)

    def stop_unless_finite(self, tensors: Collection[str]) -> None:
        names = set(map(node_name, tensors))
        inputs = [value for value in self.source.inputs if value.name in names]
        self.conditions += stops.stop_unless_finite(self.source.model, inputs)

    def lowered(self, target: str) -> tuple[GraphDef, Contract]:
        model, contract = self.source.model, self.fitting.contract
        if self.outputs.backend == "native":
            is_integer = (target, self.outputs.precision) == (LITE.name, "integer")
            graph_def, derived = lower_with_contract(
                model,
                target=LITE_IN_PRECISION.get(self.outputs.precision, LITE).name if target == LITE.name else target,
                bfloat16=self.outputs.precision == "bfloat16",
                finite_inputs=self.takes_pixels or is_integer,
                # OpenCV, which a recipe's clients may use, lacks the operators for this.
                empty_as_one=not self.takes_pixels and self.source.sizes.treat_empty_as_one,
            )
            pairs = zip(contract.outputs, derived.outputs, strict=True)
            contract = replace(contract, outputs=[replace(spec, shape=real.shape) for spec, real in pairs])
        for value, spec in zip(model.graph.outputs, contract.outputs, strict=True):
            value.shape = None if spec.shape is None else ir.Shape(spec.shape)
        if self.outputs.backend == "onnx-tf":  # which reads those shapes
            graph_def = self.lower_plainly(model)
        for spec in self.fitting.ignored:
            graph_def.node.extend(optional_input(spec))
        return graph_def, contract

    def lower_plainly(self, model: ir.Model) -> GraphDef:
        """By the same back end, but in full precision, and for finite inputs."""
        if self.outputs.backend == "native":
            return lower_with_contract(model, target=self.outputs.target, finite_inputs=True, refuse=False)[0]
        from conversion.lowering.onnx_tf.calling import lower_with_onnx_tf

        return lower_with_onnx_tf(model)

    def _axis_name(self, axis: Axis) -> str:
        port = self.fitting.inputs[axis.input]
        return f"{node_name(port.spec.name)}.shape[{port.client_axis(axis.axis)}]"


def optional_input(spec: TensorSpec, usual: np.ndarray | None = None) -> list[NodeDef]:
    """One that nothing reads. It has a default, so that a client may feed it or not."""
    name, shape = node_name(spec.name), [size or 1 for size in spec.shape or ()]
    default = NodeDef(name=f"{name}/default", op="Const")
    if spec.dtype == STRING:
        default.attr["value"].tensor.CopyFrom(make_tensor_proto(np.full(shape, b"", object)))
    else:
        value = (spec.dtype != "bool") if usual is None else usual.item()
        set_attribute(default.attr["value"], "tensor", np.full(shape, value, spec.dtype))
    node = NodeDef(name=name, op="PlaceholderWithDefault", input=[default.name])
    set_shape(node.attr["shape"].shape, spec.shape)
    default.attr["dtype"].type = node.attr["dtype"].type = default.attr["value"].tensor.dtype
    return [default, node]
