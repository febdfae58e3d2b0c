"""Sharing the cores. The clock and the neighbours are made up, so nothing here depends on the machine's load."""

import collections
import itertools
import os
import threading

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch2pb
from torch_models.training.threads import free_cores, team
from torch_models.training.threads.convolutions import LoneConvolutions
from torch_models.training.threads.free_cores import Meter, Reading
from torch_models.training.threads.openmp import OpenMP
from torch_models.training.threads.policy import Policy

CPU = torch.device("cpu")


def readings(frees, seconds=0.25):
    return (Reading(number * seconds, (number + 1) * seconds, free) for number, free in enumerate(frees))


def paces(policy, frees, seconds=0.25):
    """Each state that the policy takes, and for how many readings."""
    states = []
    for reading in readings(frees, seconds):
        policy.follow(reading)
        states.append((policy.threads, "patient" if policy.is_patient else "spinning"))
    return [(*state, len(list(same))) for state, same in itertools.groupby(states)]


def test_a_training_that_is_alone_is_left_alone():
    assert paces(Policy(2, 2), [2, 1.8, 2.1, 1.9] * 10) == [(2, "spinning", 40)]
    assert paces(Policy(2, 8), [16, 15, 7.2, 8] * 10) == [(8, "spinning", 40)]


def test_two_threads_turn_patient_at_once_and_stay_two():
    expected = [(2, "spinning", 4), (2, "patient", 42), (2, "spinning", 8)]
    assert paces(Policy(2, 2), [2] * 4 + [1.5] * 20 + [0.3] * 20 + [2] * 10) == expected


def test_brief_loads_do_not_change_the_number_of_threads():
    assert {threads for threads, _, _ in paces(Policy(2, 8), ([1] * 7 + [8]) * 10)} == {8}


def test_a_lasting_load_takes_threads_and_gives_them_back():
    expected = [(8, "spinning", 4), (8, "patient", 7), (4, "spinning", 20), (8, "spinning", 3)]
    assert paces(Policy(2, 8), [8] * 4 + [4.2, 3.9] * 10 + [8] * 10) == expected


def test_one_stalled_step_is_a_lasting_load():
    assert paces(Policy(2, 8), [8, 3, 0.4], seconds=5) == [(8, "spinning", 1), (3, "spinning", 1), (2, "patient", 1)]
    assert paces(Policy(1, 2), [0.4, 2], seconds=5) == [(1, "spinning", 1), (2, "spinning", 1)]


def on_a_machine(monkeypatch, allowed, usable=None):
    for module in (free_cores, team):
        monkeypatch.setattr(module, "allowed_cores", lambda: set(allowed))
        monkeypatch.setattr(module, "cores", lambda: usable or len(allowed))


def test_the_meter_gives_what_others_leave_within_the_quota(monkeypatch):
    on_a_machine(monkeypatch, range(8), usable=4)
    clock, others = iter([10, 10.1, 10.5, 12.5]), iter([100, 103, 104])
    meter = Meter(lambda: next(clock), lambda: next(others))
    assert [meter.read() for _ in range(3)] == [None, Reading(10, 10.5, 2), Reading(10.5, 12.5, 4)]


@pytest.mark.parametrize(("allowed", "seconds"), [([1], 2 * 7 - 5), ([4, 5, 6], 6 * 7 - 5)])
def test_only_the_work_of_others_on_our_cores_counts(allowed, seconds, monkeypatch):
    times = collections.namedtuple("times", "user system steal idle iowait guest")
    each_core = [times(4 * n, 2 * n, n, 1000, 100, 3) for n in (1, 2, 3)]
    on_a_machine(monkeypatch, allowed)
    monkeypatch.setattr(free_cores.psutil, "cpu_times", lambda percpu: each_core)
    monkeypatch.setattr(free_cores.time, "process_time", lambda: 3)
    monkeypatch.setattr(free_cores.os, "times", lambda: os.times_result([2, 1, 1.5, 0.5, 0]))
    assert free_cores.others_cpu_seconds() == seconds


@pytest.fixture
def machine(monkeypatch):
    """Gives `make(cores, frees)`: PyTorch has its default of a thread a core, and each look takes five seconds."""
    before = torch.get_num_threads()
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def make(cores, frees, quota=None):
        on_a_machine(monkeypatch, range(cores), quota)
        monkeypatch.setattr(team.psutil, "cpu_count", lambda logical=True: cores)
        stream = readings(frees, seconds=5)
        monkeypatch.setattr(Meter, "read", lambda _: next(stream))
        torch.set_num_threads(cores)

    yield make
    torch.set_num_threads(before)


def counts(looks):
    """The number of threads at the start, and after each look."""
    with team.team_for(CPU) as threads:
        found = [torch.get_num_threads()]
        for _ in range(looks):
            threads.adapt()
            found.append(torch.get_num_threads())
    return found


def test_threads_follow_the_load_and_are_put_back(machine, capsys):
    machine(6, [6, 3, 6, 2])
    assert counts(4) == [6, 6, 3, 6, 2]
    assert torch.get_num_threads() == 6
    assert capsys.readouterr().err.count("OMP_NUM_THREADS=6") == 1


def test_a_quota_limits_the_threads_from_the_start(machine, capsys):
    machine(6, [3], quota=3)
    assert counts(1) == [3, 3]
    assert torch.get_num_threads() == 6 and not capsys.readouterr().err


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_number_in_the_environment_wins(variable, machine, monkeypatch):
    machine(6, [1, 1], quota=2)
    monkeypatch.setenv(variable, "6")
    assert counts(2) == [6, 6, 6]


def test_a_number_set_in_python_wins(machine):
    machine(6, [1, 6, 1, 6])
    torch.set_num_threads(5)
    assert counts(2) == [5, 5, 5]
    torch.set_num_threads(6)
    with team.team_for(CPU) as threads:
        torch.set_num_threads(4)  # as the file with a user's network might
        for _ in range(2):
            threads.adapt()
            assert torch.get_num_threads() == 4


def test_an_error_leaves_nothing_behind(machine):
    machine(6, [0.5])
    running = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), team.team_for(CPU) as threads:
        threads.adapt()
        raise KeyboardInterrupt
    assert torch.get_num_threads() == 6 and set(threading.enumerate()) <= running


@pytest.fixture
def openmp(machine):
    """With two threads, which sleep so as not to hold up the tests that run beside these."""
    library = OpenMP.of_pytorch() or pytest.skip("needs PyTorch's OpenMP on Linux")
    machine(2, [])
    with library.sleeping_when_idle():
        yield library


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_lone_convolutions_give_the_same_gradients(dtype, layout, openmp):
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 16, 4, 2),
        nn.Conv2d(16, 32, 3, 2, bias=False),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.ConvTranspose2d(32, 16, 2, 2),
        nn.Conv2d(16, 16, 3, dilation=2).requires_grad_(False),
    ]
    network = nn.Sequential(*layers).to(dtype, memory_format=layout)
    last, images = nn.Conv2d(16, 4, 1).to(dtype), torch.randn(5, 1, 24, 24).to(dtype, memory_format=layout)
    found = []
    for backward in (torch.Tensor.backward, LoneConvolutions(openmp, 2).backward):
        network.zero_grad()
        backward(checkpoint(last, network(images), use_reentrant=False).square().sum())
        found.append([weights.grad for weights in network.parameters() if weights.requires_grad])
    assert all(map(torch.equal, *found)) and torch.get_num_threads() == 2


def test_a_convolution_runs_alone_only_if_that_changes_nothing(openmp, monkeypatch):
    """The first stands for a kernel whose sums depend on the threads."""

    def results(call):
        return [torch.tensor(torch.get_num_threads() if call.weights.shape[0] == 3 else 0)]

    monkeypatch.setattr("torch_models.training.threads.convolutions._Call.telling_results", results)
    first = nn.Conv2d(1, 3, 1)(torch.ones(2, 1, 2, 2))
    second = nn.Conv2d(3, 4, 1)(first)
    used = []
    for output in (first, second):
        output.grad_fn.register_hook(lambda *_: used.append(torch.get_num_threads()))
    LoneConvolutions(openmp, 2).backward(second.sum())
    assert used == [1, 2]  # the second comes first


def test_on_two_cores_a_load_does_not_change_the_weights(machine, openmp, shapes, tmp_path):
    for name, frees in {"alone": [2], "crowded": [1, 1, 2]}.items():
        machine(2, itertools.cycle(frees))
        torch2pb.train("hanzi32", tmp_path / name, data=shapes, epochs=1, batch=8)
    alone, crowded = (max((tmp_path / name / "checkpoints").iterdir()) for name in ("alone", "crowded"))
    torch.testing.assert_close(load_file(alone), load_file(crowded), rtol=0, atol=0)
