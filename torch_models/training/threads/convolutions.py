"""Find a convolution's gradients on one thread, where that gives the very same numbers.

If oneDNN splits a convolution's weight gradient by channel, its threads meet twice for each image, and spin there
whatever OpenMP is told. Without a core each, every meeting takes a time slice: a second in all, for 1 ms of work.
But such a split leaves the order of every sum as it is on one thread.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.autograd.graph import Node

from torch_models.training.threads.openmp import OpenMP

_OPTIONS = ("bias_sym_sizes_opt", "stride", "padding", "dilation", "transposed", "output_padding", "groups")


@dataclass(frozen=True)
class _Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> _Layout:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def noise(self, source: torch.Generator) -> torch.Tensor:
        is_channels_last = len(self.shape) == 4 and self.strides[1] == 1
        values = torch.randn(self.shape, generator=source).to(self.dtype)
        return values.to(memory_format=torch.channels_last) if is_channels_last else values


@dataclass(frozen=True)
class _Call:
    """The arguments of `aten.convolution_backward`, without their values."""

    gradient: _Layout
    images: _Layout
    weights: _Layout
    options: tuple[object, ...]
    wanted: tuple[bool, ...]  # the gradients of the images, the weights and the bias

    @classmethod
    def of(cls, node: Node, gradient: torch.Tensor) -> _Call:
        images, weights, *options = (getattr(node, f"_saved_{name}") for name in ("input", "weight", *_OPTIONS))
        wanted = tuple(following is not None for following, _ in node.next_functions)
        return cls(_Layout.of(gradient), _Layout.of(images), _Layout.of(weights), tuple(options), wanted)

    def telling_results(self) -> list[torch.Tensor]:
        """The batch's second half cancels its first. Only rounding is left, which any other order would change."""
        source = torch.Generator().manual_seed(0)
        gradient, images, weights = (each.noise(source) for each in (self.gradient, self.images, self.weights))
        half = len(images) // 2
        images[half : 2 * half] = images[:half]
        gradient[half : 2 * half] = -gradient[:half]
        if half:
            gradient[2 * half :] = 0
        results = torch.ops.aten.convolution_backward(gradient, images, weights, *self.options, self.wanted)
        return [result for result in results if result is not None]


class LoneConvolutions:
    def __init__(self, openmp: OpenMP, threads: int) -> None:
        self._openmp, self._threads = openmp, threads
        self._is_same_alone: dict[_Call, bool] = {}

    def backward(self, loss: torch.Tensor) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._use_all_threads)
            for node in _nodes_before(loss):
                if _is_plain_convolution(node):
                    stack.enter_context(node.register_prehook(functools.partial(self._choose_threads, node)))
                    stack.enter_context(node.register_hook(self._use_all_threads))
            loss.backward()

    def _choose_threads(self, node: Node, gradients: tuple[torch.Tensor | None]) -> None:
        [gradient] = gradients
        if gradient is not None and self._can_run_alone(_Call.of(node, gradient)):
            self._openmp.set_threads(1)

    def _use_all_threads(self, *_: object) -> None:
        self._openmp.set_threads(self._threads)

    def _can_run_alone(self, call: _Call) -> bool:
        if call not in self._is_same_alone:
            together = call.telling_results()
            self._openmp.set_threads(1)
            alone = call.telling_results()
            self._use_all_threads()
            self._is_same_alone[call] = all(map(torch.equal, together, alone))
        return self._is_same_alone[call]


def _is_plain_convolution(node: Node) -> bool:
    """Under activation checkpointing, what a node has saved is behind a hook, and can be read only once."""
    if node.name() != "ConvolutionBackward0":
        return False
    return node._raw_saved_input.unpack_hook is None  # type: ignore[attr-defined]


def _nodes_before(loss: torch.Tensor) -> Iterator[Node]:
    pending, seen = [loss.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending += [following for following, _ in node.next_functions]
