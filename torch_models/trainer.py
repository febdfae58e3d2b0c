"""The training loop."""

from __future__ import annotations

import copy
import dataclasses
import math
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from tqdm import tqdm

from tf_runtime.errors import InputError, note
from tf_runtime.storage import write_atomically
from torch_models.augmentation import Distortion
from torch_models.board import Board
from torch_models.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint, serialised
from torch_models.classifier import Classifier
from torch_models.cluster import Cluster
from torch_models.data.images import Images
from torch_models.evaluation import accuracy_of
from torch_models.loading import ImageDataset, StepSampler, loader, steps_per_epoch
from torch_models.optimiser import Optimiser
from torch_models.run import WEIGHTS, Measurement, Run, best_of

STAGES = ["head", "dense", "all"]
_AVERAGED_SHARE = 0.1  # the weights that are measured and kept average roughly this last part of the steps
_FINE_TUNING_RATE = 0.3
_MOST_STEPS_UNSAVED = 1000


class Trainer:
    def __init__(
        self, run: Run, folder: Path, model: Classifier, training: Images, validation: Images, cluster: Cluster
    ) -> None:
        assert run.settings
        self.run, self.folder, self.cluster, self.settings = run, folder, cluster, run.settings
        self.model = model.to(cluster.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.model).eval()
        self.best = copy.deepcopy(self.model.state_dict())
        self.training, self.validation = (
            ImageDataset(training, cluster.device),
            ImageDataset(validation, cluster.device),
        )
        height, width, _ = run.recipe.preprocessing.shape
        self.distort = Distortion(height, width, run.recipe.training.distortion, cluster.device)
        self.board = Board(folder, self.average, self.training[0][0][None])
        self.history: list[Measurement] = []

    def train(self) -> Run:
        """Carries on from the latest checkpoint, if there is one."""
        checkpoint = self.cluster.by_leader(lambda: latest_checkpoint(self.folder))
        if checkpoint:
            self.history = checkpoint.history
            self.model.load_state_dict(checkpoint.states["model"])
            self.average.load_state_dict(checkpoint.states["average"])
            self.best = checkpoint.states["best"]
            self._say(f"Resuming from step {self.history[-1].step:,}")
        for number, stage in enumerate(self.settings.stages):
            steps = range(number * self.settings.steps, (number + 1) * self.settings.steps)
            if not self._reached_target() and (not self.history or self.history[-1].step < steps.stop):
                self._train_stage(stage, steps, checkpoint)
                if len(self.settings.stages) > 1:
                    self._say(f"After the stage {stage}: {self.history[-1].accuracy:.2%} on held-out images")
        return self.cluster.by_leader(lambda: self._publish(finished=True))

    def _train_stage(self, stage: str, steps: range, checkpoint: Checkpoint | None) -> None:
        start = self.history[-1].step if self.history else 0
        if start == steps.start:
            self.model.load_state_dict(self.average.state_dict())
        self._unfreeze(stage)
        recipe, cluster = self.run.recipe.training, self.cluster
        rate = recipe.rate * (_FINE_TUNING_RATE if self.settings.parent and stage != "head" else 1)
        optimiser = Optimiser(self.model, rate, cluster.fast_dtype)
        for name, value in checkpoint.states["optimiser"].items() if checkpoint and start > steps.start else ():
            optimiser.state[name].copy_(value)
        network, stops = cluster.wrap(self.model), self._stops(steps)
        current, averaged = (
            [t for t in m.state_dict().values() if t.is_floating_point()] for m in (self.model, self.average)
        )
        sampler = StepSampler(
            len(self.training),
            recipe.batch,
            self.settings.seed,
            range(start, steps.stop),
            cluster.rank,
            cluster.processes,
        )
        totals, since, clock = torch.zeros(2, device=cluster.device), start, time.perf_counter()
        with tqdm(
            desc=stage,
            total=len(steps),
            initial=start - steps.start,
            leave=False,
            disable=None if cluster.leads else True,
        ) as bar:
            for step, (pixels, targets) in enumerate(loader(self.training, sampler), start):
                cluster.seed(hash((self.settings.seed, step, cluster.rank)) % 2**32)
                images = self.model.as_fed(self.distort(pixels)).contiguous(memory_format=torch.channels_last)
                with torch.autocast(cluster.device.type, torch.bfloat16, enabled=cluster.fast_dtype == torch.bfloat16):
                    logits = network(images).float()
                loss = functional.cross_entropy(logits, targets, label_smoothing=recipe.label_smoothing)
                loss.backward()
                optimiser.step(step - steps.start, len(steps))
                torch._foreach_lerp_(averaged, current, min(1, 1 / (_AVERAGED_SHARE * (step + 1 - steps.start))))
                totals += torch.stack([loss.detach(), (logits.argmax(1) == targets).float().mean()])
                bar.update()
                if step + 1 in stops:
                    mean_loss, accuracy = cluster.mean(totals / (step + 1 - since)).tolist()
                    seconds = time.perf_counter() - clock + (self.history[-1].seconds if self.history else 0)
                    self._measure(
                        Measurement(stage, step + 1, round(seconds, 3), mean_loss, accuracy, 0), optimiser, bar
                    )
                    totals, since, clock = torch.zeros_like(totals), step + 1, time.perf_counter()
                    if self._reached_target():
                        break

    def _unfreeze(self, stage: str) -> None:
        """A frozen layer is in eval mode too, so that its batch-norm statistics stay as they are."""
        dense = self.model.dense_layers()
        if stage != "all" and not dense:
            raise InputError(f"the network has no dense layer, so it has no stage {stage}; use --stages all")
        self.model.requires_grad_(False).eval()
        for layer in {"head": dense[-1:], "dense": dense, "all": [self.model]}[stage]:
            layer.requires_grad_(True).train()
        for layer in self.model.modules():
            if isinstance(layer, nn.Dropout):
                layer.train()

    def _stops(self, steps: range) -> set[int]:
        """Where to measure and save: about every epoch, and more often at first when there is a target to stop at."""
        epoch = steps_per_epoch(len(self.training), self.run.recipe.training.batch)
        every = min(epoch * math.ceil(min(100, len(steps) / 4) / epoch), _MOST_STEPS_UNSAVED)
        early = [round(20 * 1.2**power) for power in range(40)] if self.settings.stop_at else []
        return {*steps[every::every], steps.stop, *(steps.start + step for step in early if step < 5 * every)}

    def _measure(self, entry: Measurement, optimiser: Optimiser, bar: tqdm) -> None:
        if not (math.isfinite(entry.loss) and all(p.isfinite().all() for p in self.model.parameters())):
            kept = f"The checkpoint of step {self.history[-1].step:,} is kept" if self.history else "No step was good"
            raise InputError(f"the loss became NaN or infinite by step {entry.step:,}. {kept}; try a lower --rate")
        entry = dataclasses.replace(
            entry, accuracy=self.cluster.by_leader(lambda: accuracy_of(self.average, self.validation))
        )
        self.history.append(entry)
        if best_of(self.history) is entry:
            self.best = copy.deepcopy(self.average.state_dict())
        states = {"model": self.model.state_dict(), "average": self.average.state_dict(), "best": self.best}
        checkpoint = Checkpoint(self.history, {**states, "optimiser": optimiser.state})
        self.cluster.by_leader(lambda: save_checkpoint(self.folder, checkpoint, best_of(self.history).step))
        self.cluster.by_leader(lambda: self._publish(finished=False))
        bar.set_postfix_str(f"loss {entry.loss:.3f}, held out {entry.accuracy:.2%}")
        if bar.disable:
            self._say(
                f"step {entry.step:,}  loss {entry.loss:.3f}  held out {entry.accuracy:.2%}  {entry.seconds:.1f} s"
            )

    def _publish(self, finished: bool) -> Run:
        write_atomically(self.folder / WEIGHTS, serialised(self.best))
        self.board.write(self.history)
        run = dataclasses.replace(self.run, history=self.history, finished=finished)
        run.write(self.folder)
        return run

    def _reached_target(self) -> bool:
        return bool(self.history and self.settings.stop_at and self.history[-1].accuracy >= self.settings.stop_at)

    def _say(self, text: str) -> None:
        if self.cluster.leads:
            note(text)
