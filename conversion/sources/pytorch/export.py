"""From a PyTorch module to ONNX.

`to_onnx` takes the steps of `torch.onnx.export` one by one, through its private interfaces. That lets our
decompositions in, and lets every operator that is missing be found before the first one fails.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript import TracedOnnxFunction
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.onnx._internal._lazy_import import onnxscript_apis
from torch.onnx._internal.exporter import _core, _fx_passes
from torch.onnx._internal.exporter._registration import ONNXRegistry

from conversion.lowering.names import SCOPES
from conversion.sources.pytorch import libraries, packed, refusals  # noqa: F401 (the first two register replacements)
from conversion.sources.pytorch.decompositions import decomposition_table, withdraw_unwanted
from conversion.sources.pytorch.guards import sizes_may_be_one
from conversion.sources.pytorch.older_releases import exporter_mended
from conversion.sources.pytorch.piecewise import decomposed_piecewise
from conversion.sources.pytorch.recurrent import OPSET
from conversion.sources.pytorch.replacing import replacements
from conversion.sources.pytorch.size_arithmetic import round_sizes_in_float64
from conversion.sources.pytorch.stand_ins import StandIns
from conversion.sources.pytorch.translations import TRANSLATIONS
from tf_runtime.errors import verbose

Translations = Mapping[Any, Callable[..., Any]]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporter logs, warns and prints."""
    with contextlib.ExitStack() as stack:
        if not verbose():
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        yield


def trace(
    module: torch.nn.Module, inputs: Sequence[torch.Tensor], free_axes: Sequence[Sequence[int]]
) -> ExportedProgram:
    """`module` takes `*inputs`. An axis that the model turns out to fix is left fixed, for the caller to notice."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free_axes)
    # Choosing the best order for an einsum would read, and so fix, the free sizes.
    plain_einsum = torch.backends.opt_einsum.flags(enabled=False)
    with refusals.of_tracing(module), quietly(), torch.no_grad(), plain_einsum, StandIns(), replacements():
        return torch.export.export(module, tuple(inputs), dynamic_shapes=(shapes,) if inputs else None, strict=False)


def to_onnx(program: ExportedProgram, wrapper: str = "", translations: Translations | None = None) -> ir.Model:
    """`wrapper` is a prefix to drop from module paths."""
    translations = translations or {}
    # Sizes and gradients are treated as when it was traced, or attention's strides would differ.
    with refusals.of_translating(wrapper), quietly(), sizes_may_be_one(), torch.no_grad(), exporter_mended():
        registry = _registry(translations)
        table = decomposition_table(registry, keep=translations)
        program = decomposed_piecewise(program, table, registry) or program.run_decompositions(table)
        _prepare_for_translation(program)
        refusals.require_translations(program, registry, wrapper)
        # The exporter's optimiser is left out: it deletes a + 1e-10 as if it were a + 0.
        model = _core._exported_program_to_onnx_program(program, registry=registry).model
        model = onnxscript_apis.convert_version(model, OPSET)
    RemoveUnusedNodesPass()(model)
    _keep_only_module_paths(model, wrapper)
    refusals.note_calls(model, program)
    return model


@functools.cache
def _exporters_registry() -> ONNXRegistry:
    # Only to learn each translation's domain, which its opset has too, onnxscript would parse the source of them all.
    with mock.patch.object(TracedOnnxFunction, "function_ir", property(lambda function: function.opset), create=True):
        registry = ONNXRegistry.from_torchlib(opset_version=OPSET)
    withdraw_unwanted(registry)
    return registry


def _registry(translations: Translations) -> ONNXRegistry:
    """The user's translations go before ours, and ours before the exporter's."""
    registry = copy.copy(_exporters_registry())
    registry.functions = {name: list(functions) for name, functions in registry.functions.items()}
    for overload, translation in {**TRANSLATIONS, **translations}.items():
        registry.register_op(overload, translation)
    return registry


def _prepare_for_translation(program: ExportedProgram) -> None:
    """Makes every change of type explicit, and takes out checks and dead code."""
    if program.graph_signature.input_tokens:  # they only keep the checks in order
        _remove_effect_tokens(program)
    _fx_passes.insert_type_promotion_nodes(program.graph_module)
    _fx_passes.remove_assertion_nodes(program.graph_module)
    for graph in refusals.graphs_of(program):
        round_sizes_in_float64(graph)
        for check in graph.find_nodes(op="call_function", target=torch.ops.aten._linalg_check_errors.default):
            graph.erase_node(check)  # TensorFlow's solvers make their own
        graph.eliminate_dead_code()


def _keep_only_module_paths(model: ir.Model, wrapper: str) -> None:
    """The exporter's other metadata holds source lines and file paths, which a bundle must not give away."""
    graphs: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for graph in graphs:
        graph.metadata_props.clear()
        for node in ir.traversal.RecursiveGraphIterator(graph):
            scopes = ast.literal_eval(node.metadata_props.get(SCOPES, "[]"))
            node.metadata_props.clear()
            if scopes:
                paths = [scope.removeprefix(wrapper).lstrip(".") for scope in scopes[:-1]]
                node.metadata_props[SCOPES] = repr(paths + scopes[-1:])
            for value in node.outputs:
                if not value.is_graph_output():
                    value.shape = None  # the exporter's can be wrong
