"""Whether an old graph classifies images, and how it takes them. The front and back are measured, not read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.images import ColourMap, measure_colours
from conversion.deployed.model import Deployed
from conversion.deployed.parts.cutting import Cut
from tf_runtime.contract import STRING, Contract, TensorSpec
from tf_runtime.errors import InputError
from tf_runtime.model import as_probabilities
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.image_input import ImageClassifier, ImageInput

_SMALLEST_SIDE = 8  # of an image that only its number of values speaks for
_SIDE_OF_A_FILE = 64  # for a graph that decodes and resizes it
_MOST_COLOUR_ERROR = 0.01
_PRESENTING = {*kinds.REARRANGES, "Shape", "StridedSlice", "Pack", "PlaceholderWithDefault"}  # with a reshape's sizes


class NoClassifier(InputError):
    """Says why not."""


def as_image_classifier(old: Deployed, size: Sequence[int] | None) -> ImageClassifier:
    fed, inputs, outputs = old.contract.required_inputs, old.parts.inputs, old.parts.outputs
    if len(fed) != 1 or len(inputs) != 1 or len(outputs) != 1:
        raise NoClassifier("its network does not have one input and one output")
    classes = (outputs[0].pytorch_shape or (None, None))[1:]
    if len(classes) not in (1, 3) or not classes[0] or classes[0] < 2 or any(n != 1 for n in classes[1:]):
        raise NoClassifier(f"its network gives {outputs[0]}, and not a row of scores for each image")
    if inputs[0].dtype != "float32" or outputs[0].dtype != "float32":
        raise NoClassifier("its network does not compute in float32")
    [image], [cut] = fed, inputs
    shape = _image_shape(cut, size)
    taken = ImageInput() if cut.to_pytorch else ImageInput(False, _one_image(cut, shape))
    has_pixels = image.dtype == STRING or old.examples.holds_pixels(image.name)
    own = Contract(
        [TensorSpec(cut.name, shape=[None, *_one_image(cut, shape)])], [TensorSpec(outputs[0].name, role="logits")]
    )
    if _only_presents(old, cut):
        channels_first = old.cut_at(image.name).to_pytorch == (0, 1, 2, 3)
        if _arrives_unchanged(old, shape, channels_first, taken):
            spec = replace(image, shape=[None, *_one_image(old.cut_at(image.name), shape)])
            contract = _contract_as_it_is(old, spec, classes[0])
            return ImageClassifier(shape, classes[0], taken, contract or own, has_pixels, channels_first)
    if len(cut.shape or ()) != 4 and not any(old.graph.node(n).op in kinds.RESIZES for n in old.parts.front):
        raise NoClassifier(f"its network takes {cut}, which is not an image")
    colours = _measured_colours(old, image, cut, shape[2])
    taken = replace(taken, colours=colours.matrix.tolist(), shifts=colours.shifts.tolist())
    return ImageClassifier([*shape[:2], colours.matrix.shape[1]], classes[0], taken, own, has_pixels, False)


def _image_shape(cut: Cut, size: Sequence[int] | None) -> list[int]:
    """Height, width and channels."""
    sizes = list((cut.pytorch_shape or (None,))[1:])
    if cut.to_pytorch:
        sizes = [*sizes[1:], sizes[0]] if len(sizes) == 3 else []
    elif len(sizes) == 1 and sizes[0]:  # only ever flat: square, unless the user says otherwise
        guesses = [[*(size or [math.isqrt(sizes[0] // channels)] * 2), channels] for channels in (1, 3)]
        sizes = next(([*guess] for guess in guesses if math.prod(guess) == sizes[0]), [])
    elif len(sizes) == 2:
        sizes = [*sizes, 1]
    is_tiny = len(cut.shape or ()) < 4 and not size and any(side and side < _SMALLEST_SIDE for side in sizes[:2])
    if len(sizes) != 3 or sizes[2] not in (1, 3) or is_tiny:
        raise NoClassifier(f"its network takes {cut}, which is not an image of one or three channels")
    if size and any(own not in (None, given) for own, given in zip(sizes, size, strict=False)):
        raise InputError(f"--size does not fit the graph, whose network takes {cut}")
    if None in sizes and not size:
        raise NoClassifier("it takes images of any size; give its clients' with --size HEIGHT,WIDTH")
    return [n or 0 for n in (*(size or sizes[:2]), sizes[2])]


def _one_image(cut: Cut, image: Sequence[int]) -> list[int]:
    """The shape that an image of this height, width and channels has in that tensor."""
    height, width, channels = image
    whole = [channels, height, width] if cut.to_pytorch == (0, 1, 2, 3) else [height, width, channels]
    return {2: [math.prod(image)], 3: [height, width]}.get(len(cut.shape or ()), whole)


def _only_presents(old: Deployed, cut: Cut) -> bool:
    [fed] = old.contract.required_inputs
    between = old.graph.ancestors([cut.name]) & old.graph.descendants(n.name for n in old.graph.readers(fed.name))
    return fed.dtype != STRING and all(old.graph.node(n).op in _PRESENTING for n in between)


def _arrives_unchanged(old: Deployed, shape: list[int], channels_first: bool, taken: ImageInput) -> bool:
    [image], [cut] = old.contract.required_inputs, old.parts.inputs
    fed = old.cut_at(image.name)
    pixels = np.random.default_rng(0).integers(256, size=[(fed.shape or [1])[0] or 1, *shape])
    values = (pixels.transpose(0, 3, 1, 2) if channels_first else pixels).ravel()
    if math.prod(_one_image(fed, shape)) != math.prod(shape):
        return False
    try:
        values = values.reshape(-1, *_one_image(fed, shape))
        [arrived] = old.run({image.name: values.astype(image.dtype)}, [cut.name])
    except InputError:
        return False
    if taken.channels_first:
        return np.array_equal(arrived.transpose(cut.to_pytorch), pixels.transpose(0, 3, 1, 2))
    return np.array_equal(arrived.ravel(), pixels.ravel())


def _contract_as_it_is(old: Deployed, image: TensorSpec, classes: int) -> Contract | None:
    """With a role for each output, if each is exactly the scores, their softmax or their class.

    A recipe's contract computes its outputs from their roles, so it is not enough that an output means the same.
    """
    feeds, [cut] = old.feeds(), old.parts.outputs
    [images] = old.run(feeds, [old.parts.inputs[0].name])
    shape = [len(images), *(size or 1 for size in (cut.shape or ())[1:])]
    logits = np.random.default_rng(0).normal(0, 2, shape).astype(np.float32)
    rows = logits.reshape(-1, classes)
    meanings = {"logits": rows, "probabilities": as_probabilities(rows, "logits", classes), "class": rows.argmax(1)}
    outputs = []
    for spec, value in zip(
        old.contract.outputs, old.run(feeds | {cut.name: logits}, old.contract.output_names), strict=True
    ):
        fitting = [role for role, meant in meanings.items() if spec.dtype != STRING and value.shape == meant.shape]
        outputs += [replace(spec, role=role) for role in fitting if np.allclose(value, meanings[role], 1e-4, 1e-7)]
    ignored = [spec for spec in old.contract.inputs if spec.role == "ignored"]
    return Contract([image, *ignored], outputs) if len(outputs) == len(old.contract.outputs) else None


def _measured_colours(old: Deployed, image: TensorSpec, cut: Cut, channels: int) -> ColourMap:
    """For a front that also decodes or resizes."""

    def channels_first(values: np.ndarray) -> np.ndarray:
        if cut.to_pytorch:
            return values.transpose(cut.to_pytorch)
        return values.reshape(len(values), -1, channels).swapaxes(1, 2)

    preprocessing = _as_pixels(old, image, channels)
    try:
        colours = measure_colours(old, preprocessing, cut.name, channels_first)
    except InputError:
        raise NoClassifier(f"its clients feed {image}, which is not a plain image") from None
    if not colours.typical_error <= _MOST_COLOUR_ERROR:
        raise NoClassifier("its front does more to an image than resize, scale and shift it")
    return colours


def _as_pixels(old: Deployed, image: TensorSpec, channels: int) -> Preprocessing:
    """Feeds values in 0..255, or files with as many `channels` as the network takes."""
    shape = old.feeds()[image.name].shape
    if image.dtype == STRING and any(old.graph.node(name).op in kinds.IMAGE_DECODERS for name in old.parts.front):
        shape = (_SIDE_OF_A_FILE, _SIDE_OF_A_FILE, channels)
    elif image.dtype == STRING or len(shape) not in (3, 4) or shape[-1] not in (1, 3):
        raise NoClassifier(f"its clients feed {image}, which is not an image")
    return Preprocessing(list(shape[-3:-1]), "grey" if shape[-1] == 1 else "rgb", range=[0.0, 255.0])
