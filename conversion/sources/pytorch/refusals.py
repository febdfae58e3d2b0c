"""Why a model cannot be exported, in its author's terms: the operator, the module and the source line."""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from unittest import mock

import onnx_ir as ir
import torch
from torch import fx, nn
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.onnx._internal.exporter import _core, _dispatching
from torch.onnx._internal.exporter._registration import ONNXRegistry

from conversion.errors import Unsupported
from conversion.lowering.names import CALL, SCOPES
from conversion.sources.pytorch.decompositions import reason_to_refuse
from tf_runtime.errors import abridged, first_line, is_our_slip

T = TypeVar("T")

_TORCH, _OURS = Path(torch.__file__).parent, Path(__file__).parents[2]
_NOT_THE_MODELS = (f"{_TORCH}{os.sep}", f"{_OURS}{os.sep}", "<eval_with_key>", "<frozen")
_TRACING = torch.export.export.__code__.co_filename
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(.*))?')
_READS_VALUES = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)
_ADVICE = "Replace these, or pass a translation for each with `translations`."


@dataclass(frozen=True)
class Site:
    """A call in the model. Each part is empty where it is not known; a .pt2 file's lines are not."""

    operator: str
    module: str
    line: str

    @property
    def place(self) -> str:
        return f"in {self.module or 'the top-level module'}" + (f", {self.line}" if self.line else "")


def site_of(node: fx.Node, wrapper: str = "") -> Site:
    """`wrapper` is a prefix to drop from the module's path."""
    target, sources = str(node.target), node.meta.get("from_node")
    while sources:  # back through the decompositions, to what was called
        target, sources = sources[-1].target, sources[-1].from_node
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()] or [""]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    lines = [_line(*frame) for frame in frames if not frame[0].startswith(_NOT_THE_MODELS)] or [""]
    return Site(_public_name(target), paths[-1].removeprefix(wrapper).lstrip("."), lines[-1])


def _line(file: str, number: object, code: str | None) -> str:
    return f"at {file}:{number}" + (f": {code}" if code else "")


@functools.cache
def _public_name(target: str) -> str:
    """From `aten.linalg_svd.default` to `torch.linalg.svd`."""
    namespace, name, *_ = [*target.split("."), ""]
    if namespace == "onnx_symbolic":  # an ONNX operator that was asked for by name
        return ""
    if namespace not in ("aten", "prims"):
        return f"torch.ops.{namespace}.{name}" if name else target.strip("<>").removeprefix("built-in function ")
    name = re.sub("^(linalg|special|fft)_", r"\1.", name.lstrip("_"))
    return f"torch.nn.functional.{name}" if hasattr(nn.functional, name) else f"torch.{name}"


def note_calls(model: ir.Model, program: ExportedProgram) -> None:
    """Lets lowering say which of the model's calls made a node that it refuses."""
    sites = {node.name: site_of(node) for node in program.graph.nodes if node.op == "call_function"}
    for node in model.graph:
        scopes = ast.literal_eval(node.metadata_props.get(SCOPES, "['']"))
        if site := sites.get(scopes[-1]):  # the last scope is the name of the traced node
            node.meta[CALL] = f"{site.operator} {site.line}".strip()


def graphs_of(program: ExportedProgram) -> list[fx.Graph]:
    """Its own, and those of its branches and loops."""
    return [module.graph for module in program.graph_module.modules() if isinstance(module, fx.GraphModule)]


def require_translations(program: ExportedProgram, registry: ONNXRegistry, wrapper: str) -> None:
    """Refuses the decomposed `program` for all its operators that have no translation."""
    calls = [node for graph in graphs_of(program) for node in graph.nodes if node.op == "call_function"]
    missing = {site_of(node, wrapper): why for node in calls if (why := _obstacle(node, registry)) is not None}
    if missing:
        raise _refusal(missing)
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in _inputs_and_results(program)):
        raise Unsupported(
            "the model takes or returns a complex tensor, and a graph's inputs and outputs are real. "
            "Use torch.view_as_complex on the inputs, and torch.view_as_real on the results."
        )


def _inputs_and_results(program: ExportedProgram) -> list[object]:
    names = {*program.graph_signature.user_inputs, *program.graph_signature.user_outputs}
    return [node.meta.get("val") for node in program.graph.nodes if node.name in names]


def _obstacle(node: fx.Node, registry: ONNXRegistry) -> str | None:
    """None if the node can be translated. Otherwise the reason, which is empty for a plainly unknown operator."""
    if reason := reason_to_refuse(node):
        return reason
    is_builtin = node.name.startswith("getitem") or _core._is_onnx_op(node.target)
    if is_builtin or _dispatching.dispatch(node, registry)[0]:
        return None
    return "on complex numbers" if any(map(_dispatching._arg_has_complex_dtype, node.all_input_nodes)) else ""


def _refusal(reasons: Mapping[Site, str]) -> Unsupported:
    """One row for each operator and source line, however many modules run that line."""
    modules: dict[tuple[str, str, str], dict[str, None]] = {}
    for site, reason in reasons.items():
        modules.setdefault((site.operator, reason, site.line), {})[site.module or "the top-level module"] = None
    rows = []
    for (operator, reason, line), paths in modules.items():
        subject = f"{operator} ({reason})" if operator and reason else operator or reason
        rows.append(f"  {subject} {Site(operator, abridged(paths), line).place}")
    return Unsupported("\n".join(["these operators cannot be converted:", *rows, _ADVICE]))


@contextlib.contextmanager
def of_translating(wrapper: str) -> Iterator[None]:
    """Reports a decomposition or translation that fails, as one does for an option that it lacks."""
    try:
        yield
    except Exception as error:
        cause = _first_cause(error)
        if is_our_slip(cause):
            raise cause from None
        nodes = _locals_of_type(error, fx.Node, names=("node", "n"))
        if not nodes and isinstance(error, Unsupported):
            raise
        if not nodes:
            raise Unsupported(f"PyTorch cannot export the model: {_plainly(cause)}") from error
        raise _refusal({site_of(nodes[-1], wrapper): _plainly(cause)}) from error


@contextlib.contextmanager
def of_tracing(model: nn.Module) -> Iterator[None]:
    """Reports a trace that fails. In one that does not, each node records the model's line that made it."""
    try:
        # Left alone, the tracer records only the lines of methods that are called `forward`.
        with mock.patch.object(fx.proxy.TracerBase, "_filter_traceback_frames", lambda _, stack: _models_line(stack)):
            yield
    except Unsupported:
        raise
    except Exception as error:
        if is_our_slip(error):
            raise
        site = _site_of_error(error, model)
        raise Unsupported(f"PyTorch cannot trace the model {site.place}\n{_explained(error, site.operator)}") from error


def _models_line(stack: Sequence[traceback.FrameSummary]) -> traceback.StackSummary:
    """The innermost frame that is the model's own, if the tracer called one."""
    for frame in reversed(stack):
        if frame.filename == _TRACING:
            break
        if not frame.filename.startswith(_NOT_THE_MODELS):
            return traceback.StackSummary.from_list([frame])
    return traceback.StackSummary()


def _site_of_error(error: BaseException, model: nn.Module) -> Site:
    paths = {module: path for path, module in getattr(model, "model", model).named_modules()}
    modules = [paths[module] for module in _locals_of_type(error, nn.Module, names=("self",)) if module in paths]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    called = [frame.f_locals.get("func") for frame in frames if frame.f_code.co_name == "__torch_function__"]
    lines = _models_line(traceback.extract_tb(error.__traceback__))
    line = "".join(_line(frame.filename, frame.lineno, frame.line) for frame in lines)
    operator = getattr(called[0], "__name__", "") if called else ""
    return Site("" if operator.startswith("__") else _public_name(f"aten.{operator}"), "".join(modules[-1:]), line)


def _explained(error: BaseException, operator: str) -> str:
    if isinstance(error, UnsupportedOperatorException):
        return f"PyTorch has no rule for the shape of what {operator} gives. Replace it, or convert at fixed sizes."
    if operator == "torch.numpy" or str(error).startswith(".numpy()"):
        return "What NumPy computes cannot be traced. Keep to tensors, and to PyTorch's functions."
    if not isinstance(error, _READS_VALUES):
        return _plainly(error)
    if operator == "torch.unbind":
        return "Python loops there over rows whose number follows from a tensor's values. Compute on all rows at once."
    if operator in ("", "torch.", "torch.item", "torch.equal", "torch.allclose", "torch.is_nonzero"):
        return (
            "Python code there decides by a tensor's values, or by a size that follows from them. "
            "Write the choice with torch.where or torch.cond, or state what always holds with torch._check. "
            "For a number, write x.shape[0] and x.item(), and not len(x) and int(x)."
        )
    return f"{operator} reads a tensor's values to decide what to compute. Replace it, or give it plain numbers."


def _first_cause(error: BaseException) -> BaseException:
    while error.__cause__ and isinstance(error, torch.onnx.OnnxExporterError):
        error = error.__cause__
    return error


def _locals_of_type(error: BaseException, kind: type[T], names: Sequence[str]) -> list[T]:
    """What the frames of a traceback were working on, outermost first."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return [value for frame in frames for name in names if isinstance(value := frame.f_locals.get(name), kind)]


def _plainly(error: BaseException) -> str:
    """Its first sentence, with the tracer's names for operators and sizes put into words."""
    text = re.split(r"\.\s+(?=[A-Z(])", first_line(error))[0]
    text = re.sub(r"<OpOverload\(op='(.*?)'.*?\)>", lambda match: _public_name(match[1]), text)
    return re.sub(r"\bs\d+\b", "<a free size>", re.sub(r"\bu\d+\b", "<a computed size>", text))
