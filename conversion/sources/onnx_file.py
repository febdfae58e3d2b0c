"""An .onnx file as the source. ONNX Runtime stands in for PyTorch as the reference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from conversion import weight_limits
from conversion.lowering.names import OWN_DOMAIN, node_names
from conversion.lowering.onnx_values import fed_inputs
from conversion.lowering.validity import malformed_nodes
from conversion.request import Model
from conversion.sources import onnx_rounding
from conversion.sources.free_axes import range_conditions, read_free_axes
from conversion.sources.noise import feed_tables, name_draws
from conversion.sources.onnx_editing import cut, fix_sizes
from conversion.sources.onnx_examples import Examples
from conversion.sources.onnx_ranks import settle_ranks
from conversion.sources.onnx_sessions import Session, is_heavy
from conversion.sources.size_conditions import AcceptedSizes
from conversion.sources.source import DYNAMIC_QUANTISER, LAYERS, Reference, Rounding, Source
from tf_runtime.errors import InputError, as_input_error


def read_onnx(path: Path) -> ir.Model:
    with as_input_error(f"cannot read {path} as ONNX"):
        proto = onnx.load(path, "protobuf", load_external_data=False)
        if not proto.graph.output:
            raise ValueError("it has no outputs")
        sizes = (math.prod(t.dims) * ir.DataType(t.data_type).bitwidth // 8 for t in proto.graph.initializer)
        weight_limits.require_fits_in_memory(sum(sizes))
        if cause := next(malformed_nodes(proto), None):
            raise InputError(f"{path} is invalid ONNX: {cause}")
        _require_weights_within(proto, path.absolute().parent)
        onnx.load_external_data_for_model(proto, str(path.absolute().parent))
        return _without_proto(proto)


def _require_weights_within(proto: onnx.ModelProto, folder: Path) -> None:
    """Older releases of ONNX's loader follow a link out of the model's folder."""
    for tensor in onnx.external_data_helper._get_all_tensors(proto):
        for entry in tensor.external_data:
            if entry.key == "location" and not (folder / entry.value).resolve().is_relative_to(folder.resolve()):
                raise ValueError(f"its weights in {entry.value} lie outside its folder")


def _without_proto(proto: onnx.ModelProto) -> ir.Model:
    """A message frees nothing until all of it goes, and every read of its weights is a copy. So they move to arrays."""
    arrays = {t.name: ir.serde.deserialize_tensor(t).numpy() for t in proto.graph.initializer if t.raw_data}
    for tensor in proto.graph.initializer:
        tensor.ClearField("raw_data")
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    for name, array in arrays.items():
        model.graph.initializers[name].const_value = ir.tensor(array, name=name)
    return model


def onnx_source(path: Path, request: Model, input_names: Sequence[str] = ()) -> Source:
    """The free axes may name inputs by the client's `input_names` too."""
    model, given = read_onnx(path), _arrays(request.example)
    is_cut = bool(request.onnx_inputs or request.onnx_outputs)
    if is_cut:
        cut(model, request.onnx_inputs or (), request.onnx_outputs or (), given)
    name_draws(model, request.random)
    names = node_names(model.graph)
    inputs, outputs = [names[value] for value in fed_inputs(model)], [names[value] for value in model.graph.outputs]

    def reference() -> OnnxReference:
        """For the model as it now is."""
        is_edited = is_cut or request.free_axes is not None or OWN_DOMAIN in model.opset_imports
        return OnnxReference(model.clone() if is_edited or is_heavy(model) else path, model, given)

    sizes, notes = AcceptedSizes(), []
    if request.free_axes is not None:
        examples = reference().examples()
        ranges = read_free_axes(request.free_axes, examples, inputs, input_names)
        fix_sizes(model, examples, ranges, is_given=bool(given))
        sizes = AcceptedSizes(range_conditions(ranges))
    if any(node.op_type == "If" for node in model.graph.all_nodes()):
        original = reference()
        notes = settle_ranks(model, lambda: reference().run(original.examples()))
    return Source(model, reference(), inputs, outputs, sizes, notes)


def _arrays(example: object) -> list[np.ndarray]:
    if example is None:
        return []
    return list(map(np.asarray, example if isinstance(example, (tuple, list)) else [example]))


class OnnxReference(Reference):
    name, defines_nan = "ONNX Runtime", False

    def __init__(self, saved: Path | ir.Model, model: ir.Model, given: Sequence[np.ndarray]) -> None:
        """`saved` holds what `model` is now, before it is fitted to the client."""
        self._saved, self._maker = saved, Examples(model, given)
        self._layers = _layers(model)
        self._inputs = [value.name or "" for value in fed_inputs(model)]
        self._examples: list[np.ndarray] = []
        self._sessions: dict[tuple[bool, bool], Session] = {}

    def examples(self) -> list[np.ndarray]:
        self._examples = self._examples or self._maker.first(self.run)
        return self._examples

    def other_examples(self) -> list[list[np.ndarray]]:
        return list(self._maker.of_switches(self.run))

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
            feeds = dict(zip(self._inputs, inputs, strict=True))
            return self._sessions[variant].run(feeds | (onnx_rounding.feeds(rounding) if rounding else {}))

    def _session(self, rounds_otherwise: bool, shows_layers: bool) -> Session:
        if isinstance(self._saved, ir.Model):
            model = self._saved.clone()
            feed_tables(model)
        elif rounds_otherwise or shows_layers:
            model = read_onnx(self._saved)
        else:
            return Session(self._saved)
        if rounds_otherwise:
            onnx_rounding.round_otherwise(model)
        for index, layer in enumerate(_layers(model) if shows_layers else ()):
            copy = ir.node("Identity", layer.inputs[:1], outputs=[ir.val(f"torch2pb/layer_{index}")])
            model.graph.append(copy)
            model.graph.outputs.append(copy.outputs[0])
        return Session(model)


def _layers(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.op_type in LAYERS or node.op_type == DYNAMIC_QUANTISER]
