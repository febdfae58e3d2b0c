"""Where training runs: the device, the threads, and the other processes if torchrun started several."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar, cast

import torch
from torch import distributed

from tf_runtime.errors import InputError, Torch2pbError, as_input_error, first_line, note
from torch_models.training.devices import pick_device, repeatable_cudnn
from torch_models.training.threads.team import Team, team_for

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    rank: int = 0
    processes: int = 1
    threads: Team = field(default_factory=Team)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def fast_dtype(self) -> torch.dtype:
        """bfloat16 where the hardware has it. Elsewhere it is emulated, and slower than float32."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = self.device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        return torch.bfloat16 if native else torch.float32

    def by_leader(self, action: Callable[[], T]) -> T:
        """Only the first process touches the run folder. All get its result, or its error."""
        if self.processes == 1:
            return action()
        outcome: list[T | Exception | None] = [None]
        if self.leads:
            try:
                outcome = [action()]
            except (Torch2pbError, OSError) as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return cast(T, outcome[0])

    def note(self, text: str) -> None:
        """The first process speaks for all."""
        if self.leads:
            note(text)

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.processes > 1:
            distributed.all_reduce(values)
        return values / self.processes

    def wrap(self, model: torch.nn.Module, has_unused_layers: bool) -> torch.nn.Module:
        if self.processes == 1:
            return model
        # Auxiliary heads get no gradient, and the processes would wait for one.
        return torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=has_unused_layers)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


@contextlib.contextmanager
def within_memory() -> Iterator[None]:
    """Running out of memory is no bug of ours, wherever it happens."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # PyTorch has a class for it on a GPU alone.
        if not (isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "DefaultCPUAllocator" in str(error)):
            raise
        raise InputError(f"there is too little memory; try a smaller --batch: {first_line(error)}") from error


@contextlib.contextmanager
def joined(device_name: str | None) -> Iterator[Cluster]:
    """Leaves PyTorch's random state and settings as it found them."""
    processes = int(os.environ.get("WORLD_SIZE", 1))
    device = pick_device(device_name, processes)
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(torch.random.fork_rng([device.index] if device.type == "cuda" else []))
        stack.enter_context(repeatable_cudnn())
        if processes > 1 and not distributed.is_initialized():
            # Imported later, this would keep the group in its default arguments, and its threads would abort the exit.
            importlib.import_module("torch.distributed.nn")
            with as_input_error(f"cannot join the {processes} processes that WORLD_SIZE counts"):
                distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(distributed.destroy_process_group)
            stack.callback(gc.collect)
        rank = distributed.get_rank() if processes > 1 else 0
        yield Cluster(device, rank, processes, stack.enter_context(team_for(device)))
