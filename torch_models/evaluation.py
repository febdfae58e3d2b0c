"""Run a classifier over labelled images."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from torch_models.classifier import Classifier
from torch_models.data.images import Images
from torch_models.loading import ImageDataset, loader


@torch.no_grad()
def logits_by_batch(classifier: Classifier, dataset: ImageDataset) -> Iterator[torch.Tensor]:
    """In float32, as the converted graph computes."""
    for pixels, _ in loader(dataset):
        yield classifier(classifier.as_fed(pixels))


def accuracy_of(classifier: Classifier, dataset: ImageDataset) -> float:
    predicted = torch.cat([logits.argmax(1) for logits in logits_by_batch(classifier, dataset)])
    return (predicted == dataset.targets).double().mean().item()


def probabilities_by_batch(classifier: Classifier, images: Images) -> Iterator[np.ndarray]:
    classifier = classifier.to(memory_format=torch.channels_last)
    return (logits.softmax(1).numpy() for logits in logits_by_batch(classifier, ImageDataset(images)))
