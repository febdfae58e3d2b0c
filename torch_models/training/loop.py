"""The training loop."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn
from tqdm import tqdm

from tf_runtime.errors import InputError, note
from torch2pb_host.storage import write_atomically
from torch_models.data.batches import Batch, ImageDataset, StepSampler, loader, steps_per_epoch
from torch_models.networks.classifier import Classifier
from torch_models.run import PARENT, WEIGHTS, Measurement, Run, best_of
from torch_models.training.augmentation import Distortion
from torch_models.training.board import Board
from torch_models.training.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint, serialised
from torch_models.training.cluster import Cluster
from torch_models.training.optimiser import Optimiser
from torch_models.training.planning import Plan
from torch_models.training.schedule import distortion_share, next_measurement
from torch_models.training.transfer.teaching import Teacher
from torch_models.training.validation import Scores, Validation

_AVERAGED_SHARE = 0.1  # the weights that are measured and kept average roughly this last part of the steps
_FINE_TUNING_RATE = 0.3
_SETTLING_IMAGES = 4096


class Trainer:
    def __init__(self, plan: Plan, folder: Path, model: Classifier, cluster: Cluster) -> None:
        assert plan.run.settings
        self.run, self.folder, self.cluster, self.settings = plan.run, folder, cluster, plan.run.settings
        self.model = model.in_fastest_layout().to(cluster.device)
        self.training = ImageDataset(plan.training, cluster.device)
        old = plan.inherited
        self.validation = Validation([plan.held_out, *([old.held_out] if old else [])], cluster.device)
        self.history: list[Measurement] = []
        self.teacher: Teacher | None = None
        self.parent_scores: Scores | None = None
        if plan.retrains:
            self._start_from_parent(plan)
        self.average = copy.deepcopy(self.model).eval()
        self.best = copy.deepcopy(self.average)
        self.best_scale: float | None = 1.0 if plan.retrains else None  # what calibrates `best`, once it is known
        height, width, _ = self.run.recipe.preprocessing.shape
        self.distort = Distortion(height, width, cluster.device)
        self.board = Board(folder, self.average, self.training[0][0][None])

    def train(self) -> Run:
        """Carries on from the latest checkpoint, if there is one."""
        checkpoint = self.cluster.by_leader(lambda: latest_checkpoint(self.folder))
        if checkpoint:
            self._resume(checkpoint)
        for number, stage in enumerate(self.settings.stages):
            steps = range(number * self.settings.steps, (number + 1) * self.settings.steps)
            if not self._reached_target() and (not self.history or self.history[-1].step < steps.stop):
                self._train_stage(stage, steps, checkpoint)
                if len(self.settings.stages) > 1:
                    self._say(f"After the stage {stage}: {self.history[-1]}")
        return self.cluster.by_leader(lambda: self._publish(finished=True))

    def _start_from_parent(self, plan: Plan) -> None:
        """The parent is calibrated and scored first. It teaches, and it stays the best until it is beaten."""
        model, device = self.model.eval(), self.cluster.device
        scale = self.cluster.by_leader(
            lambda: Validation(plan.new_to_parent, device).score(model).scale(was_calibrated=True)
        )
        model.load_weights(model.with_scaled_logits(model.state_dict(), scale))
        self.teacher = Teacher(model, plan.training, plan.inherited.rehearsed if plan.inherited else None, device)
        self.parent_scores = scores = self.validation.score(model)
        self.history = [self.validation.described(Measurement(PARENT, 0, 0.0, 0.0, 0.0, 0.0), scores, scores)]
        self._say(f"The parent has {self.history[0]}")

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.history = checkpoint.history
        for name, model in self._models().items():
            model.load_weights(checkpoint.states[name])
        if best_of(self.history).stage != PARENT:
            self.best_scale = None
        self._say(f"Resuming from step {self.history[-1].step:,}")

    def _models(self) -> dict[str, Classifier]:
        return {"model": self.model, "average": self.average, "best": self.best}

    def _train_stage(self, stage: str, steps: range, checkpoint: Checkpoint | None) -> None:
        start = self.history[-1].step if self.history else 0
        if start == steps.start:
            self.model.load_state_dict(self.average.state_dict())
        self._unfreeze(stage)
        recipe, cluster = self.run.recipe.training, self.cluster
        saved = checkpoint.states["optimiser"] if checkpoint and start > steps.start else None
        optimiser = Optimiser(self.model, self._rate(stage), cluster.fast_dtype, saved)
        network = cluster.wrap(self.model, has_unused_layers=self.run.network.function is not None)
        epoch = steps_per_epoch(len(self.training), recipe.batch)
        current, averaged = _numbers(self.model), _numbers(self.average)
        batches = self._batches(range(start, steps.stop))
        quiet = None if cluster.leads else True
        with tqdm(desc=stage, total=len(steps), initial=start - steps.start, leave=False, disable=quiet) as bar:
            while start < steps.stop and not self._reached_target():
                stop = next_measurement(steps, epoch, self.history, self.settings.stop_at)
                totals, clock = torch.zeros(2, device=cluster.device), time.perf_counter()
                for step, batch in zip(range(start, stop), batches, strict=False):
                    done = step - steps.start
                    cluster.seed(hash((self.settings.seed, step, cluster.rank)) % 2**32)
                    totals += self._backward(network, batch, recipe.distortion * distortion_share(done, len(steps)))
                    optimiser.step(done, len(steps))
                    torch._foreach_lerp_(averaged, current, min(1, 1 / (_AVERAGED_SHARE * (done + 1))))
                    bar.update()
                if stop == steps.stop and stage == "all" and not self.teacher:
                    self._settle_batch_norm()
                loss, accuracy = cluster.mean(totals / (stop - start)).tolist()
                seconds = time.perf_counter() - clock + (self.history[-1].seconds if self.history else 0)
                self._measure(Measurement(stage, stop, round(seconds, 3), loss, accuracy, 0), optimiser, bar)
                start = stop

    def _rate(self, stage: str) -> float:
        rate = self.run.recipe.training.rate
        if self.teacher:
            return rate * self.teacher.rate
        return rate * (_FINE_TUNING_RATE if self.settings.parent and stage != "head" else 1)

    def _batches(self, steps: range) -> Iterator[Batch]:
        size, batch = len(self.training), self.run.recipe.training.batch
        sampler = StepSampler(size, batch, self.settings.seed, steps, self.cluster.rank, self.cluster.processes)
        batches = iter(loader(self.training, sampler))
        return self.teacher.with_rehearsal(batches, sampler) if self.teacher else batches

    def _backward(self, network: nn.Module, batch: Batch, distortion: float) -> torch.Tensor:
        """Sets the gradients, and gives the loss and the accuracy."""
        (pixels, targets), cluster = batch, self.cluster
        images = self.model.as_fed(self.distort(pixels, distortion))
        with torch.autocast(cluster.device.type, torch.bfloat16, enabled=cluster.fast_dtype == torch.bfloat16):
            logits = network(images).float()
            if self.teacher:
                loss = self.teacher.loss(logits, images, targets)
            else:
                smoothing = self.run.recipe.training.label_smoothing
                loss = functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        loss.backward()
        return torch.stack([loss.detach(), (logits.argmax(1) == targets).float().mean()])

    def _settle_batch_norm(self) -> None:
        """Training gathers its statistics on distorted images, and for other weights than the averaged ones."""
        size, batch = len(self.training), self.run.recipe.training.batch
        sampler = StepSampler(
            size, batch, self.settings.seed, range(steps_per_epoch(min(size, _SETTLING_IMAGES), batch))
        )
        update_bn((self.model.as_fed(pixels) for pixels, _ in loader(self.training, sampler)), self.average)

    def _unfreeze(self, stage: str) -> None:
        """A frozen layer is in eval mode too, so that its batch-norm statistics stay as they are."""
        dense = self.model.dense_layers()
        if stage != "all" and not dense:
            raise InputError(f"the network has no dense layer, so it has no stage {stage}; use --stages all")
        self.model.requires_grad_(False).eval()
        trained: dict[str, list[nn.Module]] = {"head": dense[-1:], "dense": dense, "all": [self.model]}
        for layer in trained[stage]:
            layer.requires_grad_(True).train()
        for layer in self.model.modules():
            if isinstance(layer, nn.Dropout):
                layer.train()
            elif self.teacher and isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()  # statistics of a few classes, or of a few images, would not suit the rest

    def _measure(self, entry: Measurement, optimiser: Optimiser, bar: tqdm) -> None:
        if not (math.isfinite(entry.loss) and all(p.isfinite().all() for p in self.model.parameters())):
            kept = f"The checkpoint of step {self.history[-1].step:,} is kept" if self.history else "No step was good"
            raise InputError(f"the loss became NaN or infinite by step {entry.step:,}. {kept}; try a lower --rate")
        self.history.append(self.cluster.by_leader(lambda: self._validate(entry)))
        self.cluster.by_leader(lambda: self._save(optimiser))
        entry = self.history[-1]
        bar.set_postfix_str(f"loss {entry.loss:.3f}, held out {entry.accuracy:.2%}")
        if bar.disable:
            self._say(
                f"step {entry.step:,}  loss {entry.loss:.3f}  held out {entry.accuracy:.2%}  {entry.seconds:.1f} s"
            )

    def _validate(self, entry: Measurement) -> Measurement:
        """Completes `entry`, and keeps the averaged weights if they are the best so far."""
        scores = self.validation.score(self.average)
        entry = self.validation.described(entry, scores, self.parent_scores)
        if best_of([*self.history, entry]) is entry:
            self.best.load_weights(self.average.state_dict())
            self.best_scale = self._scale(scores)
        return entry

    def _scale(self, scores: Scores) -> float:
        return scores.scale(was_calibrated=self.teacher is not None)

    def _save(self, optimiser: Optimiser) -> None:
        states = {name: model.state_dict() for name, model in self._models().items()}
        checkpoint = Checkpoint(self.history, {**states, "optimiser": optimiser.state})
        save_checkpoint(self.folder, checkpoint, best_of(self.history).step)
        self._publish(finished=False)

    def _publish(self, finished: bool) -> Run:
        if self.best_scale is None:
            self.best_scale = self._scale(self.validation.score(self.best))
        calibrated = self.best.with_scaled_logits(self.best.state_dict(), self.best_scale)
        write_atomically(self.folder / WEIGHTS, serialised(calibrated))
        self.board.write(self.history)
        run = replace(self.run, history=self.history, finished=finished)
        run.write(self.folder)
        return run

    def _reached_target(self) -> bool:
        target = self.settings.stop_at
        return bool(self.history and target and best_of(self.history).reaches(target))

    def _say(self, text: str) -> None:
        if self.cluster.leads:
            note(text)


def _numbers(model: nn.Module) -> list[torch.Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
