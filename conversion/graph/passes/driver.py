"""What a pass is, and how passes run.

Most are a `Rewrite`: a function that is given one tensor, and gives what should stand in its place, or None. A `Sweep`
runs several of them in one walk, which also enters branches and loops, and offers them whatever they build. So a
rewrite takes one small step and leaves the rest to others. It must not build what it would itself rewrite for ever.

A pass that needs the whole graph is a plain function from a `Graph` to its new results.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from conversion.graph.control import bodies_of, capture
from conversion.graph.operators import OperatorTable
from conversion.graph.tensor import Tensor, serials, succeed

_SEVERAL = "Several"  # stands for `several` until the sweep has handed each result to its users


@dataclass(frozen=True)
class Graph:
    results: list[Tensor]
    operators: OperatorTable  # the target's
    non_finite_inputs: Sequence[Tensor] = ()  # those that may be fed NaN or infinity


Pass = Callable[[Graph], list[Tensor]]


def run_passes(graph: Graph, passes: Iterable[Pass]) -> list[Tensor]:
    for each in passes:
        try:
            graph = replace(graph, results=each(graph))
        except Exception as error:
            if not isinstance(each, Sweep):  # which names the rewrite
                error.add_note(f"in the pass {each.__name__}")
            raise
    return graph.results


@dataclass(frozen=True)
class Context:
    """What a rewrite may ask about the main graph, or the body, that its tensor is in."""

    operators: OperatorTable
    uses: collections.Counter[Tensor]
    since: int  # older tensors belong to the graph around the body

    def owns(self, x: Tensor) -> bool:
        """Whether `x` has no other user, so that changing it leaves no copy behind."""
        return self.uses[x] <= 1 and x.serial >= self.since


RewriteFunction = Callable[[Tensor, Context], Tensor | None]


@dataclass(frozen=True)
class Rewrite:
    function: RewriteFunction
    operators: tuple[str, ...]


def rewrites(*operators: str) -> Callable[[RewriteFunction], Rewrite]:
    """Makes a function a rewrite of the tensors that `operators` compute. With none named, it is given every tensor."""
    return functools.partial(Rewrite, operators=operators)


def several(results: Sequence[Tensor]) -> Tensor:
    """What a rewrite gives for an operator that has several results."""
    return Tensor(_SEVERAL, results, bool, [])


@rewrites("Output")
def _pick_result(output: Tensor, _: Context) -> Tensor | None:
    [node] = output.inputs
    return node.inputs[output.attributes["index"]] if node.op == _SEVERAL else None


class Sweep:
    """A pass that applies `rewrites` until none applies. Where several could, the first does."""

    def __init__(self, *rewrites: Rewrite) -> None:
        self.rewrites = rewrites
        self._by_operator: dict[str, list[Rewrite]] = {}

    def __call__(self, graph: Graph) -> list[Tensor]:
        return _Run(self, graph.operators, since=0).results(graph.results)

    def replacement(self, tensor: Tensor, context: Context) -> Tensor | None:
        for rewrite in self._rewrites_of(tensor.op):
            try:
                better = rewrite.function(tensor, context)
            except Exception as error:
                error.add_note(f"in the pass {rewrite.function.__name__}, at {tensor.name or tensor}")
                raise
            if better is not None and better is not tensor:
                return better
        return None

    def _rewrites_of(self, operator: str) -> list[Rewrite]:
        if operator not in self._by_operator:
            candidates = [_pick_result, *self.rewrites]
            self._by_operator[operator] = [r for r in candidates if operator in r.operators or not r.operators]
        return self._by_operator[operator]


class _Run:
    """A sweep over the main graph or one body. Each tensor is visited once, and uses are counted as it goes."""

    def __init__(self, sweep: Sweep, operators: OperatorTable, since: int) -> None:
        self.sweep, self.since = sweep, since
        self.uses: collections.Counter[Tensor] = collections.Counter()
        self.context = Context(operators, self.uses, since)
        self.final: dict[Tensor, Tensor] = {}  # for each visited tensor, itself or what replaced it

    def results(self, results: Sequence[Tensor]) -> list[Tensor]:
        self._retain(results)
        return [self._settle(result) for result in results]

    def _settle(self, root: Tensor) -> Tensor:
        """Visits what `root` depends on, inputs first, and gives what then stands for `root`."""
        stack = [root]
        while stack:  # a recursion would be as deep as the network
            tensor = stack[-1]
            if tensor in self.final or tensor.serial < self.since:
                self.final.setdefault(stack.pop(), tensor)
            elif waiting := [x for x in reversed(tensor.inputs) if x not in self.final]:
                stack += waiting
            else:
                self._visit(stack.pop())
        return self.final[root]

    def _visit(self, tensor: Tensor) -> None:
        tensor.inputs = [self.final[x] for x in tensor.inputs]
        self.final[tensor] = tensor
        mark = next(serials)
        better = self.sweep.replacement(tensor, self.context)
        if better is not None:
            succeed(tensor, better, mark)
            better.name = better.name or tensor.name
            self._move_uses(tensor, better)
            self.final[tensor] = self._settle(better)
            self._redirect_sizes(tensor)

    def _redirect_sizes(self, old: Tensor) -> None:
        """A later pass may be the first to ask for a size that is read from `old`, and must not bring `old` back."""
        shape = old.derived.get("Shape")
        if shape is not None and shape not in self.final:
            shape.inputs = [self.final[old]]

    def _move_uses(self, old: Tensor, new: Tensor) -> None:
        count = self.uses[old]
        self._retain([new] * count)
        self._release([old] * count)

    def _retain(self, tensors: Iterable[Tensor]) -> None:
        """Counts one more use of each. A tensor that gets its first begins to use its own inputs."""
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            tensor = self.final.get(tensor, tensor)
            self.uses[tensor] += 1
            if self.uses[tensor] == 1 and tensor.serial >= self.since:
                self._sweep_bodies(tensor)
                pending += tensor.inputs

    def _release(self, tensors: Iterable[Tensor]) -> None:
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            self.uses[tensor] -= 1
            if self.uses[tensor] == 0 and tensor.serial >= self.since:
                pending += tensor.inputs

    def _sweep_bodies(self, tensor: Tensor) -> None:
        if tensor.attributes and (bodies := bodies_of(tensor)):
            for body in bodies:
                body.results = _Run(self.sweep, self.context.operators, body.since).results(body.results)
            capture(tensor)
