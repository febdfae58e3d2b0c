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
from torch_models.data.reading import Data, Selection
from torch_models.recipes.recipe import Network, Recipe, Training, built_in_names, load_recipe
from torch_models.run import Run, Settings, read_run
from torch_models.samples import Samples
from torch_models.training import holding_out
from torch_models.training.request import Request, Sources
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
    start, sources = request.start, request.sources
    parent_run = read_run(start.parent) if start.parent else None
    recipe = _recipe(request, parent_run, begun)
    network = _network(recipe, start.net, parent_run)
    if recipe.training.batch < 2 * processes:
        raise InputError(f"a batch of {recipe.training.batch} is too small for {processes} processes")
    parent = Parent.read(start.parent, recipe, start.trust_code) if start.parent else None
    data = Data(sources.data or default_data(recipe), recipe, sources.selection)
    images = _training_part(data, sources)
    if parent:
        parent, images = _with_shared_classes(parent, images, sources.selection)
    _check_classes(images, data)

    same_head = parent is not None and parent.keeps_head(images.labels)
    guards_parent = begun.settings.guards_parent if begun and begun.settings else parent is not None
    training, held_out = _split(images, data, request, parent if guards_parent else None)
    settings = Settings(
        data=training.digest() + held_out.digest(),
        steps=_steps(len(training), request.duration.epochs, recipe.training, network),
        stages=list(request.duration.stages or (["head", "dense"] if parent and not same_head else ["all"])),
        seed=request.seed,
        processes=processes,
        stop_at=request.duration.stop_at,
        parent=parent.digest if parent else None,
        guards_parent=guards_parent,
    )
    normalise = parent.normalise if parent else recipe.normalise or _statistics(training)
    run = Run(replace(recipe, networks={}), network, training.labels, normalise, settings)
    if parent and network.imported:
        run = replace(run, has_new_classes=parent.run.has_new_classes or run.labels != parent.run.labels)
    plan = Plan(run, training, held_out, parent)
    return _as_retraining(plan, parent) if parent and same_head and guards_parent else plan


def _steps(images: int, epochs: int | None, training: Training, network: Network) -> int:
    epoch = steps_per_epoch(images, training.batch)
    if epochs:
        return epochs * epoch
    return max((network.epochs or training.epochs) * epoch, training.min_steps)


def _as_retraining(plan: Plan, parent: Parent) -> Plan:
    inherited = parent.samples_beside(plan.training, plan.held_out)
    unlearnt = plan.training.select(~parent.trained_on.among(plan.training))
    new_to_parent = [plan.held_out, unlearnt.sample(_TO_CALIBRATE_PARENT), *([inherited.held_out] if inherited else [])]
    return replace(plan, retrains=True, inherited=inherited, new_to_parent=new_to_parent)


def _recipe(request: Request, parent: Run | None, begun: Run | None) -> Recipe:
    name = request.start.recipe
    recipe = parent.recipe if parent and not name else load_recipe(name or "")
    if name in built_in_names() and begun and begun.recipe.name == recipe.name:
        # It resumes with the defaults of the release that began it.
        recipe = replace(recipe, fast=begun.recipe.fast, training=begun.recipe.training)
    return replace(recipe, training=request.overrides.applied_to(recipe.training))


def _network(recipe: Recipe, name: str | None, parent: Run | None) -> Network:
    networks = recipe.all_networks
    if parent:
        like_parents = [
            key for key, own in networks.items() if replace(own, epochs=parent.network.epochs) == parent.network
        ]
        if name and name not in like_parents:
            raise InputError(f"--from keeps the network of its run, which is not {name}; leave --net out")
        return parent.network
    own = [key for key in recipe.networks if key not in ("original", "deep")]  # what a user's recipe brings
    require_choice("--net", name or "fast", networks)
    return networks[name or (own[0] if own else "fast")]


def _training_part(data: Data, sources: Sources) -> Images:
    if len(data.parts) > 1 and "train" not in data.parts:
        raise InputError(f"{data.path} has no training part, only {' and '.join(data.parts)}")
    images = data.first_of("train")
    if "test" in data.parts and sources.val != sources.data:
        note(f"The test part of {data.path} is left for `torch2pb evaluate`")
    return images


def _with_shared_classes(parent: Parent, images: Images, selection: Selection) -> tuple[Parent, Images]:
    """The two with one name for each class, and the images with the classes that the new run will have."""
    chosen = selection.named_classes is not None
    present = [label for label, count in images.counts().items() if count]
    if not chosen and (len(present) == len(parent.run.labels) or set(present) < set(parent.run.labels)):
        images = images.relabelled(present)  # the parent's outputs decide the places, so none is left empty
    if not selection.classes or len(images.labels) == len(parent.run.labels):
        parent = parent.matched_to(images, chosen)
    if not selection.classes or (not chosen and parent.keeps_head(images.labels)):
        images = images.relabelled(inherited_labels(parent.run, images.labels))
    if parent.keeps_head(images.labels):
        parent.require_every_class(images)
        parent.require_same_range(images)
    else:
        note(f"A new head for {len(images.labels):,} classes takes the place of the parent's")
    return parent, images


def _check_classes(images: Images, data: Data) -> None:
    counts = images.counts()
    if absent := [label for label, count in counts.items() if not count]:
        if data.selection.classes:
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
    val, share = request.sources.val, _share_held_out(len(images), data.recipe.training, request)
    if val or "validation" in data.parts:
        source = replace(data, path=val, known=images.labels) if val else data
        given = source.first_of("validation", "test").relabelled(images.labels, "the training data")
        training, held_out = images, holding_out.new_among(given, images, parent)
    elif parent:
        if parent.keeps_head(images.labels) and request.overrides.validation is None:
            share = holding_out.share_to_judge_by(images, parent, share)
        training, held_out = holding_out.split(images, parent, share, request.seed)
    else:
        training, held_out = images.split(share, request.seed)
    if not len(held_out):
        raise InputError("no images are left to validate on: each class needs two different ones, or --val new ones")
    return training, held_out


def _share_held_out(images: int, training: Training, request: Request) -> float:
    if training.most_held_out is None or request.overrides.validation is not None:
        return training.validation
    return min(training.validation, training.most_held_out / images)


def _statistics(images: Images) -> list[float]:
    """The mean and deviation of the pixel values."""
    pixels = images.sample(_SAMPLE_BYTES // images.store[0].size + 1).pixels(slice(None))
    levels = np.arange(256)
    shares = torch.from_numpy(pixels).flatten().bincount(minlength=len(levels)).numpy() / pixels.size
    mean = float(shares @ levels)
    deviation = float(shares @ (levels - mean) ** 2) ** 0.5
    return [round(mean, 3), round(max(deviation, 1), 3)]
