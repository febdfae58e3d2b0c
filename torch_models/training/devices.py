"""Choose the CPU or a GPU to train on."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import torch
from torch.backends import cudnn

from tf_runtime.errors import InputError, as_input_error, first_line, note


def pick_device(name: str | None, processes: int) -> torch.device:
    """Without a `name`, the first GPU that works, or else the CPU. Under torchrun, each process has its own GPU."""
    with as_input_error(f"cannot use the device {name}"):
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cpu":
        return device
    if device.type != "cuda" or not torch.cuda.is_available():
        raise InputError(f"cannot use the device {name}: training runs on cpu, or on cuda where PyTorch finds a GPU")
    if name is None and processes == 1:
        return _first_that_works()
    # One of several processes cannot fall back to the CPU, since the others might not.
    gpu = torch.device("cuda", _own_gpu() if "LOCAL_RANK" in os.environ else device.index or 0)
    if fault := _fault_of(gpu):
        raise InputError(f"{fault}; --device cpu trains without it")
    return gpu


def _first_that_works() -> torch.device:
    for index in range(torch.cuda.device_count()):
        gpu = torch.device("cuda", index)
        fault = _fault_of(gpu)
        if fault is None:
            return gpu
        note(f"{fault}, so it is left unused")
    return torch.device("cpu")


def _own_gpu() -> int:
    """Every process on this machine refuses alike, so that none waits for the others."""
    rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", rank + 1))
    if processes > gpus:
        raise InputError(
            f"each of the {processes} processes on this machine needs its own GPU, and PyTorch finds {gpus}: "
            f"give torchrun --nproc-per-node {gpus}, or train with --device cpu"
        )
    return rank


def _fault_of(gpu: torch.device) -> str | None:
    """PyTorch calls a GPU available even if it was built without code for it. Only running some tells."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except RuntimeError as error:
        return f"PyTorch {torch.__version__} cannot compute on {gpu} ({first_line(error)})"
    return None


@contextlib.contextmanager
def repeatable_cudnn() -> Iterator[None]:
    """So that resuming is exact. `cudnn.flags` would reset every other setting too, the user's TF32 among them."""
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before
