"""torchvision's Swin at a free size.

Its attention asks, for each stage and each axis, whether there is more than one window, which makes 25 paths. Here
that is arithmetic. Positions are picked by index, since the tracer takes minutes to reason about nested slices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from conversion.sources.pytorch.replacing import replaces

_MODULE = "torchvision.models.swin_transformer"
_APART = -100.0  # added to the scores of two positions that the shift has brought together from opposite edges


def _is_fixed(x: Tensor) -> bool:
    return all(isinstance(size, int) for size in x.shape[-3:-1])


def _with_zeros(x: Tensor) -> Tensor:
    """One more row and one more column, for all padding to be picked from."""
    return functional.pad(x, (0, 0, 0, 1, 0, 1))


@replaces(f"{_MODULE}:_patch_merging_pad")
def merged_patches(x: Tensor) -> Any:
    if _is_fixed(x):
        return NotImplemented
    rows, columns = (2 * torch.arange((size + 1) // 2) for size in x.shape[-3:-1])
    x = _with_zeros(x)
    corners = [x.index_select(-3, rows + down).index_select(-2, columns + right) for right in (0, 1) for down in (0, 1)]
    return torch.cat(corners, -1)


class _Windows:
    """Along one axis."""

    def __init__(self, size: int, window: int, shift: int) -> None:
        self.count = (size + window - 1) // window
        padded = self.count * window
        shifted_by = shift * (torch.full([], self.count) > 1)
        places = torch.arange(self.count)[:, None] * window + torch.arange(window)
        self.sources = ((places + shifted_by) % padded).clamp(max=size)
        self.has_wrapped = places + shifted_by >= padded
        own = (torch.arange(size) + padded - shifted_by) % padded
        self.window_of, self.place_of = own // window, own % window


@replaces(f"{_MODULE}:shifted_window_attention")
def window_attention(
    x: Tensor,
    qkv_weight: Tensor,
    proj_weight: Tensor,
    position_bias: Tensor,
    window_size: Sequence[int],
    num_heads: int,
    shift_size: Sequence[int],
    attention_dropout: float = 0.0,
    dropout: float = 0.0,
    qkv_bias: Tensor | None = None,
    proj_bias: Tensor | None = None,
    logit_scale: Tensor | None = None,
    training: bool = True,
) -> Any:
    if _is_fixed(x) or (training and (attention_dropout or dropout)):
        return NotImplemented
    rows, columns = map(_Windows, x.shape[1:3], window_size, shift_size)
    area = math.prod(window_size)

    sources = _by_window(rows.sources * (x.shape[2] + 1), columns.sources)
    windows = _with_zeros(x).flatten(1, 2)[:, sources]  # [batch, window, position, channel]
    bias = position_bias
    if any(shift_size):
        sides = _by_window(2 * rows.has_wrapped.long(), columns.has_wrapped.long())
        bias = bias + torch.where(sides[:, None, :, None] == sides[:, None, None, :], 0.0, _APART)
    attended = _attention(windows, qkv_weight, qkv_bias, num_heads, logit_scale, bias)
    y = functional.linear(attended, proj_weight, proj_bias)

    window_of = rows.window_of[:, None] * columns.count + columns.window_of
    place_of = rows.place_of[:, None] * window_size[1] + columns.place_of
    return y.flatten(1, 2)[:, window_of * area + place_of]


def _by_window(of_rows: Tensor, of_columns: Tensor) -> Tensor:
    """The sums of two tables of [window, position], one for each axis, as one such table."""
    return (of_rows[:, None, :, None] + of_columns[:, None, :]).flatten(2, 3).flatten(0, 1)


def _attention(
    x: Tensor, weight: Tensor, bias: Tensor | None, heads: int, logit_scale: Tensor | None, added: Tensor
) -> Tensor:
    """The second version of Swin has a `logit_scale`. It compares cosines, and its keys have no bias."""
    biases: list[Tensor | None] = [None] * 3 if bias is None else [*bias.chunk(3)]
    if logit_scale is not None:
        biases[1] = None
    projected = map(functional.linear, [x] * 3, weight.chunk(3), biases)
    queries, keys, values = (y.unflatten(3, (heads, -1)).transpose(2, 3) for y in projected)
    if logit_scale is None:
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    else:
        cosines = functional.normalize(queries, dim=-1) @ functional.normalize(keys, dim=-1).mT
        scores = cosines * logit_scale.clamp(max=math.log(100.0)).exp()
    return ((scores + added).softmax(-1) @ values).transpose(2, 3).flatten(3)
