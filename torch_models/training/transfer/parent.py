"""Start from another run's weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tf_runtime.errors import InputError, abridged
from tf_runtime.manifest import checksum
from tf_runtime.preprocessing import Preprocessing
from torch_models.data.images import Images, places_in_class
from torch_models.evaluation.predictions import probabilities_by_batch
from torch_models.networks.classifier import LOGIT_SCALE, Classifier
from torch_models.recipes.recipe import Recipe
from torch_models.run import WEIGHTS, Run, load_classifier, read_run, read_samples
from torch_models.samples import Samples, TrainedOn
from torch_models.training.transfer.class_order import with_named_outputs

_USUAL_RANGES = [[0.0, 1.0], [0.0, 255.0], [-1.0, 1.0]]
_TO_RECOGNISE = 50  # images of each class
_SCARCE_COUNT, _SCARCE_SHARE = 50, 0.2  # a class is scarce below both; the share is of the largest class


@dataclass(frozen=True)
class Parent:
    """The run that --from names, as the new `recipe` sees it."""

    run: Run
    recipe: Recipe
    model: Classifier
    digest: str
    trained_on: TrainedOn
    held_out_hashes: np.ndarray
    samples: Samples | None

    @classmethod
    def read(cls, folder: Path, recipe: Recipe, trust_code: bool) -> Parent:
        run, arrays = read_run(folder), read_samples(folder)
        old, new = run.recipe.preprocessing, recipe.preprocessing
        if old.shape != new.shape:
            theirs, ours = "{}x{}x{}".format(*old.shape), "{}x{}x{}".format(*new.shape)
            raise InputError(
                f"--from needs images of the same size: its run takes {theirs}, and {recipe.name} has {ours}"
            )
        model, trained_on = load_classifier(folder, trust_code), TrainedOn.read(arrays)
        held_out_hashes = Images.in_memory(arrays.get("held_out", np.empty(0))).hashes
        if _inverts(run, recipe):
            arrays = {key: 255 - values if values.dtype == np.uint8 else values for key, values in arrays.items()}
        digest = checksum(folder / WEIGHTS)[:16]
        return cls(run, recipe, model, digest, trained_on, held_out_hashes, Samples.read(arrays, run.labels))

    @property
    def normalise(self) -> list[float] | None:
        """Makes the new client's images look to the network as the old client's did."""
        if self.run.normalise and _inverts(self.run, self.recipe):
            return [255 - self.run.normalise[0], -self.run.normalise[1]]
        return self.run.normalise

    def matched_to(self, images: Images, chosen: bool) -> Parent:
        """With its outputs named after the classes of `images`, where they are the same classes."""
        run = with_named_outputs(self.run, images.labels, self._confusions(images), chosen)
        return replace(self, run=run)

    def keeps_head(self, labels: Sequence[str]) -> bool:
        return set(labels) == set(self.run.labels)

    def samples_beside(self, training: Images, held_out: Images) -> Samples | None:
        """Its samples in the numbering of the new data, less any that the new data has too."""
        if self.samples is None:
            return None
        new = np.concatenate([training.hashes, held_out.hashes])

        def adapted(images: Images) -> Images:
            others = images.select(~np.isin(images.hashes, new))
            return replace(others, labels=self.run.labels).relabelled(training.labels)

        return Samples(adapted(self.samples.held_out), adapted(self.samples.rehearsed))

    def require_every_class(self, images: Images) -> None:
        """Without images of a class, training would wipe it out, and nothing would show that."""
        counts = images.counts()
        enough = min(_SCARCE_COUNT, _SCARCE_SHARE * max(counts.values()))
        scarce = [label for label, count in counts.items() if count < enough]
        if scarce and self.samples is None:
            raise InputError(
                f"the data has too few images of {abridged(scarce)}, and the parent holds none to rehearse, "
                f"so training would forget them: have {math.ceil(enough)} or more of each, "
                "or choose a new head with --classes"
            )

    def require_same_range(self, images: Images) -> None:
        """An imported network retrained on another range of values than its clients feed would fail them silently."""
        if self.run.settings:
            return
        ours, likeliest = self.recipe.preprocessing.range, self.run.recipe.preprocessing.range
        if self.run.normalise is None:  # nobody said, so see which of the usual ranges the old weights understand
            sample = images.sample(256).relabelled(self.run.labels)
            likeliest = self.recipe.preprocessing.likeliest_range(
                sample.targets, lambda preprocessing: self._probabilities(sample, preprocessing)
            )
        if not np.allclose(ours, likeliest, atol=0.01):
            theirs, mine = "{:g}..{:g}".format(*likeliest), "{:g}..{:g}".format(*ours)
            raise InputError(
                f"the old graph's clients seem to feed values in {theirs}, and {self.recipe.name} has {mine}: "
                "import it with the right --range, and train without a recipe or with one that agrees"
            )

    def copy_weights_to(self, model: Classifier, labels: Sequence[str]) -> None:
        """Gives `model` these weights, with the head's rows in the order of `labels`, or else a new head."""
        head = [parameter for layer in model.dense_layers()[-1:] for parameter in layer.parameters()]
        head_names = {name for name, parameter in model.named_parameters() if any(parameter is own for own in head)}
        state, fresh = self.model.state_dict(), model.state_dict()
        if not self.keeps_head(labels):
            state |= {name: fresh[name] for name in state if state[name].shape != fresh[name].shape}
            is_blank = model.logit_scale is None  # zeros before a ReLU or a batch norm would never learn
            state |= {name: torch.zeros_like(fresh[name]) if is_blank else fresh[name] for name in head_names}
            state.pop(LOGIT_SCALE, None)
        elif list(labels) != self.run.labels:
            if LOGIT_SCALE in state:
                raise InputError("the network does not end in a dense layer, so --classes cannot reorder its classes")
            rows = [self.run.labels.index(label) for label in labels]
            state |= {name: state[name][rows] for name in head_names}
        model.load_weights(state)

    def _confusions(self, images: Images) -> Iterator[np.ndarray]:
        """The share of each class that goes to each output, for each range that its clients may feed."""
        shuffled, preprocessing = images.sample(len(images)), self.recipe.preprocessing
        sample = shuffled.select(places_in_class(shuffled.targets) < _TO_RECOGNISE)
        for candidate in [preprocessing.range, *(_USUAL_RANGES if self.run.normalise is None else [])]:
            predicted = self._probabilities(sample, replace(preprocessing, range=candidate)).argmax(1)
            counts = np.zeros([len(images.labels), len(self.run.labels)])
            np.add.at(counts, (sample.targets, predicted), 1)
            yield counts / np.maximum(counts.sum(1, keepdims=True), 1)

    def _probabilities(self, images: Images, preprocessing: Preprocessing) -> np.ndarray:
        model = Classifier(self.model.network, preprocessing, self.normalise, self.model.function)
        return np.concatenate(list(probabilities_by_batch(model, images)))


def _inverts(parent: Run, recipe: Recipe) -> bool:
    return {parent.recipe.ink, recipe.ink} == {"dark", "light"}
