"""From a user's request to a finished run: plan it, begin or resume its folder, then train."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.numpy

from tf_runtime.errors import InputError, abridged, as_input_error, note
from tf_runtime.paths import user_path
from torch2pb_host.storage import locked, require_free, staged_folder, write_atomically
from torch_models.networks.classifier import Classifier, build_classifier
from torch_models.networks.initialisation import initialise
from torch_models.recipes.recipe import Training
from torch_models.run import FORMAT_VERSION, SAMPLES, Run, is_run, read_run
from torch_models.samples import sample_arrays
from torch_models.training.cluster import joined
from torch_models.training.loop import Trainer
from torch_models.training.planning import Plan, plan_run
from torch_models.training.request import Request


def train(recipe: str | os.PathLike[str] | None, out: str | os.PathLike[str], **options: Any) -> Run:
    """`options` are those of `torch2pb train`, with `parent` for --from."""
    names = [field.name for field in dataclasses.fields(Training) if field.name != "epochs"]
    overrides = {name: options.pop(name) for name in names if name in options}
    options |= {name: user_path(options[name]) for name in ("data", "val", "parent") if options.get(name)}
    recipe = os.path.expanduser(recipe) if recipe else None  # not a path, if it is a built-in name
    return _train(Request(recipe, user_path(out), training=overrides, **options))


def _train(request: Request) -> Run:
    with joined(request.device) as cluster, contextlib.ExitStack() as stack:
        cluster.by_leader(lambda: stack.enter_context(locked(request.out)))
        begun = cluster.by_leader(lambda: _unfinished_run(request.out))
        plan = plan_run(request, begun, cluster.processes)
        if begun:
            _require_same(begun, plan.run, request.out)
        cluster.seed(request.seed)
        model = _model(plan)
        cluster.by_leader(lambda: _begin(request.out, plan, begun))
        if cluster.leads:
            sizes = f"{len(plan.training):,} images of {len(plan.run.labels):,} classes"
            held_out = f"with {len(plan.held_out):,} more held out"
            note(f"Training {plan.run.recipe.name} on {sizes}, {held_out}, on {cluster.device.type}")
        with as_input_error("training stopped"):
            return Trainer(plan, request.out, model, cluster).train()


def _model(plan: Plan) -> Classifier:
    run = plan.run
    model = build_classifier(run.network, run.recipe.preprocessing, run.normalise, len(run.labels))
    if plan.parent:
        plan.parent.bequeath(model, run.labels)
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


def _require_same(begun: Run, planned: Run, out: Path) -> None:
    old, new = (dataclasses.asdict(replace(run, history=[], format_version=0)) for run in (begun, planned))
    old, new = ({**fields.pop("settings"), **fields} for fields in (old, new))
    if changed := [key for key in new if old[key] != new[key]]:
        raise InputError(
            f"{out} is an unfinished run with other {abridged(changed)}: "
            "repeat its command to resume it, or choose another --out"
        )


def _begin(out: Path, plan: Plan, begun: Run | None) -> None:
    if begun is None:
        with staged_folder(out) as folder:
            _write_samples(folder, plan)
            plan.run.write(folder)
    elif begun.format_version < FORMAT_VERSION:
        _write_samples(out, plan)


def _write_samples(folder: Path, plan: Plan) -> None:
    earlier = plan.parent.trained_on if plan.parent else None
    arrays = sample_arrays(plan.training, plan.held_out, plan.inherited, earlier)
    write_atomically(folder / SAMPLES, safetensors.numpy.save(arrays))
