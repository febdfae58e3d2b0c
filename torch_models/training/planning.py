"""From a user's request to a plan: the data, the network and the settings. What is refused is refused here."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from tf_runtime.errors import InputError, abridged, note
from tf_runtime.schema import require_choice
from torch_models.data.batches import steps_per_epoch
from torch_models.data.defaults import default_data
from torch_models.data.images import Images
from torch_models.data.reading import Data
from torch_models.recipes.recipe import Network, Recipe, built_in_names, load_recipe
from torch_models.run import Run, Settings, read_run
from torch_models.samples import Samples
from torch_models.training import holding_out
from torch_models.training.request import Request
from torch_models.training.transfer.class_order import inherited_labels
from torch_models.training.transfer.parent import Parent

_SAMPLE_BYTES = 16 << 20
_TO_CALIBRATE_PARENT = 4000  # of the training images


@dataclass(frozen=True)
class Plan:
    run: Run
    training: Images
    held_out: Images
    parent: Parent | None = None
    retrains: bool = False  # the parent's head is kept, so the parent teaches, and is the one to beat
    inherited: Samples | None = None  # the parent's, when it is retrained
    new_to_parent: list[Images] = field(default_factory=list)  # all that it can be calibrated on


def plan_run(request: Request, begun: Run | None, processes: int) -> Plan:
    """`begun` is the unfinished run that is being resumed."""
    old = read_run(request.parent) if request.parent else None
    recipe = _recipe(request, old, begun)
    network = _network(recipe, request.net, old)
    if recipe.training.batch < 2 * processes:
        raise InputError(f"a batch of {recipe.training.batch} is too small for {processes} processes")
    parent = Parent.read(request.parent, recipe, request.trust_code) if request.parent else None
    data = Data(request.data or default_data(recipe), recipe, request.classes, keys=request.keys)
    images = _training_part(data, request)
    if parent:
        parent, images = _with_shared_classes(parent, images, request)
    _check_classes(images, data)

    same_head = parent is not None and parent.keeps_head(images.labels)
    guards_parent = begun.settings.guards_parent if begun and begun.settings else parent is not None
    training, held_out = _split(images, data, request, parent if guards_parent else None)
    epoch = steps_per_epoch(len(training), recipe.training.batch)
    default_steps = max((network.epochs or recipe.training.epochs) * epoch, recipe.training.min_steps)
    settings = Settings(
        data=training.digest() + held_out.digest(),
        steps=request.epochs * epoch if request.epochs else default_steps,
        stages=list(request.stages or (["head", "dense"] if parent and not same_head else ["all"])),
        seed=request.seed,
        processes=processes,
        stop_at=request.stop_at,
        parent=parent.digest if parent else None,
        guards_parent=guards_parent,
    )
    normalise = parent.normalise if parent else recipe.normalise or _statistics(training)
    run = Run(replace(recipe, networks={}), network, training.labels, normalise, settings)
    plan = Plan(run, training, held_out, parent)
    return _as_retraining(plan, parent) if parent and same_head and guards_parent else plan


def _as_retraining(plan: Plan, parent: Parent) -> Plan:
    inherited = parent.samples_beside(plan.training, plan.held_out)
    unlearnt = plan.training.select(~parent.trained_on.among(plan.training))
    new_to_parent = [plan.held_out, unlearnt.sample(_TO_CALIBRATE_PARENT), *([inherited.held_out] if inherited else [])]
    return replace(plan, retrains=True, inherited=inherited, new_to_parent=new_to_parent)


def _recipe(request: Request, parent: Run | None, begun: Run | None) -> Recipe:
    recipe = parent.recipe if parent and not request.recipe else load_recipe(request.recipe or "")
    if request.recipe in built_in_names() and begun and begun.recipe.name == recipe.name:
        # It resumes with the defaults of the release that began it.
        recipe = replace(recipe, fast=begun.recipe.fast, training=begun.recipe.training)
    return replace(recipe, training=replace(recipe.training, **request.training))


def _network(recipe: Recipe, name: str | None, parent: Run | None) -> Network:
    networks = recipe.all_networks
    if parent:
        if name and (
            name not in networks or replace(networks[name], epochs=None) != replace(parent.network, epochs=None)
        ):
            raise InputError(f"--from keeps the network of its run, which is not {name}; leave --net out")
        return parent.network
    own = [key for key in recipe.networks if key not in ("original", "deep")]  # what a user's recipe brings
    require_choice("--net", name or "fast", networks)
    return networks[name or (own[0] if own else "fast")]


def _training_part(data: Data, request: Request) -> Images:
    if len(data.parts) > 1 and "train" not in data.parts:
        raise InputError(f"{data.path} has no training part, only {' and '.join(data.parts)}")
    images = data.first_of("train")
    if "test" in data.parts and request.val != request.data:
        note(f"The test part of {data.path} is left for `torch2pb evaluate`")
    return images


def _with_shared_classes(parent: Parent, images: Images, request: Request) -> tuple[Parent, Images]:
    """The two with one name for each class, and the images with the classes that the new run will have."""
    chosen = list(request.classes or ["all"]) != ["all"]
    present = [label for label, count in images.counts().items() if count]
    if not chosen and (len(present) == len(parent.run.labels) or set(present) < set(parent.run.labels)):
        images = images.relabelled(present, "")  # the parent's outputs decide the places, so none is left empty
    if not request.classes or len(images.labels) == len(parent.run.labels):
        parent = parent.matched_to(images, chosen)
    if not request.classes or (not chosen and parent.keeps_head(images.labels)):
        images = images.relabelled(inherited_labels(parent.run, images.labels), "")
    if parent.keeps_head(images.labels):
        parent.require_every_class(images)
        parent.require_same_range(images)
    else:
        note(f"A new head for {len(images.labels):,} classes takes the place of the parent's")
    return parent, images


def _check_classes(images: Images, data: Data) -> None:
    counts = images.counts()
    if absent := [label for label, count in counts.items() if not count]:
        if data.classes:
            raise InputError(f"{data.path} has no images of {abridged(absent)}")
        note(f"{len(absent)} classes have no images, but keep their place in the output: {abridged(absent)}")
    if len(counts) - len(absent) < 2:
        raise InputError(
            f"training needs two classes or more, and {data.path} has only {abridged(counts.keys() - absent)}"
        )
    if lone := [label for label, count in counts.items() if count == 1]:
        note(f"These classes have one image only, which is trained on: {abridged(lone)}")


def _split(images: Images, data: Data, request: Request, parent: Parent | None) -> tuple[Images, Images]:
    """The images to train on, and those to hold out."""

    def is_learnt(candidates: Images) -> np.ndarray:
        return parent.trained_on.among(candidates) if parent else np.zeros(len(candidates), bool)

    if request.val or "validation" in data.parts:
        source = replace(data, path=request.val, known=images.labels) if request.val else data
        given = source.first_of("validation", "test").relabelled(images.labels, "the training data has")
        training, held_out = images, holding_out.new_among(given, images, is_learnt(given))
    else:
        share = data.recipe.training.validation
        if parent and parent.keeps_head(images.labels) and "validation" not in request.training:
            share = holding_out.share_to_judge_by(images, share)
        training, held_out = holding_out.split(images, share, request.seed, is_learnt(images))
    if not len(held_out):
        raise InputError("no images are left to validate on: each class needs two different ones, or --val new ones")
    return training, held_out


def _statistics(images: Images) -> list[float]:
    pixels = images.sample(_SAMPLE_BYTES // images.store[0].size + 1).pixels(slice(None))
    shares = torch.from_numpy(pixels).flatten().bincount(minlength=256).numpy() / pixels.size
    mean = float(shares @ np.arange(256))
    return [round(mean, 3), round(max(float(shares @ (np.arange(256) - mean) ** 2) ** 0.5, 1), 3)]
