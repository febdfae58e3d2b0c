"""A PyTorch module, or an exported program, as the source."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from conversion.errors import Unsupported
from conversion.graph.serialise import valid_name
from conversion.request import Model, Translations
from conversion.sources import noise
from conversion.sources.free_axes import ANY_SIZE, batch_axes, read_free_axes
from conversion.sources.pytorch.adapting import AdaptedFlat, adapted
from conversion.sources.pytorch.calling import Arguments, Keys, Method, borrowed, named_tensors
from conversion.sources.pytorch.draws import Draws
from conversion.sources.pytorch.export import quietly, to_onnx
from conversion.sources.pytorch.free_sizes import Tied, export_at_all_sizes
from conversion.sources.pytorch.guards import recorded_conditions, relations
from conversion.sources.pytorch.libraries import usual_arguments, usual_axes
from conversion.sources.pytorch.libraries.yolo import plain_network
from conversion.sources.pytorch.reference import TorchReference, outputs_of, results_of, to_numpy
from conversion.sources.pytorch.tracer import Tracer
from conversion.sources.pytorch.weights import with_weights
from conversion.sources.size_conditions import AcceptedSizes, Axis, Range, sizes_of
from conversion.sources.size_search import needs_a_size_of_one
from conversion.sources.source import Source
from conversion.weight_limits import require_fits_in_memory
from tf_runtime.errors import InputError, abridged, as_input_error


@contextlib.contextmanager
def module_source(request: Model, input_names: Sequence[str] = (), needs_batch: bool = False) -> Iterator[Source]:
    """The example is a tensor, a tuple or list of arguments, or a dict of keyword arguments.

    The free axes may name inputs by the client's `input_names` too. A client that `needs_batch` chooses its size.
    """
    method = request.what if inspect.ismethod(request.what) else None
    module = method.__self__ if method else request.what
    if not isinstance(module, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module or a method of one, but is a {type(module).__name__}")
    with contextlib.ExitStack() as stack:
        module = stack.enter_context(borrowed(stack.enter_context(plain_network(module))))
        if request.weights:
            stack.enter_context(with_weights(module, request.weights))
        ready = stack.enter_context(adapted(module, request.example, request.random))
        module = Method(ready.module, method.__func__).eval() if method else ready.module
        arguments = usual_arguments(module, _arguments(module, ready.example))
        model = _Model(AdaptedFlat(module, arguments, ready.modes), ready.notes)
        free_axes = request.free_axes
        if free_axes is None and request.usual_free_axes:
            free_axes = request.usual_free_axes(model.examples, model.input_names)
        if free_axes is None:
            usual = _with_usual_axes(model, request.translations)
            yield usual or _with_free_batch(model, request.translations, needs_batch)
        else:
            ranges = read_free_axes(free_axes, model.examples, model.input_names, input_names)
            yield model.exported(ranges, list(ranges), request.translations)


def _with_usual_axes(model: _Model, translations: Translations | None) -> Source | None:
    """None if the model is from no library that we know, or does not leave that library's usual axes free."""
    axes = usual_axes(model.flat.model, model.input_names, model.examples)
    with contextlib.suppress(Unsupported):
        return model.exported(dict.fromkeys(axes, ANY_SIZE), axes, translations) if axes else None
    return None


def _with_free_batch(model: _Model, translations: Translations | None, needs_batch: bool) -> Source:
    ranges = batch_axes(model.examples)
    try:
        # An input may have as many rows as the example's batch by chance, so only the first must be free.
        return model.exported(ranges, list(ranges)[:1], translations)
    except Tied as tied:
        if needs_batch:
            raise
        source = model.exported({}, [], translations)
        source.notes.append(f"the model itself fixes its batch size, so it has the example's {tied.origin}".strip())
        return source


def program_source(program: ExportedProgram, request: Model) -> Source:
    """Its free axes are those that it was exported with."""
    if not program.example_inputs:
        raise InputError("the exported program holds no example inputs")
    with quietly():
        module, modes = program.module(check_guards=False), [Draws] if request.random else []
        model = _Model(AdaptedFlat(module, Arguments(*program.example_inputs), modes))
    conditions, sizes = recorded_conditions(program), sizes_of(model.examples)
    # The tracer takes sizes to be 2 or more, and operators add guards to that effect, which mean nothing.
    required = [condition for condition in conditions if not needs_a_size_of_one(condition, [], sizes)]
    required = list(dict.fromkeys([*relations(program), *required]))
    return model.source(program, to_onnx(program, translations=request.translations), AcceptedSizes(required))


def _arguments(module: nn.Module, args: object) -> Arguments:
    args = pytree.tree_map_only(np.ndarray, torch.tensor, args)
    parameters = inspect.signature(module.forward).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if isinstance(args, Mapping) and (takes_any or set(args) <= set(parameters)):
        return Arguments((), args)
    return Arguments(tuple(args) if isinstance(args, (tuple, list)) else (args,), {})


class _Model:
    """A module that is known to take its example, and to give the same tensors each time."""

    def __init__(self, flat: AdaptedFlat, notes: Sequence[str] = ()) -> None:
        self.flat, self.notes, module, arguments = flat, notes, flat.model, flat.arguments
        require_fits_in_memory(sum(t.nbytes for t in itertools.chain(module.parameters(), module.buffers())))
        if not arguments.tensors:
            raise InputError("the example must hold tensors, alone or in tuples, lists and dicts")
        with as_input_error("the example does not fit the model's forward()"):
            signature = inspect.signature(module.forward)
            positional = (signature.bind_partial if arguments.kwargs else signature.bind)(*arguments.args).arguments
        keys = {id(tensor): keys for keys, tensor in named_tensors({**positional, **arguments.kwargs})}
        self.input_names = _names([keys[id(tensor)] for tensor in arguments.tensors], "input")
        self.examples = [to_numpy(tensor) for tensor in arguments.tensors]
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
                + ("" if Draws in self.flat.modes else f" {noise.OPTION}")
            )

    def exported(
        self, ranges: Mapping[Axis, Range], wanted: Sequence[Axis], translations: Translations | None
    ) -> Source:
        """The model is refused unless the `wanted` axes stay free."""
        tracer = Tracer(self.flat, self.examples, len(self.results), list(ranges))
        export = export_at_all_sizes(tracer, ranges, wanted, self.input_names, translations)
        return self.source(export.program, export.model, export.sizes)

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
        notes = list(self.notes)
        if constants:
            notes.append(f"left out, as constants that are not tensors: {abridged(_names(constants, 'output'))}")
        noise.name_draws(model, allowed=Draws in self.flat.modes)
        output_names = _names(outputs, "output", self.input_names)
        return Source(model, TorchReference(self.flat, program, model), self.input_names, output_names, sizes, notes)


def _names(paths: Iterable[Keys], default: str, taken: Sequence[str] = ()) -> list[str]:
    names = [valid_name("_".join([default, *path] if not path or path[0].isdigit() else path)) for path in paths]
    return [f"{name}_{default}" if name in taken else name for name in names]
