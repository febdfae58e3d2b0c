"""What a run hands over to be converted."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tf_runtime.contract import Contract
from torch_models.recipes.recipe import Recipe
from torch_models.run import load_classifier, read_run, read_samples

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Deployment:
    module: nn.Module
    example: np.ndarray
    recipe: Recipe
    labels: list[str]
    contract: Contract
    samples: tuple[np.ndarray, np.ndarray] | None  # the pixels of held-out images, and of training ones


def deployment_of(folder: Path, trust_code: bool = False) -> Deployment:
    run, samples = read_run(folder), read_samples(folder)
    preprocessing = run.recipe.preprocessing
    height, width, channels = preprocessing.shape
    black, white = preprocessing.range
    levels = np.linspace(black, white, 256, dtype=np.float32)
    return Deployment(
        module=load_classifier(folder, trust_code),
        example=np.random.default_rng(0).choice(levels, [2, channels, height, width]),
        recipe=run.recipe,
        labels=run.labels,
        contract=run.recipe.contract(len(run.labels)),
        samples=(samples["held_out"], samples["training"]) if samples else None,
    )
