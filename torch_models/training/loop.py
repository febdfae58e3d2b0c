"""The training loop: for each stage, take some steps, validate, keep the best weights, and save."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from tf_runtime.errors import InputError
from torch2pb_host.storage import write_atomically
from torch_models.data.batches import Batch, ImageDataset
from torch_models.networks.classifier import Classifier, State
from torch_models.run import PARENT, WEIGHTS, Measurement, Run, best_of
from torch_models.training.board import Board
from torch_models.training.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint, serialised
from torch_models.training.cluster import Cluster
from torch_models.training.learner import Curriculum, Learner
from torch_models.training.planning import Plan
from torch_models.training.schedule import next_measurement
from torch_models.training.stages import unfreeze
from torch_models.training.transfer.teaching import Teacher
from torch_models.training.validation import Scores, Validation

_FINE_TUNING_RATE = 0.3


class Trainer:
    """Holds three copies of the network: the `model` in training, its recent `average`, and the `best` average."""

    def __init__(self, plan: Plan, folder: Path, model: Classifier, cluster: Cluster) -> None:
        assert plan.run.settings
        self.run, self.settings = plan.run, plan.run.settings
        self.folder, self.cluster = folder, cluster
        self.model = model.in_fastest_layout().to(cluster.device)
        inherited = [plan.inherited.held_out] if plan.inherited else []
        self.validation = Validation([plan.held_out, *inherited], cluster.device)
        self.history: list[Measurement] = []
        self.parent_scores: Scores | None = None
        self.teacher = self._start_from_parent(plan) if plan.retrains else None
        dataset = ImageDataset(plan.training, cluster.device)
        self.curriculum = Curriculum(dataset, self.run.recipe.training, self.settings.seed, self.teacher)
        self.average = copy.deepcopy(self.model).eval()
        self.best = copy.deepcopy(self.average)
        self.best_scale: float | None = 1.0 if plan.retrains else None  # what calibrates `best`, once it is known
        self.board = Board(folder, model.network)

    def train(self) -> Run:
        """Carries on from the latest checkpoint, if there is one."""
        checkpoint = self.cluster.by_leader(lambda: latest_checkpoint(self.folder, self.model))
        if checkpoint:
            self._resume(checkpoint)
        for number, stage in enumerate(self.settings.stages):
            steps = range(number * self.settings.steps, (number + 1) * self.settings.steps)
            if not self._has_more(steps):
                continue
            is_begun = self._steps_done > steps.start
            self._train_stage(stage, steps, checkpoint.optimiser if checkpoint and is_begun else None)
            if len(self.settings.stages) > 1:
                self.cluster.note(f"After the stage {stage}: {self.history[-1]}")
        return self.cluster.by_leader(lambda: self._publish(finished=True))

    @property
    def _steps_done(self) -> int:
        return self.history[-1].step if self.history else 0

    def _has_more(self, steps: range) -> bool:
        target = self.settings.stop_at
        if self.history and target and best_of(self.history).reaches(target):
            return False
        return self._steps_done < steps.stop

    def _start_from_parent(self, plan: Plan) -> Teacher:
        """The parent is calibrated and scored first. It teaches, and it stays the best until it is beaten."""
        model, device = self.model.eval(), self.cluster.device
        calibration = Validation(plan.new_to_parent, device)
        scale = self.cluster.by_leader(lambda: calibration.score(model).scale(was_calibrated=True))
        model.load_weights(model.with_scaled_logits(model.state_dict(), scale))
        self.parent_scores = scores = self.validation.score(model)
        untrained = Measurement(PARENT, step=0, seconds=0.0, loss=0.0, training_accuracy=0.0, accuracy=0.0)
        self.history = [self.validation.described(untrained, scores, scores)]
        self.cluster.note(f"The parent has {self.history[0]}")
        return Teacher(model, plan.training, plan.inherited.rehearsed if plan.inherited else None, device)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.history = checkpoint.history
        self.model.load_weights(checkpoint.model)
        self.average.load_weights(checkpoint.average)
        self.best.load_weights(checkpoint.best)
        if best_of(self.history).stage != PARENT:
            self.best_scale = None
        self.cluster.note(f"Resuming from step {self._steps_done:,}")

    def _train_stage(self, stage: str, steps: range, optimiser_state: State | None) -> None:
        if self._steps_done == steps.start:
            self.model.load_state_dict(self.average.state_dict())
        # In retraining, the statistics of a few classes, or of a few images, would not suit the rest.
        unfreeze(self.model, stage, keeps_statistics=self.teacher is not None)
        rate = self._rate(stage)
        learner = Learner(self.model, self.average, self.curriculum, self.cluster, steps, rate, optimiser_state)
        batches = self.curriculum.batches(range(self._steps_done, steps.stop), self.cluster)
        done, is_quiet = self._steps_done - steps.start, None if self.cluster.leads else True
        with tqdm(desc=stage, total=len(steps), initial=done, leave=False, disable=is_quiet) as bar:
            while self._has_more(steps):
                entry = self._train_to_next_measurement(stage, learner, batches, bar.update)
                self._require_finite(entry)
                self._measure(entry, learner.optimiser.state)
                self._show_progress(bar)

    def _rate(self, stage: str) -> float:
        rate = self.run.recipe.training.rate
        if self.teacher:
            return rate * self.teacher.rate
        return rate * (_FINE_TUNING_RATE if self.settings.parent and stage != "head" else 1)

    def _train_to_next_measurement(
        self, stage: str, learner: Learner, batches: Iterator[Batch], tick: Callable[[], object]
    ) -> Measurement:
        """What it gives has yet to be validated."""
        stop = next_measurement(learner.steps, self.curriculum.epoch, self.history, self.settings.stop_at)
        steps, clock = range(self._steps_done, stop), time.perf_counter()
        totals = torch.zeros(2, device=self.cluster.device)
        for step in steps:
            self.cluster.threads.adapt()
            totals += learner.step(step, next(batches))
            tick()
        if stop == learner.steps.stop and stage == "all" and not self.teacher:
            learner.settle_batch_norm()
        loss, training_accuracy = self.cluster.mean(totals / len(steps)).tolist()
        seconds = time.perf_counter() - clock + (self.history[-1].seconds if self.history else 0)
        return Measurement(stage, stop, round(seconds, 3), loss, training_accuracy, accuracy=0.0)

    def _require_finite(self, entry: Measurement) -> None:
        if math.isfinite(entry.loss) and all(weights.isfinite().all() for weights in self.model.parameters()):
            return
        kept = f"The checkpoint of step {self._steps_done:,} is kept" if self._steps_done else "No step was good"
        raise InputError(f"the loss became NaN or infinite by step {entry.step:,}. {kept}; try a lower --rate")

    def _measure(self, entry: Measurement, optimiser_state: State) -> None:
        self.history.append(self.cluster.by_leader(lambda: self._validate(entry)))
        self.cluster.by_leader(lambda: self._save(optimiser_state))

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

    def _save(self, optimiser_state: State) -> None:
        weights = self.model.state_dict(), self.average.state_dict(), self.best.state_dict()
        save_checkpoint(self.folder, Checkpoint(self.history, *weights, optimiser_state))
        self._publish(finished=False)

    def _publish(self, finished: bool) -> Run:
        """Writes the best weights, calibrated, so that even an unfinished run can be converted."""
        if self.best_scale is None:
            self.best_scale = self._scale(self.validation.score(self.best))
        calibrated = self.best.with_scaled_logits(self.best.state_dict(), self.best_scale)
        write_atomically(self.folder / WEIGHTS, serialised(calibrated))
        self.board.write(self.history)
        run = replace(self.run, history=self.history, finished=finished)
        run.write(self.folder)
        return run

    def _show_progress(self, bar: tqdm) -> None:
        entry = self.history[-1]
        if bar.disable:  # there is no terminal
            scores = f"loss {entry.loss:.3f}  held out {entry.accuracy:.2%}"
            self.cluster.note(f"step {entry.step:,}  {scores}  {entry.seconds:.1f} s")
        else:
            bar.set_postfix_str(f"loss {entry.loss:.3f}, held out {entry.accuracy:.2%}")
