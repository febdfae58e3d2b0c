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
        self.taken, self._head = taken, head_of(description)
        self.colours = nn.Buffer(torch.tensor(taken.colours)[..., None, None], persistent=False)
        self.shifts = nn.Buffer(torch.tensor(taken.shifts), persistent=False)

    def head(self) -> nn.Module | None:
        return nn.ModuleList(map(self.inner.get_submodule, self._head)) if self._head else None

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


def head_of(description: Description) -> list[str]:
    """The last dense or convolutional layer, and any batch norm after it. Empty if other weights or branches follow."""
    calls = {call.result: call for call in description.calls}
    head: list[str] = []
    call = calls.get(description.results[0])
    while call:
        name = call.function.removeprefix(OWN)
        layer = description.layers.get(name)
        if layer and layer.kind in ("nn.Linear", "nn.Conv2d") and "groups" not in layer.options:
            return [name, *head]
        if layer and layer.kind.startswith("nn.BatchNorm"):
            head.append(name)
        elif (layer and layer.kind != "nn.Dropout") or len(call.reads) != 1:
            break
        call = calls.get(call.reads[0])
    return []


def with_classes(description: Description, classes: int) -> Description:
    """For another number of classes, the layers of the head get another size."""
    if len(description.inputs) != 1 or len(description.outputs) != 1:
        raise InputError("an image classifier has one input and one output, and this imported network does not")
    [output] = description.outputs
    if output.shape[1:2] == [classes]:
        return description
    if not head_of(description):
        raise InputError("the imported network does not end in one dense or convolutional layer, to make a new head of")
    layers = dict(description.layers)
    for name in head_of(description):
        arguments = list(layers[name].arguments)
        arguments[0 if layers[name].kind.startswith("nn.BatchNorm") else 1] = classes
        layers[name] = replace(layers[name], arguments=arguments)
    return replace(description, layers=layers, outputs=[replace(output, shape=[None, classes, *output.shape[2:]])])
