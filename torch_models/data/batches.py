"""PyTorch datasets and loaders. They deal in whole batches, since one image at a time is mostly overhead."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from torch_models.data.images import Images

Batch = tuple[torch.Tensor, torch.Tensor]


class ImageDataset(Dataset[Batch]):
    """Gives uint8 [C,H,W] pixels and a class for an index, and a batch of each for an array of indices."""

    def __init__(self, images: Images, device: torch.device | str = "cpu") -> None:
        self.images, self.device = images, torch.device(device)
        self.targets = torch.tensor(images.targets, device=device)
        self.resident = None
        if self.device.type == "cuda" and 4 * len(images) * images.store[0].nbytes < torch.cuda.mem_get_info(device)[0]:
            self.resident = torch.cat([torch.from_numpy(chunk).to(device) for chunk in images.batches(4096)])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int | np.ndarray) -> Batch:
        rows = torch.as_tensor(index).to(self.device, non_blocking=True)
        if self.resident is None:
            writable = np.require(self.images.pixels(np.asarray(index)), requirements="W")
            pixels = torch.from_numpy(writable).to(self.device)
        else:
            pixels = self.resident[rows]
        return pixels.movedim(-1, -3), self.targets[rows]


@dataclass
class StepSampler(Sampler[np.ndarray]):
    """The batches of some steps. Each follows from the seed and its number alone, so a run can resume at any."""

    size: int
    batch: int
    seed: int
    steps: range
    rank: int = 0
    processes: int = 1

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[np.ndarray]:
        shuffled, order = -1, np.empty(0, int)
        for step in self.steps:
            epoch, place = divmod(step, steps_per_epoch(self.size, self.batch))
            if epoch != shuffled:
                shuffled, order = epoch, np.random.default_rng([self.seed, epoch]).permutation(self.size)
            # An epoch's last batch is filled from its first, so that all have one shape.
            own = np.arange(place * self.batch + self.rank, (place + 1) * self.batch, self.processes)
            yield order.take(own, mode="wrap")


def steps_per_epoch(size: int, batch: int) -> int:
    return -(-size // batch)


def loader(dataset: ImageDataset, sampler: StepSampler | None = None) -> DataLoader[Batch]:
    """Without a sampler, goes through the dataset once, in order."""
    size = max(8, min(256, (1 << 18) // dataset.images.store[0].size))
    in_order = (np.arange(start, min(start + size, len(dataset))) for start in range(0, len(dataset), size))
    return DataLoader(dataset, batch_size=None, sampler=list(in_order) if sampler is None else sampler)
