"""Run an old graph on images, and measure what its front does to their colours."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conversion.deployed.model import Deployed
from tf_runtime.batches import batches_for
from tf_runtime.preprocessing import Preprocessing

_TRIAL_COLOUR = [70, 190, 130]


def run_on_images(old: Deployed, preprocessing: Preprocessing, pixels: np.ndarray, tensor: str) -> np.ndarray:
    """The values of `tensor` for all the images, however many the graph takes at once."""
    spec = old.as_fed(old.contract.image.name, old.examples.has_free_batch)
    rows = []
    for batch in batches_for(spec, preprocessing, list(pixels)):
        [values] = old.run({spec.name: batch.tensor}, [tensor])
        rows.append(values[: batch.images])
    return np.concatenate(rows)


@dataclass(frozen=True)
class ColourMap:
    """A colour in 0..255 arrives as `matrix @ colour + shifts`. Errors are shares of the widest span that gives."""

    matrix: np.ndarray
    shifts: np.ndarray
    typical_error: float
    largest_error: float  # of any pixel, so also of those that the front pads an image with


def measure_colours(
    old: Deployed, preprocessing: Preprocessing, tensor: str, channels_first: Callable[[np.ndarray], np.ndarray]
) -> ColourMap:
    """On plain images: black, each primary, white and one more. `channels_first` rearranges values of `tensor`."""
    channels = preprocessing.shape[2]
    colours = np.vstack([[0] * channels, 255 * np.eye(channels), [255] * channels, _TRIAL_COLOUR[:channels]])
    pixels = np.ones(preprocessing.shape, np.uint8) * colours[:, None, None].astype(np.uint8)
    values = channels_first(run_on_images(old, preprocessing, pixels, tensor)).astype(np.float64)
    values = values.reshape(*values.shape[:2], -1)

    typical = np.median(values, 2)
    shifts, primaries = typical[0], typical[1 : 1 + channels]
    matrix = (primaries - shifts).T / 255
    expected, span = colours @ matrix.T + shifts, 255 * np.abs(matrix).max()
    if not span:
        return ColourMap(matrix, shifts, np.inf, np.inf)
    typical_error, largest_error = np.abs(typical - expected).max(), np.abs(values - expected[..., None]).max()
    return ColourMap(matrix, shifts, typical_error / span, largest_error / span)
