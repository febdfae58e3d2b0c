"""How the old client feeds an image: as a bundle's manifest or the user says, or as the old graph shows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conversion.comparing.old_client import OldClient, Trial
from conversion.comparing.served import Arrays, Served
from conversion.deployed.encoded_images import preprocessing_for_files
from tf_runtime.batches import batches_for
from tf_runtime.contract import STRING
from tf_runtime.errors import InputError, abridged
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.image_input import ImageOptions
from torch2pb_host.labelled import LabelledImage

_CHANNELS_FIRST = (0, 1, 2, 3)


class ImageClient:
    def __init__(self, client: OldClient, new: Served, options: ImageOptions) -> None:
        self._client, self._old = client, client.old.deployed
        self.trial, self._key = self._image_call()
        self._name = client.old.tensors(self.trial.call).inputs[self._key]
        self._example = self.trial.feeds[self._key]

        manifests = [model.manifest for model in (new, client.old) if model.manifest]
        stated = next((each.preprocessing for each in manifests if each.preprocessing), None)
        self.labels = options.labels or next((each.labels for each in manifests if each.labels), None)
        self.preprocessing = self._with_options(stated or self._derived(), options)
        has_pixels = self.preprocessing.encoded or self._old.examples.holds_pixels(self._name)
        self.knows_range = bool(stated or options.range or has_pixels)

    def feeds(
        self, images: Sequence[LabelledImage], preprocessing: Preprocessing
    ) -> Iterator[tuple[Sequence[LabelledImage], int, Arrays]]:
        """For each call: its images, the size of its batch, which may be padded, and its feeds."""
        others = self._client.keyed(self.trial.call, self._old.feeds(batch=1))
        is_alone = not any(array.ndim for key, array in others.items() if key != self._key)
        spec, start = self._old.as_fed(self._name, is_alone and self._old.examples.has_free_batch), 0
        for batch in batches_for(spec, preprocessing, [image.prepared for image in images]):
            yield images[start : start + batch.images], batch.size, others | {self._key: batch.tensor}
            start += batch.images

    def _image_call(self) -> tuple[Trial, str]:
        """The first call that takes one image, and the key under which it does."""
        old = self._client.old
        for trial in self._client.trials[: len(old.calls)]:
            names = old.tensors(trial.call).inputs
            keys = [key for key, array in trial.feeds.items() if self._may_be_image(names[key], array)]
            keys = [key for key in keys if trial.feeds[key].ndim > 2] or keys
            if len(keys) == 1:
                return trial, keys[0]
        fed = abridged(self._old.contract.required_inputs)
        raise InputError(f"--data is for a model that takes one image, and clients feed {fed}; use --example instead")

    def _may_be_image(self, name: str, example: np.ndarray) -> bool:
        if self._old.types[name].dtype == STRING:
            return preprocessing_for_files(self._old, name) is not None
        return example.ndim in (2, 3, 4) and (example.dtype.kind == "f" or example.dtype == np.uint8)

    def _derived(self) -> Preprocessing:
        if self._example.dtype == object and (for_files := preprocessing_for_files(self._old, self._name)):
            return for_files
        channels_first = self._old.cut_at(self._name).to_pytorch == _CHANNELS_FIRST
        *sides, channels = self._image_shape(channels_first)
        if channels not in (1, 3):
            raise InputError(f"--data gives grey or colour images, and {self._name} takes {channels} channels")
        size = self._client.hints.size or (self._network_sides() if None in sides else sides)
        if not size or None in size:
            raise InputError(f"nothing says how large the images are that clients feed as {self._name}; give --size")
        colour = "grey" if channels == 1 else "rgb"
        return Preprocessing([side or 0 for side in size], colour, range=[0, 255], channels_first=channels_first)

    def _image_shape(self, channels_first: bool) -> Sequence[int | None]:
        """Height, width and channels."""
        shape = self._old.types[self._name].shape or (None,) * self._example.ndim
        if len(shape) == 4:
            return [*shape[2:], self._example.shape[1]] if channels_first else [*shape[1:3], self._example.shape[3]]
        if len(shape) == 3:
            has_channels = self._example.shape[2] in (1, 3)
            return [*shape[:2], self._example.shape[2]] if has_channels else [*shape[1:], 1]
        values = self._example.shape[1]
        sides = self._client.hints.size or self._network_sides() or [math.isqrt(values)] * 2
        area = math.prod(side or 0 for side in sides)
        return [*sides, values // area] if area and not values % area else [None, None, 1]

    def _network_sides(self) -> Sequence[int | None] | None:
        """Those that the front reshapes or resizes an image to."""
        maps = [cut.pytorch_shape for cut in self._old.parts.inputs if cut.to_pytorch and cut.pytorch_shape]
        return maps[0][2:] if len(maps) == 1 and len(maps[0]) == 4 else None

    def _with_options(self, preprocessing: Preprocessing, options: ImageOptions) -> Preprocessing:
        given = {name: value for name, value in vars(options).items() if value is not None and name != "labels"}
        if self._example.dtype == object:
            if unused := [f"--{name}" for name in given if name != "ink"]:
                raise InputError(f"{', '.join(unused)}: clients send {self._name} their files, as they are")
            return replace(preprocessing, encoded=True, **given)
        changed = replace(preprocessing, size=list(self._client.hints.size or preprocessing.size), **given)
        if changed.shape[2] != preprocessing.shape[2]:
            raise InputError(
                f"--colour {options.colour} does not fit the {preprocessing.shape[2]} channels of the graph"
            )
        return changed
