"""Packed sequences, with their lengths as an input."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from tests.conversion.fault_cases import Fn
from tests.conversion.parity import bundle, check
from tf_runtime import InputError


def unsorted(lstm, x, lengths):
    y, states = lstm(pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(y, batch_first=True, padding_value=-1.0), states


def sorted_with_state(gru, rnn, x, lengths):
    packed = pack_padded_sequence(x.transpose(0, 1), lengths)
    y, state = gru(packed, x[None, :, 0, :].tanh())
    y, _ = rnn(PackedSequence(y.data.sin() + packed.data, y.batch_sizes), state)
    return pad_packed_sequence(y, total_length=x.shape[1])[0], y.data, y.batch_sizes


def unsorted_with_state(gru, x, lengths):
    return gru(pack_padded_sequence(x, lengths, True, False), x[None, :, 0].tanh())[1]


def batch(steps, *lengths):
    return torch.randn(len(lengths), steps, 3), torch.tensor(lengths)


AXES = {"inputs_0": [0, 1], "inputs_1": [0]}


def test_unsorted_lengths_with_default_options(both):
    model = Fn(unsorted, nn.LSTM(3, 4, 2, bidirectional=True))
    check(model, batch(5, 2, 5, 3), both, [batch(5, 1), batch(5, 3, 1, 4, 4, 2, 1)])


def test_sorted_lengths_and_work_on_the_packed_data(both):
    model = Fn(sorted_with_state, nn.GRU(3, 3), nn.RNN(3, 3, bias=False))
    check(model, batch(5, 5, 3, 2), both, [batch(1, 1), batch(9, 7, 7, 4, 1)], dynamic_axes=AXES)


def test_lengths_that_pytorch_refuses_stop_the_graph(both, tmp_path):
    model = Fn(lambda gru, x, lengths: gru(pack_padded_sequence(x, lengths, True))[1], nn.GRU(3, 3))
    report = bundle(model, batch(5, 5, 3), tmp_path / "b", both)
    for runtime in both:
        runtime.open(report.bundle / "frozen_model.pb")
        for lengths, words in [((3, 0), "from_1"), ((6, 1), "from_1"), ((2, 3), "decreasing")]:
            with pytest.raises(InputError, match=words):
                runtime.run({name: x.numpy() for name, x in zip(AXES, batch(5, *lengths), strict=True)}, ["output"])


def test_initial_state_follows_the_sorting(both):
    check(Fn(unsorted_with_state, nn.GRU(3, 3)), batch(4, 2, 4), both, [batch(6, 3, 6, 1, 5)], dynamic_axes=AXES)


def test_lengths_as_a_list(both):
    model = Fn(lambda gru, x, lengths: gru(pack_padded_sequence(x, lengths.tolist(), True, False))[1], nn.GRU(3, 3))
    check(model, batch(4, 2, 4), both, [batch(4, 3, 1)])


def test_packed_input_is_refused(current, tmp_path):
    with pytest.raises(InputError, match="call pack_padded_sequence in forward"):
        bundle(nn.GRU(3, 3), (pack_padded_sequence(*batch(4, 4, 2), True),), tmp_path / "b", [current])
