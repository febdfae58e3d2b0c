"""A PyTorch module, or an exported program, as the source."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from conversion.errors import Unsupported
from conversion.graph.serialise import require_below_limit, valid_name
from conversion.lowering.onnx_values import declared_shape
from conversion.request import FreeAxes, Translations
from conversion.sources.pytorch.branches import Accounting, Trace
from conversion.sources.pytorch.calling import Arguments, Flat, Keys, borrowed, named_tensors
from conversion.sources.pytorch.export import quietly, to_onnx, trace
from conversion.sources.pytorch.free_axes import batch_axes, read_free_axes
from conversion.sources.pytorch.guards import Guards, Range, recorded_conditions, relations, result_shape, traced_sizes
from conversion.sources.pytorch.reference import TorchReference, outputs_of, results_of, to_numpy
from conversion.sources.size_conditions import AcceptedSizes, Axis, Condition, Sizes, shapes_at, sizes_of
from conversion.sources.size_search import needs_a_size_of_one, tied_to
from conversion.sources.source import Source, resized
from tf_runtime.comparison import compare
from tf_runtime.errors import InputError, abridged, as_input_error

_VALUES_TO_RUN = 1 << 22  # or a few times the example's, if that is more
_VALUES_TO_TRACE = 1 << 31  # a trace reads none of them


@contextlib.contextmanager
def module_source(
    module: object,
    args: object,
    dynamic_axes: FreeAxes | None = None,
    input_names: Sequence[str] | None = None,
    translations: Translations | None = None,
) -> Iterator[Source]:
    """`args` is a tensor, a tuple or list of arguments, or a dict of keyword arguments."""
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise InputError(f"the model must be a torch.nn.Module that is not scripted, but is a {type(module).__name__}")
    with borrowed(module) as borrowed_module:
        model = _Model(borrowed_module, _arguments(module, args))
        if dynamic_axes is None:
            ranges = batch_axes(model.examples)
        else:
            ranges = read_free_axes(dynamic_axes, model.examples, model.input_names, input_names or ())
        # An input may have as many rows as the example's batch by chance, so by default only the first must be free.
        wanted = list(ranges)[:1] if dynamic_axes is None else list(ranges)
        yield _Exporter(model, ranges, wanted).source(translations)


def program_source(program: ExportedProgram, translations: Translations | None = None) -> Source:
    """Its free axes are those that it was exported with."""
    if not program.example_inputs:
        raise InputError("the exported program holds no example inputs")
    with quietly():
        model = _Model(program.module(check_guards=False), Arguments(*program.example_inputs))
    conditions, sizes = recorded_conditions(program), sizes_of(model.examples)
    # The tracer takes sizes to be 2 or more, and operators add guards to that effect, which mean nothing.
    required = [condition for condition in conditions if not needs_a_size_of_one(condition, [], sizes)]
    required = list(dict.fromkeys([*relations(program), *required]))
    return model.source(program, to_onnx(program, translations=translations), AcceptedSizes(required))


def _arguments(module: nn.Module, args: object) -> Arguments:
    args = pytree.tree_map_only(np.ndarray, torch.tensor, args)
    parameters = inspect.signature(module.forward).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if isinstance(args, Mapping) and (takes_any or set(args) <= set(parameters)):
        return Arguments((), args)
    return Arguments(tuple(args) if isinstance(args, (tuple, list)) else (args,), {})


class _Model:
    """A module that is known to take its example, and to give the same tensors each time."""

    def __init__(self, module: nn.Module, arguments: Arguments) -> None:
        require_below_limit(sum(t.nbytes for t in itertools.chain(module.parameters(), module.buffers())))
        if not arguments.tensors:
            raise InputError("the example must hold tensors, alone or in tuples, lists and dicts")
        with as_input_error("the example does not fit the model's forward()"):
            signature = inspect.signature(module.forward)
            positional = (signature.bind_partial if arguments.kwargs else signature.bind)(*arguments.args).arguments
        keys = {id(tensor): keys for keys, tensor in named_tensors({**positional, **arguments.kwargs})}
        self.input_names = _names([keys[id(tensor)] for tensor in arguments.tensors], "input")
        self.examples = [to_numpy(tensor) for tensor in arguments.tensors]
        self.flat = Flat(module, arguments)
        self.results = results_of(self.flat, self.examples)
        self._require_repeatable()

    def _require_repeatable(self) -> None:
        first = [to_numpy(leaf) for _, leaf in self.results if isinstance(leaf, torch.Tensor)]
        if not first:
            raise InputError("the model returns no tensors")
        again = outputs_of(self.flat, self.examples)
        if len(first) != len(again) or not all(map(np.array_equal, first, again, itertools.repeat(True))):
            raise Unsupported(
                "the model is random, or keeps state: two calls in eval mode gave different results. "
                "A common cause is F.dropout without training=self.training."
            )

    def axis_name(self, axis: Axis) -> str:
        return axis.named(self.input_names)

    def source(self, program: ExportedProgram, model: ir.Model, sizes: AcceptedSizes) -> Source:
        outputs, constants = [], []
        for keys, leaf in self.results:
            if isinstance(leaf, torch.Tensor) or keys in self.flat.computed_numbers:
                outputs.append(keys)
            elif isinstance(leaf, (numbers.Number, str, torch.dtype, torch.device)):
                constants.append(keys)
            elif leaf is not None:
                [name] = _names([keys], "output")
                raise Unsupported(f"the result {name} is a {type(leaf).__name__}, and a client can fetch tensors only")
        notes = (
            [f"left out, as constants that are not tensors: {abridged(_names(constants, 'output'))}"]
            if constants
            else []
        )
        output_names = _names(outputs, "output", self.input_names)
        return Source(model, TorchReference(self.flat, program, model), self.input_names, output_names, sizes, notes)


class _Exporter:
    def __init__(self, model: _Model, ranges: Mapping[Axis, Range], wanted: Sequence[Axis]) -> None:
        """The model is refused unless the `wanted` axes stay free."""
        self.model, self.ranges, self.wanted = model, ranges, wanted
        self.example_sizes = sizes_of(model.examples)
        # At a size of 1, broadcasting and squeeze() would mean something else.
        self.sizes = {axis: max(size, 2) if axis in ranges else size for axis, size in self.example_sizes.items()}

    def source(self, translations: Translations | None) -> Source:
        self._require_traceable_sizes()
        first = self._trace(self._inputs_at(self.sizes))
        self._require_free(first, {axis for axis, size in traced_sizes(first.program).items() if isinstance(size, int)})
        accounting = Accounting(self, first, self.ranges, self.model.axis_name)
        accounting.of_branches()
        for axis in self.ranges:
            if self._branches_when_empty(axis, first, accounting.accepted):
                accounting.accepted.required.append(Condition(f"{axis} >= 1"))
        model = to_onnx(first.program, "model", translations)
        shapes = [declared_shape(value) or [] for value in model.graph.inputs]
        self._require_free(first, {axis for axis in self.ranges if shapes[axis.input][axis.axis] is not None})
        accounting.of_operators(relations(first.program))
        return self.model.source(first.program, model, accounting.accepted)

    def _branches_when_empty(self, axis: Axis, traced: Trace, accepted: AcceptedSizes) -> bool:
        """The tracer takes sizes to be positive, and so never sees `if x.numel() == 0`. Trying that costs little."""
        sizes = {**self.sizes, **dict.fromkeys(tied_to(axis, relations(traced.program), self.sizes), 0)}
        if not accepted.allow(sizes):
            return False
        inputs = self._inputs_at(sizes)
        try:
            expected = outputs_of(self.model.flat, inputs)
        except InputError:
            return False
        count = len(traced.program.graph_signature.user_outputs)
        shapes = [result_shape(traced.program, index, sizes) for index in range(count)]
        if shapes == [list(x.shape) for x in expected] and not any(x.size for x in expected):
            return False
        try:
            with quietly():
                as_traced = Flat(traced.program.module(check_guards=False), Arguments(tuple(self._tensors(inputs)), {}))
            actual = outputs_of(as_traced, inputs)
        except InputError:
            return True
        return len(actual) != len(expected) or any(
            compare(*pair).problem for pair in zip(actual, expected, strict=True)
        )

    @staticmethod
    def _tensors(inputs: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return [torch.from_numpy(np.require(x, requirements=["C", "W"])) for x in inputs]

    def _require_traceable_sizes(self) -> None:
        grown = [axis for axis in self.ranges if self.sizes[axis] != self.example_sizes[axis]]
        if grown:
            try:
                results_of(self.model.flat, self._inputs_at(self.sizes))
            except InputError as error:
                message = self._tied(grown[0], self.example_sizes[grown[0]], "")
                raise Unsupported(f"{message}\nAt another size, {error}") from error

    def _require_free(self, traced: Trace, fixed: set[Axis]) -> None:
        for axis in self.wanted:
            if axis in fixed:
                raise Unsupported(self._tied(axis, self.sizes[axis], traced.guards.origin_of_fixing(axis)))

    def _tied(self, axis: Axis, size: int, origin: str) -> str:
        what = f"size {size} along axis {axis.axis}" if axis.axis else f"a batch size of {size}"
        cause = f",\n  {origin}\n" if origin else ", perhaps by a number written into a view or reshape. "
        return (
            f"the model is tied to {what} of its input {self.model.input_names[axis.input]}{cause}"
            "Name the axes that are free with dynamic_axes (--dynamic-axes), "
            "or give none, dynamic_axes={} (--fixed-shape), to convert it at this size."
        )

    def _inputs_at(self, sizes: Sizes) -> list[np.ndarray]:
        examples = self.model.examples
        return [resized(x, shape) for x, shape in zip(examples, shapes_at(sizes, examples), strict=True)]

    def _trace(self, inputs: Sequence[np.ndarray]) -> Trace:
        free = [[axis.axis for axis in self.ranges if axis.input == index] for index in range(len(inputs))]
        guards = Guards()
        with guards.watching():
            program = trace(self.model.flat, self._tensors(inputs), free)
        guards.attach(program)
        return Trace(program, guards, sizes_of(inputs))

    def _count(self, sizes: Sizes) -> int:
        return sum(map(math.prod, shapes_at(sizes, self.model.examples)))

    def trace(self, sizes: Sizes) -> Trace | None:
        if self._count(sizes) > _VALUES_TO_TRACE:
            return None
        shapes = shapes_at(sizes, self.model.examples)
        try:
            return self._trace([np.empty(shape, x.dtype) for shape, x in zip(shapes, self.model.examples, strict=True)])
        except (Unsupported, MemoryError):
            return None

    def runs(self, sizes: Sizes) -> bool | None:
        if self._count(sizes) > max(_VALUES_TO_RUN, 4 * self._count(self.sizes)):
            return None
        try:
            return len(results_of(self.model.flat, self._inputs_at(sizes))) == len(self.model.results)
        except InputError:
            return False


def _names(paths: Iterable[Keys], default: str, taken: Sequence[str] = ()) -> list[str]:
    names = [valid_name("_".join([default, *path] if not path or path[0].isdigit() else path)) for path in paths]
    return [f"{name}_{default}" if name in taken else name for name in names]
