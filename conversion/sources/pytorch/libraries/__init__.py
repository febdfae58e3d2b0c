"""What is known of the libraries that people's models come from. Users cannot edit these, so we adapt to them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import nn

from conversion.sources.pytorch.calling import Arguments
from conversion.sources.pytorch.libraries import batched_nms, detection, hugging_face, swin, yolo  # noqa: F401
from conversion.sources.size_conditions import Axis


def usual_arguments(module: nn.Module, arguments: Arguments) -> Arguments:
    """The example, with a tensor for everything that a client will feed."""
    return hugging_face.with_cache_as_tensors(module, detection.with_images_as_one_list(module, arguments))


def usual_axes(module: nn.Module, names: Sequence[str], examples: Sequence[np.ndarray]) -> list[Axis]:
    """The axes that the model's library varies from call to call, such as a text's length. Empty if none is known."""
    for library in (detection, hugging_face, yolo):
        axes = [library.varying_axes(module, name, x.ndim) for name, x in zip(names, examples, strict=True)]
        if any(axis > 0 for own in axes for axis in own):
            return [Axis(index, axis) for index, own in enumerate(axes) for axis in own]
    return []
