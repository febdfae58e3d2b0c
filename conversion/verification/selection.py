"""Verify a model that selects by score, as a detector does, where its own scores cannot show that it is right.

With no score above the threshold the outputs are empty, and any graph passes. With scores that nearly tie, rounding
decides what is selected, and no graph passes. So the model is then verified in two halves: its scores are compared,
and both frameworks go on from the same made-up ones, which are high and far apart.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from conversion.fitting.network import Network
from conversion.lowering.names import module_path, node_names
from conversion.sources.source import Rounding
from conversion.verification.cases import Cases, PlannedCase
from conversion.verification.noise import measure_noise
from tf_runtime.child import TensorFlow
from tf_runtime.comparison import UNBOUNDED, has_jumped
from tf_runtime.errors import VerificationError, abridged
from tf_runtime.manifest import Verdict
from tf_runtime.replay import judge
from tf_runtime.vectors import Case

_SELECTING = {"NonMaxSuppression", "NonZero", "Compress"}
_SCORING = {"Softmax", "Sigmoid"}
_BEFORE_SCORES = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Shape", "Size"}
# The spread of the made-up logits. The next is tried if nothing is selected, or if rounding still decides.
_SPREADS = (2.0, 3.0, 5.0)
_ENOUGH_ROWS = 8  # fewer detections than this hardly suppress one another


class Selection:
    def __init__(self, network: Network, cases: Cases) -> None:
        self._network, self._cases, self._graph = network, cases, network.source.model.graph
        self._selectors = [node for node in self._graph if node.op_type in _SELECTING]
        self._later_values = _computed_from(self._selectors, self._graph)
        own = network.own.outputs
        self.outputs = [port.spec.name for port in network.fitting.outputs if own[port.index] in self._later_values]
        self._undecided: dict[str, Case] = {}

    @functools.cached_property
    def _scorers(self) -> list[ir.Node]:
        """The nodes that take the logits, of those whose input the reference can exchange."""
        nearby = _last_steps_to(self._selectors)
        found = [node for node in self._graph if node in nearby and (node.op_type in _SCORING or _ranks_logits(node))]
        inputs = self._cases.for_model(self._cases.noisy.inputs)
        return self._network.source.reference.exchangeable(inputs, found) if found else []

    @property
    def can_be_probed(self) -> bool:
        return bool(self.outputs and self._scorers)

    @property
    def unsettled_values(self) -> set[ir.Value]:
        """Those that rounding was seen to decide."""
        return _computed_from([*self._selectors, *self._scorers], self._graph) if self._undecided else set()

    def set_aside_if_undecided(self, case: PlannedCase, keeps_shapes: bool) -> bool:
        """Once its noise is measured. One box more or less moves all after it, so nothing selected is compared."""
        is_decided = keeps_shapes and not _jumped_share(case, self.outputs)
        if is_decided or case.unfit_inputs or not self.can_be_probed:
            return False
        case.noise.update(dict.fromkeys(self.outputs, np.array(UNBOUNDED, np.float32)))
        self._undecided[case.name] = case
        return True

    def prove(self, runtimes: Sequence[TensorFlow]) -> list[str]:
        """Makes up for what the cases could not show. Gives notes for the user."""
        decided = [case for case in self._cases.all if case.name not in self._undecided]
        most_rows = {name: max((_rows(case.outputs[name]) for case in decided), default=0) for name in self.outputs}
        unseen = [name for name, rows in most_rows.items() if not rows]
        is_thin = self._undecided or any(rows < _ENOUGH_ROWS for rows in most_rows.values())
        to_probe = list(self._undecided.values()) or [self._cases.noisy]
        has_probed = is_thin and self.can_be_probed and self._probe(to_probe, runtimes)
        if not (unseen or self._undecided):
            return []
        if has_probed:
            cause = "rounding decides among its own" if self._undecided else "its own selected nothing"
            return [f"what the model does with its scores was verified on made-up scores, since {cause}"]
        advice = "give an example in which the model finds something"
        if self._undecided or (self.can_be_probed and self._suppresses):
            raise VerificationError(f"verification failed: {abridged(self.outputs)} held nothing to compare; {advice}")
        return [f"{abridged(unseen)} stayed empty, so only inner layers were verified; {advice}"]

    @property
    def _suppresses(self) -> bool:
        return any(node.op_type == "NonMaxSuppression" for node in self._selectors)

    def _probe(self, cases: Sequence[Case], runtimes: Sequence[TensorFlow]) -> bool:
        """Gives whether anything was selected."""
        probe = _Probe(self._network, self._cases, self._scorers)
        selections = [self._pass_once(probe, case, runtimes) for case in cases]
        return any(selections)

    def _pass_once(self, probe: _Probe, case: Case, runtimes: Sequence[TensorFlow]) -> bool:
        selected = [name for value, name in probe.results.items() if value in self._later_values]
        failure = None
        for spread in _SPREADS:
            trial = probe.case(case, spread)
            failure, is_decided = probe.failure(trial, runtimes), True
            if failure:
                keeps_shapes = measure_noise(trial, functools.partial(probe.answers, spread=spread))
                failure = probe.failure(trial, runtimes)
                is_decided = keeps_shapes and not _jumped_share(trial, selected)
            if failure and is_decided:
                break
            has_found = any(trial.outputs[name].size for name in selected)
            if has_found and not failure and _jumped_share(trial, selected) < 0.5:
                return True
        if failure:
            raise VerificationError(
                f"verification failed, with made-up scores in place of the model's own\n  {failure}"
            )
        return False


class _Probe:
    """The same model lowered again: it gives its logits as outputs, and goes on from logits that are fed."""

    def __init__(self, network: Network, cases: Cases, scorers: Sequence[ir.Node]) -> None:
        self._cases, self._reference, self._scorers = cases, network.source.reference, scorers
        model = network.source.model
        with _exchanged(model.graph, scorers, network.own.outputs) as (fed, logits):
            names = node_names(model.graph)
            self._graph_def = network.lower_plainly(model).SerializeToString()
        self._fed = {node: names[value] for node, value in zip(scorers, fed, strict=True)}
        self._logits = {node: names[value] for node, value in zip(scorers, logits, strict=True)}
        self._own_outputs = network.own.outputs
        self.results = {value: names[value] for value in self._own_outputs}

    def case(self, case: Case, spread: float) -> Case:
        answers = self.answers(case.inputs, None, spread)
        fed = {self._fed[node]: self._made_up(spread, node, answers[self._logits[node]]).ravel() for node in self._fed}
        return Case(case.name, {**case.inputs, **fed}, answers)

    def answers(
        self, inputs: Mapping[str, np.ndarray], rounding: Rounding | None, spread: float
    ) -> dict[str, np.ndarray]:
        logits = {}

        def exchange(node: ir.Node, own: np.ndarray) -> np.ndarray:
            logits[self._logits[node]] = own
            return self._made_up(spread, node, own)

        results = self._reference.run_exchanging(self._cases.for_model(inputs), self._scorers, exchange, rounding)
        return logits | {self.results[value]: x for value, x in zip(self._own_outputs, results, strict=True)}

    def _made_up(self, spread: float, node: ir.Node, own: np.ndarray) -> np.ndarray:
        """However many there are, the largest stays below where a sigmoid flattens."""
        random = np.random.default_rng([self._scorers.index(node), round(spread)])
        logits = spread * random.standard_normal(own.shape, np.float32)
        return np.asarray(logits - logits.max(initial=0) + spread + random.random(), own.dtype)

    def failure(self, case: Case, runtimes: Sequence[TensorFlow]) -> Verdict | None:
        for runtime in runtimes:
            runtime.open(self._graph_def)
            verdict = judge(runtime.run, [case], Verdict(runtime.version, "pb", []))
            if verdict.problems:
                return verdict
        return None


@contextlib.contextmanager
def _exchanged(
    graph: ir.Graph, scorers: Sequence[ir.Node], results: Sequence[ir.Value]
) -> Iterator[tuple[list[ir.Value], list[ir.Value]]]:
    """Gives the new inputs, which are flat, and the new outputs."""
    inputs, outputs, originals = list(graph.inputs), list(graph.outputs), [node.inputs[0] for node in scorers]
    fed: list[ir.Value] = []
    logits: list[ir.Value] = []
    added = []
    for index, (node, original) in enumerate(zip(scorers, originals, strict=True)):
        name = f"scores_{index}_of/{module_path(node)}"
        fed.append(ir.val(f"made_up_{name}", original.dtype if original else None, ["?"]))
        own = ir.node("Identity", [original], outputs=[ir.val(name)])
        shape = ir.node("Shape", [original])
        shaped = ir.node("Reshape", [fed[-1], *shape.outputs], {"allowzero": 1})
        graph.insert_before(node, [own, shape, shaped])
        node.replace_input_with(0, shaped.outputs[0])
        logits += own.outputs
        added += [own, shape, shaped]
    graph.inputs.extend(fed)
    graph.outputs[:] = [*logits, *results]
    try:
        yield fed, logits
    finally:
        for node, original in zip(scorers, originals, strict=True):
            node.replace_input_with(0, original)
        graph.outputs[:] = outputs
        graph.remove(added, safe=True)
        graph.inputs[:] = inputs


def _jumped_share(case: Case, names: Iterable[str]) -> float:
    """How much of an output rounding decides, at most."""
    jumps = [has_jumped(case.outputs[name], case.noise.get(name, 0)) for name in names]
    return max((float(jumped.mean()) for jumped in jumps if jumped.size), default=0)


def _rows(x: np.ndarray) -> int:
    return len(np.atleast_1d(x)) if x.size else 0


def _computed_from(selectors: Sequence[ir.Node], graph: ir.Graph) -> set[ir.Value]:
    values = {value for node in selectors for value in node.outputs}
    for node in graph:
        if values.intersection(node.inputs):
            values.update(node.outputs)
    return values


def _last_steps_to(ends: Iterable[ir.Node]) -> set[ir.Node]:
    """The nodes that lead to `ends`, back to the nearest layers with weights."""
    found: set[ir.Node] = set()
    pending = list(ends)
    while pending:
        new = {node for node in pending.pop().predecessors() if node.op_type not in _BEFORE_SCORES} - found
        found |= new
        pending += new
    return found


def _ranks_logits(node: ir.Node) -> bool:
    """As a region proposal network does, before it takes the sigmoid of the best."""
    return node.op_type == "TopK" and not any(step.op_type in _SCORING for step in _last_steps_to([node]))
