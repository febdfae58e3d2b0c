"""Decompose an everyday program node by node. `run_decompositions` traces all of it again, twice, which takes longer
than the rest of the conversion.

Most nodes need no change. A composite operator is traced alone, once for each shape that it meets. An operator that
works in place is exchanged for its plain form, where nothing could see the difference. Any other program is left to
`run_decompositions`, which gives the same operators for these.
"""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import cast

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import Argument
from torch.fx.traceback import NodeSource
from torch.onnx._internal.exporter._registration import ONNXRegistry

from conversion.sources.pytorch.decompositions.table import Decomposition, aten

_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CHECKS = (aten._assert_tensor_metadata.default, aten._assert_scalar.default)  # which are never translated
_OTHER_NAMES = (aten.__and__.Tensor, aten.__or__.Tensor)
# Whatever the table says, since PyTorch has a kernel in Python for each.
_ALWAYS_DECOMPOSED = (aten.native_batch_norm.default, aten.upsample_bilinear2d.default, aten.upsample_bicubic2d.default)
_IN_PLACE = {
    getattr(getattr(aten, f"{name}_"), overload): getattr(getattr(aten, name), overload)
    for overload, names in {
        "default": "relu relu6 leaky_relu elu hardtanh hardsigmoid hardswish silu sigmoid tanh clamp dropout detach",
        "Tensor": "add sub mul div",
    }.items()
    for name in names.split()
}


class _NotEveryday(Exception):
    pass


def decomposed_piecewise(
    program: ExportedProgram, table: Mapping[OpOverload, Decomposition], registry: ONNXRegistry
) -> ExportedProgram | None:
    """None if the program has to be traced again. It is not changed."""
    if not _is_flat(program):
        return None
    fake_mode = next(x.fake_mode for x in map(_value, program.graph.nodes) if isinstance(x, FakeTensor))
    builder = _Builder(table, registry)
    try:
        with fake_mode, enable_python_dispatcher(), _leaving_no_sizes(fake_mode):
            for node in program.graph.nodes:
                builder.add(node)
    except Exception:  # if an operator is at fault, the whole trace will say which
        return None
    results = builder.graph.output_node().all_input_nodes  # each once, and without constants
    if len(results) < len(program.graph_signature.output_specs) or any(node.op == "placeholder" for node in results):
        return None
    signature = copy.deepcopy(program.graph_signature)
    for spec, node in zip(signature.output_specs, results, strict=True):
        spec.arg.name = node.name
    parts = program.state_dict, program.range_constraints, program.module_call_graph, program.example_inputs
    return ExportedProgram(program.graph_module, builder.graph, signature, *parts, program.constants)


def _leaving_no_sizes(fake_mode: FakeTensorMode) -> contextlib.AbstractContextManager[None]:
    """A decomposition that is only tried may make sizes that depend on values, which no node would then account for."""
    return fake_mode.shape_env.ignore_fresh_unbacked_symbols() if fake_mode.shape_env else contextlib.nullcontext()


def _is_flat(program: ExportedProgram) -> bool:
    """Without bodies, state, tensors of a special class, or sizes that depend on values."""
    weights = [*program.state_dict.values(), *program.constants.values()]
    return (
        not any(node.op == "get_attr" or node.meta.get("unbacked_bindings") for node in program.graph.nodes)
        and all(spec.kind == OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs)
        and all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in weights)
        and any(isinstance(_value(node), FakeTensor) for node in program.graph.nodes)
    )


class _Builder:
    def __init__(self, table: Mapping[OpOverload, Decomposition], registry: ONNXRegistry) -> None:
        self.graph = fx.Graph()
        self._table, self._registry = table, registry
        self._new: dict[fx.Node, Argument] = {}  # by the old node
        self._sizes: dict[Hashable, fx.Node] = {}  # by expression, so that each is read or computed once
        self._pieces: dict[str, fx.Graph] = {}

    def add(self, node: fx.Node) -> None:
        if node.op != "call_function":
            same = self._new[node] = self.graph.node_copy(node, self._new.__getitem__)
            same.name = node.name  # a copy avoids names such as `input`, which the signature may have
            return
        target = node.target
        assert callable(target)
        if target in _CHECKS:
            return
        if target in _IN_PLACE and _is_unseen(node):
            target = _IN_PLACE[target]
        if target is operator.getitem and isinstance(results := self._new[node.all_input_nodes[0]], (list, tuple)):
            self._new[node] = results[cast(int, node.args[1])]  # of a composite operator
        elif _is_composite(target):
            self._new[node] = self._inlined(self._piece(target, node), node)
        else:
            self._new[node] = self._call(target, node, self._new, origin=node)

    def _call(
        self, target: Callable[..., object], like: fx.Node, new: Mapping[fx.Node, Argument], origin: fx.Node
    ) -> fx.Node:
        """Adds a node with the arguments and result of `like`, at the place in the model that `origin` has."""
        value = _value(like)
        if isinstance(value, _SIZES) and (known := self._size(value)):
            return known
        self._require_final(target, like)
        node = self.graph.call_function(target, *fx.map_arg((like.args, like.kwargs), new.__getitem__))
        node.meta = {**origin.meta, "val": value, "from_node": [NodeSource(origin)]}
        if isinstance(value, _SIZES):
            self._sizes[value.node.expr] = node
        return node

    def _size(self, size: torch.SymInt | torch.SymFloat | torch.SymBool) -> fx.Node | None:
        """An input's size is read from that input. Read further on, it could keep layers from being fused."""
        if size.node.expr not in self._sizes:
            for node in self.graph.find_nodes(op="placeholder"):
                for axis, own in enumerate(getattr(_value(node), "shape", ())):
                    if isinstance(own, torch.SymInt) and own.node.expr == size.node.expr:
                        reading = self._sizes[own.node.expr] = self.graph.call_function(aten.sym_size.int, (node, axis))
                        reading.meta["val"] = own
                        return reading
        return self._sizes.get(size.node.expr)

    def _require_final(self, target: Callable[..., object], node: fx.Node) -> None:
        """Raises unless `run_decompositions` would leave this call as it is."""
        if isinstance(target, HigherOrderOperator):
            raise _NotEveryday
        if not isinstance(target, OpOverload):  # Python's own, on sizes or tuples
            return
        if target in _ALWAYS_DECOMPOSED or target._schema.is_mutable or not self._registry.is_registered(target):
            raise _NotEveryday
        args, kwargs = fx.map_arg((node.args, node.kwargs), _value)
        if target in self._table and self._table[target](*args, **kwargs) is not NotImplemented:
            raise _NotEveryday

    def _piece(self, target: Callable[..., object], node: fx.Node) -> fx.Graph:
        """The graph of one call, from the node's inputs."""
        inputs = node.all_input_nodes

        def call(*values: Argument) -> object:
            args, kwargs = fx.map_arg((node.args, node.kwargs), lambda x: values[inputs.index(x)])
            return target(*args, **kwargs)

        key = repr((target, fx.map_arg((node.args, node.kwargs), lambda x: (inputs.index(x), _layout(_value(x))))))
        if key not in self._pieces:
            self._pieces[key] = make_fx(call)(*map(_value, inputs)).graph
            self._pieces[key].eliminate_dead_code()
        return self._pieces[key]

    def _inlined(self, piece: fx.Graph, origin: fx.Node) -> Argument:
        operands = (self._new[node] for node in origin.all_input_nodes)
        new = dict(zip(piece.find_nodes(op="placeholder"), operands, strict=True))
        for node in piece.nodes:
            if node.op == "call_function":
                new[node] = self._call(node.target, node, new, origin)
        return fx.map_arg(piece.output_node().args[0], new.__getitem__)


def _value(node: fx.Node) -> Argument:
    return node.meta.get("val")


def _layout(value: Argument) -> Argument:
    return (value.dtype, value.shape, value.stride()) if isinstance(value, torch.Tensor) else value


def _is_composite(target: object) -> bool:
    """Whether PyTorch always spells it with others, as it does each whose result may or may not be a view."""
    if not isinstance(target, OpOverload) or target._schema.is_mutable:
        return False
    is_spelt_with_others = target.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return is_spelt_with_others and (target in _OTHER_NAMES or not _gives_new_tensor(target))


def _gives_new_tensor(target: object) -> bool:
    if not isinstance(target, OpOverload) or torch.Tag.maybe_aliasing_or_mutating in target.tags:
        return False
    return not any(result.alias_info for result in target._schema.returns)


def _is_unseen(change: fx.Node) -> bool:
    """Whether a tensor that is changed in place has no views, no later readers, and the type of the plain result."""
    tensor = change.all_input_nodes[0]
    readers = [node for node in tensor.users if node is not change]
    types = {value.dtype for value in map(_value, change.all_input_nodes) if isinstance(value, torch.Tensor)}
    return (
        (_gives_new_tensor(tensor.target) or tensor.target in (*_IN_PLACE, aten.batch_norm.default))
        and all(node < change and _gives_new_tensor(node.target) for node in readers)
        and (change.target is aten.detach_.default or (len(types) == 1 and types.pop().is_floating_point))
    )
