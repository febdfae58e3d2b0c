"""`torch2pb evaluate`, for a run in PyTorch or a bundle in TensorFlow."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import tf_runtime
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError, note
from tf_runtime.manifest import MANIFEST, read_manifest
from tf_runtime.model import BATCH
from tf_runtime.paths import user_path
from torch2pb.origins import trained_on_by
from torch2pb.verifying import PathLike
from torch2pb_host import storage
from torch_models.data.images import Images
from torch_models.data.reading import Data
from torch_models.evaluation.metrics import Evaluation
from torch_models.recipes.recipe import Recipe, built_in_names, load_recipe
from torch_models.run import is_run, load_classifier, read_run, read_samples
from torch_models.samples import TrainedOn

_PICTURES = {"confusion.png", "mistakes.png"}


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    classes: Sequence[str] | None = None,
    runtime: PathLike | None = None,
    format: str | None = None,
    keys: Mapping[str, str] | None = None,
    trust_code: bool = False,
) -> Evaluation:
    """Data that comes split is evaluated on its test part. Images that the model trained on are left out."""
    folder, data = user_path(model), user_path(data)
    runtime = runtime and user_path(runtime)
    with contextlib.ExitStack() as stack:
        if is_run(folder):
            run = read_run(folder)
            recipe, labels = run.recipe, run.labels
        elif (folder / MANIFEST).is_file():
            bundle = tf_runtime.load(folder, format, stack.enter_context(TensorFlow(runtime)))
            (preprocessing, labels), name = bundle.classifier(), read_manifest(folder).recipe
            recipe = load_recipe(name) if name in built_in_names() else Recipe(preprocessing)
            recipe = replace(recipe, preprocessing=preprocessing)
        else:
            raise InputError(f"{folder} " + ("is neither a run nor a bundle" if folder.exists() else "does not exist"))
        images = Data(data, recipe, classes, labels, keys or {}).first_of("test", "validation")
        images = images.known_to(labels, str(folder))
        images = _new_to(folder, images, data)
        if is_run(folder):
            from torch_models.evaluation.predictions import probabilities_by_batch

            batches = probabilities_by_batch(load_classifier(folder, trust_code), images)
        else:
            starts = range(0, len(images), BATCH)
            batches = (bundle.probabilities(images.pixels(slice(start, start + BATCH))) for start in starts)
        return Evaluation(images, recipe.preprocessing, batches)


def _new_to(model: Path, images: Images, data: Path) -> Images:
    trained_on = TrainedOn.read(read_samples(model)) if is_run(model) else trained_on_by(model)
    if trained_on is None:
        note(f"{model} was not converted here from a run, so any images that it trained on are scored too")
        return images
    is_learnt = trained_on.among(images)
    trained = "trained" if trained_on.known_new is None else "may have trained"
    if is_learnt.all():
        raise InputError(f"{model} {trained} on every one of these images of {data}: evaluate it on new ones")
    if is_learnt.any():
        note(f"Left out {is_learnt.sum():,} images that {model} {trained} on")
    return images.select(~is_learnt)


def write_pictures(evaluation: Evaluation, out: Path) -> None:
    from torch_models.evaluation import pictures

    with storage.locked(out):
        if not (out.is_dir() and storage.contents(out) <= _PICTURES):
            storage.require_free(out)
        with storage.staged_folder(out) as folder:
            (folder / "confusion.png").write_bytes(pictures.confusion_matrix(evaluation))
            (folder / "mistakes.png").write_bytes(pictures.mistakes(evaluation))
