"""The steps of one stage: distort a batch, find the gradients, move the weights, and average them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn, update_bn

from tf_runtime.errors import InputError
from torch_models.data.batches import Batch, ImageDataset, StepSampler, loader, steps_per_epoch
from torch_models.networks.classifier import Classifier, State
from torch_models.recipes.recipe import Training
from torch_models.training.augmentation import Distortion
from torch_models.training.cluster import Cluster
from torch_models.training.optimiser import Optimiser
from torch_models.training.schedule import averaging_decay, distortion_share
from torch_models.training.transfer.teaching import Teacher

_SETTLING_IMAGES = 4096


@dataclass(frozen=True)
class Curriculum:
    """What every stage of a run learns from."""

    dataset: ImageDataset
    training: Training
    seed: int
    teacher: Teacher | None

    @property
    def epoch(self) -> int:
        return steps_per_epoch(len(self.dataset), self.training.batch)

    def batches(self, steps: range, cluster: Cluster) -> Iterator[Batch]:
        sampler = StepSampler(len(self.dataset), self.training.batch, self.seed, steps, cluster.rank, cluster.processes)
        batches = iter(loader(self.dataset, sampler))
        return self.teacher.with_rehearsal(batches, sampler) if self.teacher else batches

    def loss(self, logits: torch.Tensor, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if self.teacher:
            return self.teacher.loss(logits, images, targets)
        return functional.cross_entropy(logits, targets, label_smoothing=self.training.label_smoothing)


class Learner:
    """Trains the unfrozen layers of `model` through `steps`. `average` follows its recent weights."""

    def __init__(
        self,
        model: Classifier,
        average: Classifier,
        curriculum: Curriculum,
        cluster: Cluster,
        steps: range,
        rate: float,
        saved: State | None,
    ) -> None:
        """`saved` is the optimiser's state, if the stage is being resumed."""
        self.model, self.average, self.curriculum, self.cluster, self.steps = model, average, curriculum, cluster, steps
        self.optimiser = Optimiser(model, rate, cluster.fast_dtype, saved)
        self._network = cluster.wrap(model, has_unused_layers=model.function is not None)
        self._weights, self._averaged = _float_tensors(model), _float_tensors(average)
        height, width, _ = model.image_shape
        self._distort = Distortion(height, width, curriculum.training.warp, cluster.device)
        self._uses_bfloat16 = cluster.fast_dtype == torch.bfloat16

    def step(self, step: int, batch: Batch) -> torch.Tensor:
        """Gives the batch's loss and accuracy. They stay on the device, since reading them would wait for it."""
        pixels, targets = batch
        done, length = step - self.steps.start, len(self.steps)
        self.cluster.seed(hash((self.curriculum.seed, step, self.cluster.rank)) % 2**32)  # so that resuming is exact
        strength = self.curriculum.training.distortion * distortion_share(done, length)
        images = self.model.as_fed(self._distort(pixels, strength))
        with torch.autocast(self.cluster.device.type, torch.bfloat16, enabled=self._uses_bfloat16):
            logits = self._logits(images)
            loss = self.curriculum.loss(logits, images, targets)
        with self.model.running():
            self.cluster.threads.backward(loss)
        self.optimiser.step(done, length)
        get_ema_multi_avg_fn(averaging_decay(done))(self._averaged, self._weights, None)
        accuracy = (logits.argmax(1) == targets).float().mean()
        return torch.stack([loss.detach(), accuracy])

    def settle_batch_norm(self) -> None:
        """Training gathers its statistics on distorted images, and for other weights than the averaged ones."""
        dataset, batch = self.curriculum.dataset, self.curriculum.training.batch
        steps = range(steps_per_epoch(min(len(dataset), _SETTLING_IMAGES), batch))
        batches = loader(dataset, StepSampler(len(dataset), batch, self.curriculum.seed, steps))
        with self.average.running():
            update_bn((self.model.as_fed(pixels) for pixels, _ in batches), self.average)

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        with self.model.running():
            logits = self._network(images)
        found, wanted = list(logits.shape), [len(images), len(self.curriculum.dataset.images.labels)]
        if self.model.function and found != wanted:
            raise InputError(f"{self.model.function} must give {wanted} logits in training, but gives {found}")
        return logits.float()


def _float_tensors(model: nn.Module) -> list[torch.Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
