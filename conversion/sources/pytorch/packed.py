"""Packed sequences, with their lengths as a tensor that the graph reads when it runs.

The packed data is what PyTorch's would be, so a model may compute on it. Recurrent layers unpack it again, since
ONNX's take padded sequences and their lengths.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.weak import WeakTensorKeyDictionary

from conversion.errors import Unsupported
from conversion.sources.pytorch.recurrent import RECURRENT
from conversion.sources.pytorch.replacing import as_size, replaces

State = Tensor | tuple[Tensor, ...]
# By a sequence's `batch_sizes`. These give the lengths too, but not that their number is the input's batch size.
_SORTED_LENGTHS = WeakTensorKeyDictionary()


def _required(x: Tensor, holds: Tensor, message: str) -> Tensor:
    """The graph stops where PyTorch would raise."""
    operands = [x, holds.all()]
    return torch.onnx.ops.symbolic(
        "torch2pb::Require", operands, {"message": f"requires_{message}"}, dtype=x.dtype, shape=x.shape, version=1
    )


@replaces("torch.nn.utils.rnn:pack_padded_sequence")
def pack(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    if not isinstance(lengths, Tensor):  # such as lengths.tolist()
        lengths = torch.stack([torch.full([], length) for length in lengths])
    x, lengths = input.transpose(0, 1) if batch_first else input, lengths.long()
    torch._check(lengths.shape[0] == x.shape[1])
    lengths = _required(lengths, (lengths >= 1) & (lengths <= x.shape[0]), "lengths_from_1_to_the_padded_length")
    descending, order = lengths.sort(descending=True, stable=True)
    if enforce_sorted:
        lengths = _required(lengths, lengths == descending, "lengths_in_decreasing_order")
    else:
        lengths, x = descending, x.index_select(1, order)
    batch_sizes = _is_live(as_size(lengths.max()), lengths).sum(1)
    _SORTED_LENGTHS[batch_sizes] = lengths
    return PackedSequence(_packed(x, lengths), batch_sizes, None if enforce_sorted else order)


@replaces("torch.nn.utils.rnn:pad_packed_sequence")
def pad(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    lengths = _lengths_of(sequence)
    if total_length is not None:
        lengths = _required(lengths, lengths <= total_length, "lengths_at_most_total_length")
    steps = sequence.batch_sizes.shape[0] if total_length is None else total_length
    x = _padded(sequence.data, lengths, steps, padding_value)
    x, lengths = _reordered(x, 1, sequence.unsorted_indices), _reordered(lengths, 0, sequence.unsorted_indices)
    return x.transpose(0, 1) if batch_first else x, lengths


@replaces(*(f"torch.nn.modules.rnn:{layer}.forward" for layer in ("LSTM", "GRU", "RNN")))
def recurrent(self: nn.RNNBase, input: object, hx: State | None = None) -> tuple[PackedSequence, State]:
    if not isinstance(input, PackedSequence):
        return NotImplemented
    if self.proj_size:
        raise Unsupported("an LSTM with proj_size cannot take a packed sequence. Give it the padded one.")
    self._update_flat_weights()
    lengths = _lengths_of(input)
    x = _padded(input.data, lengths, input.batch_sizes.shape[0])
    if hx is None:
        zeros = x.new_zeros(self.num_layers * (1 + self.bidirectional), x.shape[1], self.hidden_size)
        initial = [zeros, zeros]
    else:
        initial = [_reordered(state, 1, input.sorted_indices) for state in ([hx] if isinstance(hx, Tensor) else hx)]
    is_lstm, settings = self.mode == "LSTM", (self.bias, self.num_layers, 0.0, False, self.bidirectional, False)
    layers = RECURRENT[self.mode.lower()]
    y, *finals = layers(x, initial if is_lstm else initial[0], self._flat_weights, *settings, lengths=lengths.int())
    finals = [_reordered(state, 1, input.unsorted_indices) for state in finals]
    data = _packed(y, lengths)
    torch._check(data.shape[0] == input.data.shape[0])
    return PackedSequence(data, *input[1:]), tuple(finals) if is_lstm else finals[0]


def _lengths_of(sequence: PackedSequence) -> Tensor:
    if sequence.batch_sizes not in _SORTED_LENGTHS:
        raise Unsupported(
            "a client cannot feed a packed sequence. Take the padded one and its lengths, "
            "and call pack_padded_sequence in forward()."
        )
    return _SORTED_LENGTHS[sequence.batch_sizes]


def _is_live(steps: int, lengths: Tensor) -> Tensor:
    """[steps, batch]"""
    return torch.arange(steps)[:, None] < lengths


def _packed(x: Tensor, lengths: Tensor) -> Tensor:
    return x[_is_live(x.shape[0], lengths)]


def _padded(data: Tensor, lengths: Tensor, steps: int, value: float = 0) -> Tensor:
    is_live = _is_live(steps, lengths).flatten()
    padding = data.new_full([1, *data.shape[1:]], value)
    rows = torch.cat([padding, data]).index_select(0, is_live.long().cumsum(0) * is_live)
    return rows.unflatten(0, (steps, lengths.shape[0]))


def _reordered(x: Tensor, axis: int, order: Tensor | None) -> Tensor:
    return x if order is None else x.index_select(axis, order)
