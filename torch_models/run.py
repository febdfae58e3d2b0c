"""A run folder: run.json, weights, samples and checkpoints. None of it is pickled."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from tf_runtime.errors import InputError, as_input_error
from tf_runtime.paths import require_whole, user_path
from tf_runtime.schema import read_versioned, to_json
from torch2pb_host.storage import write_atomically
from torch_models.recipes.recipe import Network, Recipe, require_normalisation

if TYPE_CHECKING:
    from torch import nn

    from torch_models.networks.classifier import Classifier

FORMAT_VERSION = 3
RUN, WEIGHTS, SAMPLES = "run.json", "weights.safetensors", "samples.safetensors"
SOURCE, OLD = "model.py", "old"  # of an imported graph: its network as source, and a copy of the old model
PARENT = "parent"  # the stage of the measurement at step 0


@dataclass(frozen=True)
class Settings:
    """With the recipe, all that decides the weights. A run resumes only under the same."""

    data: str  # a digest of the images and their labels
    steps: int  # in each stage
    stages: list[str]
    seed: int = 0
    processes: int = 1
    stop_at: float | None = None
    parent: str | None = None  # a digest of the weights that it started from
    guards_parent: bool = False  # false too for a run begun in format 1, which ends as it began


@dataclass(frozen=True)
class Measurement:
    """One validation during training. Accuracies are fractions.

    Attributes:
        stage: "head", "dense" or "all"; or "parent", for the weights that the run began with.
        step: The steps trained so far.
        seconds: The time trained so far, without validation.
        loss: The mean training loss since the last measurement.
        training_accuracy: On the augmented batches since the last measurement.
        accuracy: On the held-out images, with those of a parent whose head is kept.
        new_accuracy: On those of the new data alone, if there are others.
        other_accuracy: On those of the classes that the new data has few images of, or none.
        eligible: False for weights that do not beat the parent.
    """

    stage: str
    step: int
    seconds: float
    loss: float
    training_accuracy: float
    accuracy: float
    new_accuracy: float | None = None
    other_accuracy: float | None = None
    eligible: bool = True

    def reaches(self, target: float) -> bool:
        return self.accuracy >= target and (self.new_accuracy is None or self.new_accuracy >= target)

    def __str__(self) -> str:
        parts = {"the new ones": self.new_accuracy, "classes with little or no new data": self.other_accuracy}
        details = ", ".join(f"{value:.2%} on {name}" for name, value in parts.items() if value is not None)
        return f"{self.accuracy:.2%} on held-out images" + (f" ({details})" if details else "")


@dataclass(frozen=True)
class Run:
    """An image classifier's run.json, which `train` returns.

    Attributes:
        recipe: The contract, the preprocessing and the training settings, as they were when the run began.
        network: Its layers, the function that builds it, or an imported network.
        labels: The classes, in the order of the logits.
        normalise: The mean and deviation that the network applies, in pixel values.
        settings: What else decides the weights, such as the seed. None for an imported graph.
        history: Every validation so far.
        finished: Whether training has ended. If not, the same call resumes it.
        labels_are_positions: An imported graph's labels were not given.
        has_new_classes: The classes, or their order, are no longer those of the graph that was imported.
        format_version: The format of the run's files.
    """

    recipe: Recipe
    network: Network
    labels: list[str]
    normalise: list[float] | None
    settings: Settings | None = None
    history: list[Measurement] = field(default_factory=list)
    finished: bool = False
    labels_are_positions: bool = False
    has_new_classes: bool = False
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        require_normalisation(self.normalise)

    @property
    def best(self) -> Measurement:
        """The measurement of the weights that the run keeps."""
        return best_of(self.history)

    @property
    def parent_score(self) -> Measurement | None:
        """The parent's measurement, where its head was kept. The history then starts with it."""
        return next((entry for entry in self.history if entry.stage == PARENT), None)

    def outcome(self) -> str:
        """The result in words, as the command prints it."""
        best, parent = self.best, self.parent_score
        text = str(best) if best is parent else f"{best}, after {best.step:,} steps and {best.seconds:.1f} s"
        target = self.settings.stop_at if self.settings else None
        if target and not best.reaches(target):
            text += f", short of the {target:.2%} asked for"
        if best is parent:
            return f"{text}\nThese are the parent's predictions: training did not clearly beat them"
        return f"{text}\nThe parent had {parent}" if parent else text

    def write(self, folder: Path) -> None:
        write_atomically(folder / RUN, to_json(self))


@dataclass(frozen=True)
class NetworkRun:
    """An imported network that is no image classifier, and so has neither recipe nor labels."""

    network: Network
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if not self.network.imported:
            raise InputError("a run without a recipe must hold an imported network")

    def write(self, folder: Path) -> None:
        write_atomically(folder / RUN, to_json(self))


def best_of(history: list[Measurement]) -> Measurement:
    return max(reversed(history), key=lambda entry: (entry.eligible, entry.accuracy))


def is_run(folder: Path) -> bool:
    return (folder / RUN).is_file()


def read_run(folder: Path) -> Run:
    run = read_any_run(folder)
    if not isinstance(run, Run):
        raise InputError(
            f"{folder} holds an imported network that is not known to classify images. "
            f"For a training loop of your own, torch2pb.load gives it, and so does build() in {folder / SOURCE}"
        )
    return run


def read_any_run(folder: Path) -> Run | NetworkRun:
    require_whole(folder)
    if not is_run(folder):
        raise InputError(f"{folder} is not a run: it " + (f"has no {RUN}" if folder.exists() else "is missing"))
    with as_input_error(f"cannot read {folder / RUN}"):
        is_network_alone = set(json.loads((folder / RUN).read_bytes())) == {"network", "format_version"}
        if is_network_alone:
            return read_versioned(NetworkRun, folder / RUN, FORMAT_VERSION)
        return read_versioned(Run, folder / RUN, FORMAT_VERSION)


def read_samples(folder: Path) -> dict[str, np.ndarray]:
    """Pixels of some `held_out` images, and of some `training` ones; samples.py has the rest. An import has none."""
    if not (folder / SAMPLES).is_file():
        return {}
    with as_input_error(f"cannot read {folder / SAMPLES}"):
        arrays = safetensors.numpy.load_file(folder / SAMPLES)
    if not _are_samples_of(read_run(folder), arrays):
        raise InputError(f"cannot read {folder / SAMPLES}: these are not the samples of this run")
    return arrays


def _are_samples_of(run: Run, arrays: dict[str, np.ndarray]) -> bool:
    def are_images(key: str) -> bool:
        pixels = arrays.get(key, np.empty(0))
        return pixels.dtype == np.uint8 and pixels.size > 0 and pixels.shape[1:] == run.recipe.preprocessing.shape

    def are_labelled(key: str) -> bool:
        classes = arrays.get(f"{key}_classes", np.empty(0))
        is_one_each = are_images(key) and classes.dtype == np.int64 and classes.shape == arrays[key].shape[:1]
        return is_one_each and classes.min() >= 0 and classes.max() < len(run.labels)

    if arrays.keys() == {"held_out", "training"}:  # format 1
        return are_images("held_out") and are_images("training")
    has_hashes = arrays.get("trained_on", np.empty(0)).dtype == np.int64
    return has_hashes and are_images("training") and are_labelled("held_out") and are_labelled("rehearsed")


def load_classifier(folder: Path, trust_code: bool = False) -> Classifier:
    """The run's best weights, in eval mode."""
    from safetensors.torch import load_file

    from torch_models.networks.classifier import build_classifier
    from torch_models.networks.imported.for_images import INNER

    run = read_run(folder)
    if run.network.function and not trust_code:
        raise InputError(f"the network of {folder} is Python code, {run.network.function}. To run it, add --trust-code")
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{folder} has no weights yet; repeat its train command to resume it")
    classifier = build_classifier(run.network, run.recipe.preprocessing, run.normalise, len(run.labels))
    with as_input_error(f"cannot load {folder / WEIGHTS}"):
        weights = load_file(folder / WEIGHTS)
        if run.network.imported and run.settings is None:  # they are the network's own, as model.py reads them
            weights = {f"network.{INNER}.{name}": value for name, value in weights.items()}
        classifier.load_weights(weights)
    return classifier.eval()


def load(run: str | os.PathLike[str], *, trust_code: bool = False) -> nn.Module:
    """The module of a run, with its weights and in eval mode.

    That of an import is the one that its model.py builds, but no file is run. That of a trained run takes [N,C,H,W]
    images in the range that its clients feed, and gives logits.

    Args:
        run: The run's folder.
        trust_code: Run the Python file that the run names as its network.
    """
    from safetensors.torch import load_file

    from torch_models.networks.imported.module import with_weights

    folder = user_path(run)
    found = read_any_run(folder)
    if not found.network.imported or (isinstance(found, Run) and found.settings):
        return load_classifier(folder, trust_code)
    with as_input_error(f"cannot load {folder / WEIGHTS}"):
        weights = {name: value.clone() for name, value in load_file(folder / WEIGHTS).items()}  # not the file's memory
        return with_weights(found.network.imported, weights)
