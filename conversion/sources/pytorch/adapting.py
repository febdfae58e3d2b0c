"""Make a module fit to run and to trace, be it scripted, quantised, in bfloat16 or random. It is left as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from conversion.sources.pytorch.calling import Arguments, Flat, Keys
from conversion.sources.pytorch.draws import Draws
from conversion.sources.pytorch.quantised.tracing import AsFloats, packed_weights_hidden
from conversion.sources.pytorch.quantised.training import ranges_frozen, rounding_traceable
from conversion.sources.pytorch.scripted.modules import functions_interpreted, unscripted
from conversion.sources.pytorch.widening import Widening, weights_widened, widened

Mode = Callable[[], TorchFunctionMode]


class AdaptedFlat(Flat):
    """Each call of the module runs under new instances of the `modes`."""

    def __init__(self, model: nn.Module, arguments: Arguments, modes: Sequence[Mode]) -> None:
        super().__init__(model, arguments)
        self.modes = list(modes)

    def call(self, tensors: Sequence[torch.Tensor]) -> list[tuple[Keys, object]]:
        with contextlib.ExitStack() as stack:
            for mode in [*self.modes, AsFloats] if torch.compiler.is_exporting() else self.modes:
                stack.enter_context(mode())
            return super().call(tensors)

    @contextlib.contextmanager
    def traceable(self) -> Iterator[None]:
        with packed_weights_hidden(self.model), rounding_traceable(self.model), functions_interpreted():
            yield


class Adapted(NamedTuple):
    module: nn.Module
    example: object
    modes: list[Mode]
    notes: list[str]


@contextlib.contextmanager
def adapted(module: nn.Module, example: object, is_random: bool) -> Iterator[Adapted]:
    with weights_widened(module) as is_narrow, unscripted(module) as plain, ranges_frozen(plain) as notes:
        modes: list[Mode] = [Draws] if is_random else []
        if is_narrow or any(getattr(x, "dtype", None) is torch.bfloat16 for x in pytree.tree_leaves(example)):
            example = pytree.tree_map(widened, example)
            modes.append(Widening)
            notes.append("bfloat16 became float32, on the same weights, and that is what PyTorch ran for verification")
        yield Adapted(plain, example, modes, notes)
