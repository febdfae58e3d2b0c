"""What TensorFlow has and PyTorch lacks. Each stands alone, as those that a network calls are copied into model.py."""

import torch
import torch.nn.functional as F
from torch import nn


def pad_same(x: torch.Tensor, kernel: tuple[int, ...], stride: tuple[int, ...], value: float = 0.0) -> torch.Tensor:
    """TensorFlow's SAME padding, which depends on the size of the image and puts an odd pixel last."""
    widths: list = []
    for size, extent, step in zip(x.shape[2:], kernel, stride, strict=True):
        overhang = extent - 1 - (size - 1) % step
        total = overhang if extent >= step else torch.sym_max(overhang, 0)
        widths = [total // 2, total - total // 2, *widths]
    return F.pad(x, widths, value=value)


def resize_axis(x: torch.Tensor, dim: int, size: int, mode: str, grid: str) -> torch.Tensor:
    """The ways in which TensorFlow resizes, and F.interpolate does not."""
    old = x.size(dim)
    spans = (old - 1, torch.sym_max(size - 1, 1)) if grid == "corners" else (old, size)
    old_span, new_span = (torch.full((), span, dtype=torch.float32, device=x.device) for span in spans)
    places = torch.arange(size, dtype=torch.float32, device=x.device)
    places = (places + 0.5) * (old_span / new_span) - 0.5 if grid == "centres" else places * (old_span / new_span)
    if mode == "nearest":
        return x.index_select(dim, (places + 0.5).floor().long().clamp(0, old - 1))
    below = places.floor()
    if mode == "linear":
        taps, weights = [0, 1], [1 - (places - below), places - below]
    else:  # cubic, from a table of 1,024 steps
        a, share = -0.5 if grid == "centres" else -0.75, ((places - below) * 1024).round() / 1024
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (share, 1 - share)]
        far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (1 + share, 2 - share)]
        taps, weights = [-1, 0, 1, 2], [far[0], *near, far[1]]
        if grid == "centres":  # pixels outside the image do not count
            weights = [w * ((below + tap >= 0) & (below + tap < old)) for tap, w in zip(taps, weights, strict=True)]
            weights = list(torch.stack(weights) / torch.stack(weights).sum(0))
    along_dim = [-1] + [1] * (x.dim() - 1 - dim)
    first, *others = (
        x.index_select(dim, (below.long() + tap).clamp(0, old - 1)) * weight.reshape(along_dim)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return sum(others, first)


def reverse_sequences(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """Reverses the first `lengths` steps of each sequence in a [batch, time, ...] tensor. The padding stays."""
    steps, ends = torch.arange(x.size(1), device=x.device), lengths.long().unsqueeze(1)
    places = torch.where(steps < ends, ends - 1 - steps, steps)
    return x.gather(1, places[(..., *[None] * (x.dim() - 2))].expand_as(x))


def mask_sequences(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """Zeros in place of the padding of a [batch, time, features] tensor."""
    is_inside = torch.arange(x.size(1), device=x.device) < lengths.unsqueeze(1)
    return torch.where(is_inside.unsqueeze(2), x, 0.0)


def last_steps(x: torch.Tensor, lengths: torch.Tensor, first: torch.Tensor | float = 0.0) -> torch.Tensor:
    """Each sequence of a [batch, time, features] tensor at its own last step. An empty one gives `first`."""
    places = (lengths.long() - 1).clamp(0, x.size(1) - 1)
    last = x.gather(1, places[:, None, None].expand(-1, 1, x.size(2))).squeeze(1)
    return torch.where(lengths.unsqueeze(1) > 0, last, first)


def scan(
    cell: nn.Module,
    states: tuple[torch.Tensor, ...],
    sequences: tuple[torch.Tensor, ...],
    others: tuple[torch.Tensor, ...] = (),
) -> tuple[torch.Tensor, ...]:
    """Runs `cell` along the first axis of `sequences`. Gives its last states, and then its outputs at every step."""

    def step(states: tuple[torch.Tensor, ...], inputs: tuple[torch.Tensor, ...]) -> tuple[tuple, tuple]:
        results = cell(*states, *inputs, *others)
        results = tuple(x.clone(memory_format=torch.contiguous_format) for x in results)  # export allows no aliases
        return results[: len(states)], results[len(states) :]

    if torch.compiler.is_exporting():  # a Python loop would fix the length
        states = tuple(x.clone(memory_format=torch.contiguous_format) for x in states)
        states, stacked = torch._higher_order_ops.scan(step, states, tuple(sequences))
        return *states, *stacked
    history = []
    for inputs in zip(*sequences, strict=True):
        states, outputs = step(states, inputs)
        history.append(outputs)
    return *states, *map(torch.stack, zip(*history, strict=True))
