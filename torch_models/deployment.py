"""What a run hands over to be converted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tf_runtime.contract import Contract
from torch2pb_host.labelled import Accuracy
from torch2pb_host.user_code import file_of
from torch_models.recipes.recipe import IMPORTED, Recipe
from torch_models.run import OLD, SOURCE, NetworkRun, Run, load, load_classifier, read_any_run, read_samples
from torch_models.samples import held_out_in_words

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Deployment:
    module: nn.Module
    example: np.ndarray | None = None  # None if the old graph has to supply one
    recipe: Recipe | None = None
    labels: list[str] | None = None
    contract: Contract | None = None  # None if its clients are the old graph's
    samples: tuple[np.ndarray, np.ndarray] | None = None  # the pixels of held-out images, and of training ones
    after_front: bool = False  # the module takes what the old graph's front makes of an image
    has_new_classes: bool = False
    accuracy: Accuracy | None = None


def deployment_of(folder: Path, trust_code: bool = False) -> Deployment:
    from torch_models.networks.imported.for_images import AfterFront, ForImages  # which import PyTorch

    run = read_any_run(folder)
    if isinstance(run, NetworkRun):
        return Deployment(load(folder))
    samples, classifier = read_samples(folder), load_classifier(folder, trust_code)
    serves_old_graph = run.recipe.name == IMPORTED and (folder / OLD).is_dir()
    deployment = Deployment(
        module=classifier,
        example=_example(run),
        recipe=run.recipe,
        labels=run.labels,
        contract=None if serves_old_graph else run.recipe.contract(len(run.labels)),
        samples=(samples["held_out"], samples["training"]) if samples else None,
        has_new_classes=run.has_new_classes,
        accuracy=Accuracy(run.best.accuracy, held_out_in_words(samples, run.labels)) if run.history else None,
    )
    if serves_old_graph and isinstance(classifier.network, ForImages) and classifier.network.taken.colours:
        module = AfterFront(classifier.network, classifier.logit_scale)
        return replace(deployment, module=module, example=None, after_front=True)
    return deployment


def kept_graph(source: object) -> Path | None:
    """The copy of the old graph in an imported run, if `source` is such a run or the model.py in one."""
    if not isinstance(source, str):
        return None
    file = Path(file_of(source))
    folder = file.parent if file.name == SOURCE else Path(source)
    return folder / OLD if (folder / OLD).is_dir() else None


def _example(run: Run) -> np.ndarray:
    preprocessing = run.recipe.preprocessing
    height, width, channels = preprocessing.shape
    black, white = preprocessing.range
    levels = np.linspace(black, white, 256, dtype=np.float32)
    return np.random.default_rng(0).choice(levels, [2, channels, height, width])
