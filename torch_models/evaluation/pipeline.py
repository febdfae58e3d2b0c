"""Score a run in PyTorch, or a bundle in TensorFlow, on the images that are new to it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import tf_runtime
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError, note
from tf_runtime.manifest import MANIFEST
from tf_runtime.model import BATCH
from tf_runtime.parallel import chunked
from tf_runtime.paths import user_path
from tf_runtime.preprocessing import Preprocessing
from torch_models.data.images import Images
from torch_models.data.reading import Data, Selection
from torch_models.data.record import Keys
from torch_models.evaluation.metrics import Evaluation
from torch_models.evaluation.origins import trained_on_by
from torch_models.evaluation.supply import Supply, recipe_for
from torch_models.run import is_run, load_classifier, read_run, read_samples
from torch_models.samples import TrainedOn

_THUMBNAILS = Preprocessing([64, 64], "rgb")


def evaluate(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    runtime: str | os.PathLike[str] | None = None,
    format: str | None = None,
    trust_code: bool = False,
) -> Evaluation:
    """Scores a run or a bundle on `data`, or on its test part. Images that the model trained on are left out.

    Args:
        model: A run, which is scored in PyTorch, or a bundle, which is scored in TensorFlow.
        data: The labelled images: a folder, record file, archive or table of labels.
        classes: Score only the images of these classes.
        image_key: The TFRecord feature or table column that holds the image.
        label_key: The TFRecord feature or table column that holds the label.
        runtime: The Python interpreter whose TensorFlow runs a bundle; by default this one.
        format: Which of a bundle's formats to run; by default its first.
        trust_code: Run the Python file that a run names as its network.
    """
    folder, path = user_path(model), user_path(data)
    selection = Selection(classes, Keys(image_key, label_key))
    if is_run(folder):
        return _evaluate_run(folder, path, selection, trust_code)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} " + ("is neither a run nor a bundle" if folder.exists() else "does not exist"))
    with TensorFlow(runtime and user_path(runtime)) as child:
        return _evaluate_bundle(folder, tf_runtime.load(folder, format, child), path, selection)


def _evaluate_run(folder: Path, path: Path, selection: Selection, trust_code: bool) -> Evaluation:
    from torch_models.evaluation.predictions import probabilities_by_batch  # a bundle needs no PyTorch

    run = read_run(folder)
    data = Data(path, run.recipe, selection, known=run.labels)
    images = _test_images(data, folder, TrainedOn.read(read_samples(folder)))
    probabilities = probabilities_by_batch(load_classifier(folder, trust_code), images)
    return Evaluation(images, run.recipe.preprocessing, probabilities)


def _evaluate_bundle(folder: Path, bundle: tf_runtime.Model, path: Path, selection: Selection) -> Evaluation:
    preprocessing, labels = bundle.classifier()
    if preprocessing.encoded:
        return _evaluate_on_files(bundle, Supply(path, selection, [folder]))
    data = Data(path, recipe_for([folder], preprocessing), selection, known=labels)
    images = _test_images(data, folder, trained_on_by(folder))
    probabilities = map(bundle.probabilities, images.batches(BATCH))
    return Evaluation(images, data.recipe.preprocessing, probabilities)


def _evaluate_on_files(bundle: tf_runtime.Model, supply: Supply) -> Evaluation:
    """The graph gets each file as it is. Only a thumbnail is kept, for the pictures."""
    preprocessing, labels = bundle.classifier()
    outputs = {label: output for output, label in enumerate(labels)}
    thumbnails, targets, places, probabilities = [], [], [], []
    for images in chunked(supply.labelled(preprocessing, labels), BATCH):
        probabilities.append(bundle.probabilities([image.prepared for image in images]))
        thumbnails += [_THUMBNAILS.pixels(image.prepared, image.place) for image in images]
        targets += [outputs[image.label] for image in images]
        places += [os.path.abspath(image.place) for image in images]
    scored = replace(Images.in_memory(np.stack(thumbnails), np.array(targets), labels), places=places)
    return Evaluation(scored, _THUMBNAILS, probabilities)


def _test_images(data: Data, model: Path, trained_on: TrainedOn | None) -> Images:
    images = data.first_of("test", "validation").known_to(data.known, str(model))
    if trained_on is None:
        note(f"{model} was not converted here from a run, so any images that it trained on are scored too")
        return images
    is_learnt = trained_on.among(images)
    trained = "trained" if trained_on.known_new is None else "may have trained"
    if is_learnt.all():
        raise InputError(f"{model} {trained} on every one of these images of {data.path}: evaluate it on new ones")
    if is_learnt.any():
        note(f"Left out {is_learnt.sum():,} images that {model} {trained} on")
    return images.select(~is_learnt)
