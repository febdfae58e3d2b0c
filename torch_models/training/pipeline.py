"""From a user's request to a finished run: plan it, begin or resume its folder, then train."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.numpy

from tf_runtime.errors import InputError, abridged
from tf_runtime.paths import user_path
from torch2pb_host.storage import locked, require_free, staged_folder, write_atomically
from torch_models.data.reading import Selection
from torch_models.data.record import Keys
from torch_models.networks.classifier import Classifier, build_classifier
from torch_models.networks.initialisation import initialise
from torch_models.run import FORMAT_VERSION, OLD, SAMPLES, Run, is_run, read_run
from torch_models.samples import sample_arrays
from torch_models.training.cluster import Cluster, joined, within_memory
from torch_models.training.loop import Trainer
from torch_models.training.planning import Plan, plan_run
from torch_models.training.request import Duration, Overrides, Request, Sources, Start
from torch_models.training.stages import require_stages


def train(
    recipe: str | os.PathLike[str] | None,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    val: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    net: str | None = None,
    parent: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    stages: Sequence[str] | None = None,
    epochs: int | None = None,
    stop_at: float | None = None,
    batch: int | None = None,
    rate: float | None = None,
    validation: float | None = None,
    distortion: float | None = None,
    seed: int = 0,
    device: str | None = None,
) -> Run:
    """Trains a run, or resumes an unfinished one that the same call began. What is left out is the recipe's.

    Args:
        recipe: A built-in recipe's name, a TOML file, or None for the parent's.
        out: The run's folder: missing, empty, or the unfinished run to resume.
        data: The labelled images: a folder, record file, archive or table of labels.
        val: Validation data. By default a share of `data` is held out.
        classes: Keep only these classes, in this order; or `["all"]`, for every class of the data.
        image_key: The TFRecord feature or table column that holds the image.
        label_key: The TFRecord feature or table column that holds the label.
        net: "fast", "original", or another of the recipe's networks.
        parent: A run whose network and weights to start from, as with --from.
        trust_code: Run the Python file that the parent names as its network.
        stages: What to train in turn, with a parent: some of "head", "dense" and "all".
        epochs: Passes over the data, in each stage.
        stop_at: Stop at this validation accuracy, a fraction.
        batch: Images in each step, over all processes.
        rate: Scales the learning rates.
        validation: The share of `data` to hold out.
        distortion: Scales the augmentation; 0 turns it off.
        seed: Decides the split, the first weights and the batches.
        device: "cpu" or "cuda". By default a GPU, if one works.
    """
    recipe_name = os.path.expanduser(recipe) if recipe else None  # a built-in name is no path
    request = Request(
        Start(recipe_name, net, _optional_path(parent), trust_code),
        Sources(_optional_path(data), _optional_path(val), Selection(classes, Keys(image_key, label_key))),
        Duration(stages, epochs, stop_at),
        Overrides(batch, rate, validation, distortion),
        seed,
    )
    with within_memory(), joined(device) as cluster:
        return _train(request, user_path(out), cluster)


def _optional_path(path: str | os.PathLike[str] | None) -> Path | None:
    return user_path(path) if path else None


def _train(request: Request, out: Path, cluster: Cluster) -> Run:
    with contextlib.ExitStack() as stack:
        cluster.by_leader(lambda: stack.enter_context(locked(out)))
        begun = cluster.by_leader(lambda: _unfinished_run(out))
        plan = plan_run(request, begun, cluster.processes)
        if begun:
            _require_same(begun, plan.run, out)
        cluster.threads.adapt()
        cluster.seed(request.seed)
        model = _model(plan)
        cluster.by_leader(lambda: _begin(out, plan, begun, request.start.parent))
        sizes = f"{len(plan.training):,} images of {len(plan.run.labels):,} classes"
        held_out = f"with {len(plan.held_out):,} more held out"
        cluster.note(f"Training {plan.run.recipe.name} on {sizes}, {held_out}, on {cluster.device.type}")
        return Trainer(plan, out, model, cluster).train()


def _model(plan: Plan) -> Classifier:
    run = plan.run
    model = build_classifier(run.network, run.recipe.preprocessing, run.normalise, len(run.labels))
    assert run.settings
    require_stages(model, run.settings.stages)
    if plan.parent:
        plan.parent.copy_weights_to(model, run.labels)
    elif run.network.layers:
        initialise(model.network)
    return model


def _unfinished_run(out: Path) -> Run | None:
    if not is_run(out):
        require_free(out)
        return None
    run = read_run(out)
    if run.finished:
        raise InputError(f"{out} is a finished run; choose another --out, and add --from {out} to train it further")
    return run


def _deciding_fields(run: Run) -> dict[str, object]:
    """All that decides the weights, by name."""
    fields = dataclasses.asdict(replace(run, history=[], format_version=FORMAT_VERSION))
    settings = fields.pop("settings") or {}
    return settings | fields


def _require_same(begun: Run, planned: Run, out: Path) -> None:
    old, new = _deciding_fields(begun), _deciding_fields(planned)
    if changed := [name for name in new if old.get(name) != new[name]]:
        raise InputError(
            f"{out} is an unfinished run with other {abridged(changed)}: "
            "repeat its command to resume it, or choose another --out"
        )


def _begin(out: Path, plan: Plan, begun: Run | None, parent: Path | None) -> None:
    if begun is None:
        with staged_folder(out) as folder:
            _write_samples(folder, plan)
            if parent and (parent / OLD).is_dir():  # the graph that was imported, whose front and back it will need
                shutil.copytree(parent / OLD, folder / OLD, symlinks=True)
            plan.run.write(folder)
    elif begun.format_version == 1:  # which kept fewer
        _write_samples(out, plan)


def _write_samples(folder: Path, plan: Plan) -> None:
    earlier = plan.parent.trained_on if plan.parent else None
    arrays = sample_arrays(plan.training, plan.held_out, plan.inherited, earlier)
    write_atomically(folder / SAMPLES, safetensors.numpy.save(arrays))
