"""The module that is trained and exported."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from tf_runtime.errors import InputError, as_input_error
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.image_input import ImageInput
from torch2pb_host.user_code import call_function
from torch_models.networks import layers
from torch_models.networks.imported.for_images import ForImages
from torch_models.recipes.recipe import Network

State = Mapping[str, torch.Tensor]
LOGIT_SCALE = "logit_scale"


class Classifier(nn.Module):
    """From [N,C,H,W] images, in the range that the client feeds, to logits. Normalisation is inside."""

    logit_scale: torch.Tensor | None  # holds the calibration, where no dense layer gives the logits

    def __init__(
        self,
        network: nn.Module,
        preprocessing: Preprocessing,
        normalise: list[float] | None,
        function: str | None = None,
    ) -> None:
        """`normalise` is a mean and deviation in pixel values; with None the network takes what the client feeds.

        `function` is the user's file.py:function, if that made the network.
        """
        super().__init__()
        self.network, self.function = network, function
        self.black, self.level = preprocessing.range[0], (preprocessing.range[1] - preprocessing.range[0]) / 255
        mean, deviation = normalise or preprocessing.as_normalisation
        self.mean, self.deviation = self.black + mean * self.level, deviation * self.level
        self.image_shape, self.memory_format = preprocessing.shape, torch.contiguous_format
        self.register_buffer(LOGIT_SCALE, None)
        self.dense_names, ends_dense = self._trace_dense_layers()
        if not ends_dense:
            self.logit_scale = torch.ones([])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        outputs = self.network((images - self.mean) / self.deviation)
        logits = outputs[0] if isinstance(outputs, (tuple, list)) else outputs  # Inception adds auxiliary ones
        if self.function and not isinstance(logits, torch.Tensor):
            raise InputError(f"{self.function} must give a tensor of logits, but gives a {type(logits).__name__}")
        return logits if self.logit_scale is None else logits * self.logit_scale

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Goes around a forward or backward pass. What a user's own network raises there is bad input."""
        return as_input_error(f"the network {self.function} failed") if self.function else contextlib.nullcontext()

    def as_fed(self, pixels: torch.Tensor) -> torch.Tensor:
        """From [N,C,H,W] pixel values, however they lie in memory."""
        return pixels.to(torch.float32, copy=True, memory_format=self.memory_format) * self.level + self.black

    def blank_images(self) -> torch.Tensor:
        height, width, channels = self.image_shape
        return self.as_fed(torch.zeros(2, channels, height, width))

    @torch.no_grad()
    def logits_of(self, pixels: np.ndarray) -> torch.Tensor:
        """For a batch of [N,H,W,C] pixels."""
        return self(self.as_fed(torch.tensor(pixels).permute(0, 3, 1, 2)))

    def classify(self, pixels: np.ndarray) -> np.ndarray:
        return self.logits_of(pixels).argmax(1).numpy()

    def in_fastest_layout(self) -> Classifier:
        """A copy that is channels-last, unless the network cannot run so: `x.view(len(x), -1)` cannot."""
        with self.running():
            fast = copy.deepcopy(self)
        if any(map(_crashes_channels_last, self.modules())):
            return fast
        fast.memory_format = torch.channels_last
        try:
            fast.to(memory_format=torch.channels_last).train()(fast.blank_images().requires_grad_()).sum().backward()
        except Exception:  # any other fault shows again in the usual layout
            return copy.deepcopy(self)
        fast.load_state_dict(self.state_dict())  # the trial moved batch norm's statistics
        fast.zero_grad()
        return fast.train(self.training)

    def load_weights(self, state: State) -> None:
        """Weights of format 1 have no scale for the logits."""
        unscaled = {} if self.logit_scale is None else {LOGIT_SCALE: torch.ones([])}
        self.load_state_dict({**unscaled, **state})

    def with_scaled_logits(self, state: State, scale: float) -> State:
        """The weights under which the logits are `scale` times those under `state`."""
        head = tuple(f"{name}." for name in self.dense_names[-1:]) if self.logit_scale is None else LOGIT_SCALE
        return {name: value * scale if name.startswith(head) else value for name, value in state.items()}

    def dense_layers(self) -> list[nn.Module]:
        """The last is the head. In a network of ours, each comes with its batch norm."""
        blocks = list(self.network) if isinstance(self.network, nn.Sequential) else []
        dense = [b for b in blocks if isinstance(b, nn.Sequential) and len(b) and isinstance(b[0], nn.Linear)]
        linear = [self.get_submodule(name) for name in self.dense_names]
        if isinstance(self.network, ForImages) and (head := self.network.head()):  # which may be a convolution
            return [*(layer for layer in linear if layer not in set(head.modules())), head]
        return list(dense) if len(dense) == len(linear) else linear

    def _trace_dense_layers(self) -> tuple[list[str], bool]:
        """The dense layers that run, in order, and whether scaling the last one's weights would scale the logits."""
        names = {layer: name for name, layer in self.named_modules() if isinstance(layer, nn.Linear)}
        calls: list[tuple[nn.Module, torch.Tensor, torch.autograd.graph.Node | None]] = []

        def record(layer: nn.Module, _: object, output: torch.Tensor) -> None:
            calls.append((layer, output, getattr(output, "grad_fn", None)))

        hooks = [layer.register_forward_hook(record) for layer in names]
        images = self.blank_images()
        subject = "{} does not take images of shape [N,{},{},{}]".format(
            self.function or "the network", *images.shape[1:]
        )
        with as_input_error(subject), torch.enable_grad():
            logits = self.eval()(images)
        for hook in hooks:
            hook.remove()
        calls.sort(key=lambda call: call[1] is logits)  # an auxiliary head may run after the real one
        order = [name for called, _, _ in calls for layer, name in names.items() if layer is called]
        if not calls or calls[-1][1] is not logits:
            return order, False
        head, _, heads_grad_fn = calls[-1]
        is_plain = type(head) is nn.Linear and set(head.state_dict()) <= {"weight", "bias"}
        is_unchanged = heads_grad_fn is not None and logits.grad_fn is heads_grad_fn  # no `clamp_` or the like
        return order, is_plain and order.count(order[-1]) == 1 and is_unchanged


def _crashes_channels_last(layer: nn.Module) -> bool:
    """With few channels, oneDNN's gradient of a strided 1x1 convolution writes past its buffer."""
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels // layer.groups < 16


def build_classifier(
    network: Network, preprocessing: Preprocessing, normalise: list[float] | None, classes: int
) -> Classifier:
    height, width, channels = preprocessing.shape
    if network.imported:
        imported = ForImages(network.imported, network.image_input or ImageInput(), classes)
        return Classifier(imported, preprocessing, normalise)
    if network.function is None:
        return Classifier(layers.build(network.layers, [channels, height, width], classes), preprocessing, normalise)
    module = call_function(network.function, classes)
    if not isinstance(module, nn.Module):
        raise InputError(f"{network.function} must return a torch.nn.Module, but returns a {type(module).__name__}")
    classifier = Classifier(module, preprocessing, normalise, network.function)
    with classifier.running(), torch.no_grad():
        shape = list(classifier(classifier.blank_images()).shape)
    if shape != [2, classes]:
        raise InputError(f"{network.function} must give [N,{classes}] logits, but gives {shape} for two images")
    return classifier
