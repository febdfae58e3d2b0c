"""PyTorch's threads during a training, kept in step with the policy."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import psutil
import torch

from tf_runtime.errors import note
from tf_runtime.parallel import allowed_cores, cores
from torch_models.training.threads.convolutions import LoneConvolutions
from torch_models.training.threads.free_cores import Meter
from torch_models.training.threads.openmp import OpenMP
from torch_models.training.threads.policy import Policy


class Team:
    """Leaves the threads alone, as suits a GPU or a single thread."""

    def adapt(self) -> None:
        """Cheap enough for every step."""

    def backward(self, loss: torch.Tensor) -> None:
        loss.backward()


class SharingTeam(Team):
    def __init__(self, policy: Policy, meter: Meter, openmp: OpenMP | None) -> None:
        self._policy, self._meter, self._openmp = policy, meter, openmp
        self._sleeping: contextlib.ExitStack | None = None
        self._convolutions: dict[int, LoneConvolutions] = {}  # for each number of threads
        self._has_told = False

    def adapt(self) -> None:
        if (threads := torch.get_num_threads()) != self._policy.threads:  # the user's own network has set it
            self._policy = Policy(fewest=threads, most=threads)
        reading = self._meter.read()
        if reading is None:
            return
        self._policy.follow(reading)
        if self._policy.threads != threads:
            torch.set_num_threads(self._policy.threads)
            self._tell_once()
        if not self._policy.is_patient:
            self.stop_sleeping()
        elif self._openmp and not self._sleeping:
            self._sleeping = contextlib.ExitStack()
            self._sleeping.enter_context(self._openmp.sleeping_when_idle())

    def backward(self, loss: torch.Tensor) -> None:
        if not (self._openmp and self._policy.is_patient):
            loss.backward()
            return
        threads = self._policy.threads
        self._convolutions.setdefault(threads, LoneConvolutions(self._openmp, threads)).backward(loss)

    def stop_sleeping(self) -> None:
        if self._sleeping:
            self._sleeping.close()
            self._sleeping = None

    def _tell_once(self) -> None:
        if not self._has_told:
            self._has_told = True
            most = self._policy.most
            note(
                f"Training uses fewer than its {most} threads while other programs need the cores. "
                f"That changes the rounding; for weights that repeat exactly, set OMP_NUM_THREADS={most}"
            )


@contextlib.contextmanager
def team_for(device: torch.device) -> Iterator[Team]:
    """Afterwards the threads are as they were."""
    before = torch.get_num_threads()
    if device.type != "cpu" or before == 1:
        yield Team()
        return
    openmp = OpenMP.of_pytorch()
    if _is_users_choice(before):
        policy = Policy(fewest=before, most=before)
    else:
        most = min(before, cores())
        # Two patient threads are nearly as fast as one on a busy machine, so a pair of cores always rounds alike.
        policy = Policy(fewest=min(2 if openmp else 1, most), most=most)
    team = SharingTeam(policy, Meter(), openmp)
    try:
        _use_threads(policy.most)
        yield team
    finally:
        team.stop_sleeping()
        _use_threads(before)


def _is_users_choice(threads: int) -> bool:
    """PyTorch does not say whether `set_num_threads` was called. Its own choice is a thread for each core."""
    if any(os.environ.get(name) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")):
        return True
    return threads not in (psutil.cpu_count(logical=False), psutil.cpu_count(), len(allowed_cores()))


def _use_threads(count: int) -> None:
    if count != torch.get_num_threads():  # setting it also changes how MKL picks its threads
        torch.set_num_threads(count)
