"""What a model is refused for. The walk goes on past a refused node, so that all causes are listed at once."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from conversion.errors import Unsupported
from conversion.graph.tensor import NotConstant, Tensor
from conversion.lowering.names import CALL, module_path
from tf_runtime.errors import abridged, first_line


class Refused(Unsupported):
    """Everything that was wrong with a model, by cause."""

    def __init__(
        self,
        sites: Mapping[str, Iterable[str]],
        needed: Sequence[Tensor] = (),
        undecided: Sequence[ir.Node] = (),
        calls: Sequence[str] = (),
    ) -> None:
        rows = [f"  {cause} in {abridged(dict.fromkeys(paths))}" for cause, paths in sorted(sites.items())]
        rows += ["These come from:", *(f"  {call}" for call in dict.fromkeys(calls))] if calls else []
        advice = "Replace these modules, or add a rule for each operator with conversion.lowers."
        super().__init__("\n".join(["no TensorFlow lowering for:", *rows, advice]))
        self.needed = needed  # the tensors that would have had to be constant
        self.undecided = undecided  # the nodes that needed them


class NoRule(Unsupported):
    pass


class AlreadyRefused(Unsupported):
    """For a node that depends on a refused one, and so adds no cause of its own."""


class Refusals:
    def __init__(self) -> None:
        self._sites: dict[str, list[str]] = collections.defaultdict(list)
        self._calls: list[str] = []
        self._needed: list[Tensor] = []
        self._undecided: list[ir.Node] = []

    def add(self, node: ir.Node, error: Unsupported) -> None:
        if isinstance(error, NotConstant):
            self._needed.append(error.tensor)
            self._undecided.append(node)
        if not isinstance(error, AlreadyRefused):
            cause = "" if isinstance(error, NoRule) else f" ({first_line(error)})"
            self._sites[f"{node.domain or 'ai.onnx'}::{node.op_type}{cause}"].append(module_path(node))
            self._calls += [node.meta[CALL]] if CALL in node.meta else []

    def raise_any(self) -> None:
        if self._sites:
            raise Refused(self._sites, self._needed, self._undecided, self._calls)
