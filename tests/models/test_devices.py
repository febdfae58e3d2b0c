"""The choice of a GPU, and cuDNN's settings. The GPUs are stand-ins."""

import subprocess
import sys

import pytest
import torch

from tests.support import ok, refused
from tf_runtime import InputError
from torch_models.training.devices import pick_device


@pytest.fixture
def gpus(monkeypatch):
    """Gives `install(*works)`, with a flag for each GPU."""
    ones = torch.ones

    def install(*works):
        def ones_on_gpu(*shape, device=None, **options):
            if device is not None and torch.device(device).type == "cuda":
                if device.index >= len(works):
                    raise torch.AcceleratorError("CUDA error: invalid device ordinal")
                if not works[device.index]:
                    raise torch.AcceleratorError("CUDA error: no kernel image is available for execution\nAdvice")
            return ones(*shape, **options)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(works))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(works))
        monkeypatch.setattr(torch, "ones", ones_on_gpu)

    return install


def as_under_torchrun(monkeypatch, rank, processes):
    for name, value in {"LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": processes, "WORLD_SIZE": processes}.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize(
    ("works", "name", "chosen"),
    [
        ([], None, "cpu"),
        ([True, True], None, "cuda:0"),
        ([False, True], None, "cuda:1"),
        ([False, False], None, "cpu"),
        ([True, True], "cuda", "cuda:0"),
        ([True, True], "cuda:1", "cuda:1"),
        ([True], "cpu", "cpu"),
    ],
)
def test_the_device_that_is_chosen(works, name, chosen, gpus):
    gpus(*works)
    assert pick_device(name, processes=1) == torch.device(chosen)


@pytest.mark.parametrize(
    ("works", "name", "message"),
    [([False], "cuda", "no kernel image"), ([True], "cuda:1", "invalid device"), ([], "cuda", "finds a GPU")],
)
def test_a_gpu_that_is_asked_for_must_work(works, name, message, gpus):
    gpus(*works)
    with pytest.raises(InputError, match=message):
        pick_device(name, processes=1)


def test_training_passes_over_an_unsupported_gpu(gpus, shapes, tmp_path):
    gpus(False)
    output = ok("train", "hanzi32", "--data", shapes, "--out", tmp_path / "run", "--epochs", 1)
    assert "cannot compute on cuda:0" in output and "on cpu" in output


@pytest.mark.parametrize("rank", range(3))
def test_each_process_needs_its_own_gpu(rank, gpus, shapes, tmp_path, monkeypatch):
    as_under_torchrun(monkeypatch, rank, processes=3)
    gpus(True, True, True)
    assert pick_device(None, processes=3) == torch.device("cuda", rank)
    gpus(True, True)
    assert "--nproc-per-node 2" in refused("train", "hanzi32", "--data", shapes, "--out", tmp_path / "run")
    assert pick_device("cpu", processes=3) == torch.device("cpu")
    gpus(False, False, False)
    with pytest.raises(InputError, match="--device cpu"):
        pick_device(None, processes=3)


def test_several_processes_without_torchrun_are_refused(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    assert "cannot join the 2 processes" in refused("train", "hanzi32", "--data", shapes, "--out", tmp_path / "run")


USERS_SETTINGS = """
from torch.backends import cudnn
from torch_models.training.cluster import joined

cudnn.benchmark, cudnn.allow_tf32 = True, False
with joined("cpu"):
    assert (cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32) == (True, False, False)
assert (cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32) == (False, True, False)

cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = "ieee", "tf32"  # after which reading allow_tf32 raises
with joined("cpu"):
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "tf32")
"""


def test_the_users_precision_is_kept():
    """In a process of its own, since these settings cannot be put back."""
    finished = subprocess.run([sys.executable, "-c", USERS_SETTINGS], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
