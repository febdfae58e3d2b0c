"""The conditions on sizes under which a trace holds. This takes PyTorch's private interfaces for symbolic shapes."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import linecache
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import sympy
import torch
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.fx.experimental import _config
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from conversion.errors import Unsupported
from conversion.sources.size_conditions import Axis, Condition, Range

_TORCH = Path(torch.__file__).parent
_OURS = Path(__file__).parents[2]
_ASKING_FOR_A_VALUE = {"__bool__", "__int__", "__index__", "__float__", "__hash__"}
_SOURCE = re.compile(r"\[(\d+)\]\.size\(\)\[(\d+)\]$")  # how the tracer names an axis of one of *tensors


@dataclass(frozen=True)
class _Question:
    fact: sympy.Basic  # the answer, as something that is true
    origin: str
    steers_python: bool
    is_truth_test: bool  # as against a request for the number itself


class Guards:
    """Watches one trace.

    The tracer's own list will not do. It does not say whether Python code or an operator asked about a size, and it
    omits an `if` whose answer follows from what some operator asked earlier.
    """

    def __init__(self) -> None:
        self._questions: dict[tuple[sympy.Basic, bool], _Question] = {}
        self._environment: ShapeEnv | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        evaluate = SymNode.evaluate

        def recording(node: SymNode, *args: bool, **kwargs: bool) -> bool | int | float:
            question = node.expr
            answer = evaluate(node, *args, **kwargs)  # its options differ between releases
            if getattr(question, "free_symbols", None):
                self._record(question, answer, inspect.currentframe())
            return answer

        SymNode.evaluate = recording  # type: ignore[method-assign, assignment]
        try:
            with sizes_may_be_one():
                yield
        finally:
            SymNode.evaluate = evaluate  # type: ignore[method-assign]

    def _record(self, question: sympy.Basic, answer: bool | int | float, frame: FrameType | None) -> None:
        is_boolean = isinstance(question, sympy.logic.boolalg.Boolean) and not question.is_Symbol
        fact = (question if answer else sympy.Not(question)) if is_boolean else sympy.Eq(question, answer)
        callers = list(_callers(frame))[1:]
        key = fact, _steers_python(callers)
        if key not in self._questions:
            self._questions[key] = _Question(fact, _origin(callers), key[1], is_boolean)

    def attach(self, program: ExportedProgram) -> None:
        self._environment = _traced_inputs(program)[0].fake_mode.shape_env

    def branches(self, ranges: Mapping[Axis, Range]) -> list[Condition]:
        """What Python code acted on, in order, and so left in no node. Without those that the `ranges` settle."""
        found = []
        for question in self._questions.values():
            if question.steers_python and not self._is_settled(question.fact, ranges):
                found.append(self._condition(question.fact, question.origin))
        return list(dict.fromkeys(filter(None, found)))

    def of_operators(self) -> list[Condition]:
        """What operators asked while they worked out their results' shapes, or were broken into simpler ones."""
        origins = {question.fact: question.origin for question in self._questions.values()}
        facts = [guard.expr for guard in self._environment.guards] if self._environment else []
        found = [self._condition(fact, origins.get(fact, "")) for fact in facts]
        return list(dict.fromkeys(filter(None, found)))

    def origin_of_fixing(self, axis: Axis) -> str:
        """Where a free axis was found to equal a number."""
        question = self._fixing(axis)
        return question.origin if question else ""

    def is_fixed_by_branch(self, axis: Axis) -> bool:
        """As by `if size == 8`, whose other side may leave it free."""
        question = self._fixing(axis)
        return bool(question and question.steers_python and question.is_truth_test)

    def _fixing(self, axis: Axis) -> _Question | None:
        """The last, since nothing is asked about a size once it is fixed."""
        for question in reversed(self._questions.values()):
            if isinstance(question.fact, sympy.Eq) and list((self._axes(question.fact) or {}).values()) == [axis]:
                return question
        return None

    def _axes(self, fact: sympy.Basic) -> dict[sympy.Basic, Axis] | None:
        """None if it speaks of a size that comes from a tensor's values. Those the tracer cannot take for granted."""
        sources = self._environment.var_to_sources if self._environment else {}
        axes = {}
        for symbol in fact.free_symbols:
            matches = [match for source in sources.get(symbol, ()) if (match := _SOURCE.search(source.name))]
            if not matches:
                return None
            axes[symbol] = Axis(int(matches[0][1]), int(matches[0][2]))
        return axes

    def _condition(self, fact: sympy.Basic, origin: str) -> Condition | None:
        axes = self._axes(fact)
        return Condition(_printed(fact, axes), origin) if axes else None

    def _is_settled(self, fact: sympy.Basic, ranges: Mapping[Axis, Range]) -> bool:
        bounds = {}
        for symbol, axis in (self._axes(fact) or {}).items():
            lowest, highest = ranges.get(axis, (0, None))
            bounds[symbol] = ValueRanges(lowest, 2**62 if highest is None else highest)
        with contextlib.suppress(NotImplementedError, AssertionError, AttributeError, KeyError):
            return bound_sympy(fact, bounds).lower is sympy.true
        return False


def sizes_may_be_one() -> contextlib.AbstractContextManager[None]:
    """Left alone, the tracer takes every free size to be 2 or more, and answers `width == 1` without a record."""
    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def _printed(expression: sympy.Basic, axes: Mapping[sympy.Basic, Axis]) -> str:
    with sympy.evaluate(False):
        renamed = expression.xreplace({symbol: sympy.Symbol(str(axis), integer=True) for symbol, axis in axes.items()})
    return PythonPrinter().doprint(renamed)


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _within_torch(frame: FrameType) -> tuple[str, ...]:
    """The parts of its file's path below PyTorch's folder, if it lies there."""
    folder, _, rest = frame.f_code.co_filename.partition(str(_TORCH))
    return Path(rest).parts[1:] if not folder and rest[:1] in "/\\" else ()


def _steers_python(callers: list[FrameType]) -> bool:
    """Whether a size became a plain value outside any operator. PyTorch's layers count as code like the user's."""
    callers = list(itertools.dropwhile(lambda frame: _within_torch(frame)[-1:] == ("sym_node.py",), callers))
    if not callers or callers[0].f_code.co_name not in _ASKING_FOR_A_VALUE:
        return False
    asker = next(frame for frame in callers if _within_torch(frame) != ("__init__.py",))
    package = "".join(_within_torch(asker)[:1])
    is_machinery = package in ("fx", "export", "onnx", "utils") or (package[:1] == "_" and package != "_tensor.py")
    return not is_machinery


def _origin(callers: list[FrameType]) -> str:
    """The innermost line that is neither PyTorch's nor ours, up to where we called the model."""
    for frame in callers:
        file = frame.f_code.co_filename
        if file.startswith(str(_OURS)) and frame.f_code.co_name == "call":
            break
        if file.startswith(str(_OURS)) and "script_line" in frame.f_locals:  # scripted.py is at an `if` or a loop
            return frame.f_locals["script_line"]
        if not (_within_torch(frame) or file.startswith((str(_OURS), "<eval_with_key>"))):
            line = linecache.getline(file, frame.f_lineno).strip()
            return f"at {file}:{frame.f_lineno}" + (f": {line}" if line else "")
    return ""


def _traced_inputs(program: ExportedProgram) -> list[FakeTensor]:
    names = {spec.arg.name for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"}
    values = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder" and node.name in names]
    return [value for value in values if isinstance(value, FakeTensor)]


def traced_sizes(program: ExportedProgram) -> dict[Axis, int | torch.SymInt]:
    """A size that the trace fixed is an int."""
    tensors = _traced_inputs(program)
    sizes = {Axis(index, axis): size for index, x in enumerate(tensors) for axis, size in enumerate(x.shape)}
    return {axis: int(size) if _expression(size).is_number else size for axis, size in sizes.items()}


def _expression(size: int | torch.SymInt) -> sympy.Expr:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def result_shape(program: ExportedProgram, index: int, sizes: Mapping[Axis, int]) -> list[int]:
    """The shape that the trace gives an output at these sizes, with -1 where that depends on values."""
    known = {size: sizes[axis] for axis, size in _free_sizes(program).items()}
    name = program.graph_signature.user_outputs[index]
    result = next(node.meta["val"] for node in program.graph.nodes if node.name == name)
    shape = [_expression(size).subs(known) for size in getattr(result, "shape", ())]
    return [int(size) if size.is_number else -1 for size in shape]


def _free_sizes(program: ExportedProgram) -> dict[Axis, sympy.Expr]:
    return {axis: _expression(size) for axis, size in traced_sizes(program).items() if not isinstance(size, int)}


def relations(program: ExportedProgram) -> list[Condition]:
    """For the axes whose size the trace expresses through another's, and so never reads."""
    codes: list[str] = []
    axes: dict[sympy.Basic, Axis] = {}
    for axis, size in sorted(_free_sizes(program).items(), key=lambda item: not item[1].is_Symbol):
        if size.free_symbols <= axes.keys():
            codes.append(f"{axis} == {_printed(size, axes)}")
        elif size.is_Symbol:
            axes[size] = axis
        elif len(size.free_symbols) == 1:  # such as 8 * n + 1, where no axis is n itself
            offset, step = size.subs(*size.free_symbols, 0), size.coeff(*size.free_symbols)
            codes.append(f"({axis} - {offset}) % {step} == 0")
    return [Condition(code) for code in codes]


def recorded_conditions(program: ExportedProgram) -> list[Condition]:
    """What a program that the user exported checks before it runs: its ranges and its guards."""
    codes = []
    for axis, size in _free_sizes(program).items():
        bounds = program.range_constraints.get(size, ValueRanges.unknown_int())
        if bounds.lower > 2:  # 2 is the tracer's default, which PyTorch does not enforce either
            codes.append(f"{axis} >= {bounds.lower}")
        if isinstance(bounds.upper, sympy.Integer):
            codes.append(f"{axis} <= {bounds.upper}")
    codes += [_with_our_names(program, guard) for guard in program._guards_code if ".size()" in guard]
    return [Condition(code, "in the exported program") for code in codes]


def _with_our_names(program: ExportedProgram, guard: str) -> str:
    """From `L['x'].size()[1] > 4` to `size_0_1 > 4`."""
    args, kwargs = program.example_inputs
    names = program.module_call_graph[0].signature.forward_arg_names or []
    leaves = pytree.tree_leaves_with_path({**dict(zip(names, args, strict=False)), **kwargs})
    paths = [pytree.keystr(path) for path, leaf in leaves if isinstance(leaf, torch.Tensor)]
    for index, path in enumerate(paths):
        starred = re.sub(r"^\['(\w+)_(\d+)'\]", r"['\1'][\2]", path)  # the signature has *inputs as inputs_0 and so on
        pattern = f"L(?:{re.escape(path)}|{re.escape(starred)})" + r"\.size\(\)\[(\d+)\]"
        guard = re.sub(pattern, rf"size_{index}_\1", guard)
    try:
        ast.parse(guard, mode="eval")
    except (SyntaxError, RecursionError):
        raise Unsupported(f"the exported program has a guard that cannot be read: {guard!r:.80}") from None
    return guard
