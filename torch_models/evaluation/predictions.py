"""Run a classifier over labelled images."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from torch_models.data.batches import ImageDataset, loader
from torch_models.data.images import Images
from torch_models.networks.classifier import Classifier


@torch.no_grad()
def logits_by_batch(classifier: Classifier, dataset: ImageDataset) -> Iterator[torch.Tensor]:
    """In float32, as the converted graph computes."""
    for pixels, _ in loader(dataset):
        images = classifier.as_fed(pixels)
        with classifier.running():
            logits = classifier(images)
        yield logits.reshape(len(pixels), -1)  # a network may squeeze a batch of one


def probabilities_by_batch(classifier: Classifier, images: Images) -> Iterator[np.ndarray]:
    batches = logits_by_batch(classifier.in_fastest_layout(), ImageDataset(images))
    return (logits.softmax(1).numpy() for logits in batches)
