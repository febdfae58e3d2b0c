"""From a PyTorch module to ONNX."""

from __future__ import annotations

import ast
import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from conversion.errors import Unsupported
from conversion.lowering.names import SCOPES
from conversion.sources.pytorch.guards import sizes_may_be_one
from conversion.sources.pytorch.recurrent import OPSET
from conversion.sources.pytorch.stand_ins import StandIns
from conversion.sources.pytorch.translations import TRANSLATIONS
from tf_runtime.errors import first_line, is_our_slip, verbose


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


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    try:
        with quietly():
            yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ and isinstance(cause, torch.onnx.OnnxExporterError):
            cause = cause.__cause__
        if is_our_slip(cause):
            raise cause from None
        advice = " Write a branch on a tensor's value with torch.cond." if "data-dependent" in str(cause) else ""
        raise Unsupported(f"PyTorch cannot export the model: {first_line(cause)}{advice}") from error


def trace(module: torch.nn.Module, inputs: Sequence[torch.Tensor], free_axes: Sequence[Sequence[int]]) -> Any:
    """`module` takes `*inputs`. An axis that the model turns out to fix is left fixed, for the caller to notice."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free_axes)
    # Choosing the best order for an einsum would read, and so fix, the free sizes.
    with _exporting(), torch.no_grad(), torch.backends.opt_einsum.flags(enabled=False), StandIns():
        return torch.export.export(module, tuple(inputs), dynamic_shapes=(shapes,) if inputs else None, strict=False)


def to_onnx(
    program: torch.export.ExportedProgram, wrapper: str = "", translations: Mapping[Any, Any] | None = None
) -> ir.Model:
    """`wrapper` is a prefix to drop from module paths."""
    with (
        _exporting(),
        sizes_may_be_one(),
        torch.no_grad(),
    ):  # as when it was traced, or attention's strides would differ
        # The exporter's optimiser is off: it deletes a + 1e-10 as if it were a + 0.
        table = {**TRANSLATIONS, **(translations or {})}
        exported = torch.onnx.export(
            program, opset_version=OPSET, optimize=False, verbose=False, custom_translation_table=table
        )
    assert exported
    model = exported.model
    RemoveUnusedNodesPass()(model)
    graphs: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for graph in graphs:
        graph.metadata_props.clear()
        for node in ir.traversal.RecursiveGraphIterator(graph):
            scopes = ast.literal_eval(node.metadata_props.get(SCOPES, "[]"))
            node.metadata_props.clear()  # the rest holds source lines and file paths, which a bundle must not give away
            if scopes:
                node.metadata_props[SCOPES] = repr(
                    [scope.removeprefix(wrapper).lstrip(".") for scope in scopes[:-1]] + scopes[-1:]
                )
            for value in node.outputs:
                if not value.is_graph_output():
                    value.shape = None  # the exporter's can be wrong
    return model
