"""An imported image classifier as training sees any network: from [N,C,H,W] images to a row of logits."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import nn

from tf_runtime.errors import InputError
from torch2pb_host.description import OWN, Description
from torch2pb_host.image_input import ImageInput
from torch_models.networks.imported.module import build

INNER = "inner"


class ForImages(nn.Module):
    def __init__(self, description: Description, taken: ImageInput, classes: int) -> None:
        super().__init__()
        self.inner = build(with_classes(description, classes))  # from the old graph's input cut to its output cut
        self.taken = taken
        self.colours = nn.Buffer(torch.tensor(taken.colours)[..., None, None], persistent=False)
        self.shifts = nn.Buffer(torch.tensor(taken.shifts), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.taken.colours:
            images = nn.functional.conv2d(images, self.colours, self.shifts)
        if not self.taken.channels_first:
            images = images.permute(0, 2, 3, 1).reshape(images.shape[0], *self.taken.shape)
        return self.inner(images).flatten(1)


class AfterFront(nn.Module):
    """The same network without what stands in for the old graph's front, and with its calibration."""

    def __init__(self, network: ForImages, logit_scale: torch.Tensor | None) -> None:
        super().__init__()
        self.inner, self.logit_scale = network.inner, 1.0 if logit_scale is None else logit_scale.item()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.inner(images).flatten(1) * self.logit_scale


def with_classes(description: Description, classes: int) -> Description:
    """For another number of classes, the dense layer that gives the scores gets another size."""
    [output] = description.outputs
    if output.shape[1:2] == [classes]:
        return description
    [call] = [call for call in description.calls if call.result == description.results[0]]
    name = call.function.removeprefix(OWN)
    head = description.layers.get(name)
    if head is None or head.kind != "nn.Linear":
        raise InputError("the imported network does not end in a dense layer, so it cannot take a new head")
    layers = description.layers | {name: replace(head, arguments=[head.arguments[0], classes])}
    return replace(description, layers=layers, outputs=[replace(output, shape=[None, classes])])
