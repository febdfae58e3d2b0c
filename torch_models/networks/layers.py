"""Sequential networks written as text, such as "conv(32, 3)", with TensorFlow's meanings.

A run stores its network in this form, so it needs no code to open, and outlives changes to the recipes.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from tf_runtime.errors import InputError, as_input_error

MAX_PARAMETERS = 2**29  # as float32, all that a frozen graph can hold
L2_PENALTY = "l2"  # an attribute of a convolution, which the optimiser reads
ACTIVATIONS = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "softplus": nn.Softplus,
}
Pair = int | Sequence[int]


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[1])


class Flatten(nn.Module):
    """In TensorFlow's order. For images that are stored channels-last, as ours are, this copies nothing."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(0, 2, 3, 1).flatten(1) if x.dim() == 4 else x


class Affine(nn.Module):
    """A fixed scale and shift for each channel."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("shift", torch.zeros(shape))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.scale + self.shift


class LocalResponseNorm(nn.LocalResponseNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().forward(x)
        # PyTorch sums the window with a 3-D pooling, which is many times slower than a product with a band matrix.
        channels = torch.arange(x.shape[1], device=x.device)
        band = ((channels[:, None] - channels).abs() <= self.size // 2) * (self.alpha / self.size)
        total = functional.conv2d(x * x, band[:, :, None, None].to(x.dtype)).float() + self.k
        return x * torch.exp(torch.log(total) * -self.beta).to(x.dtype)


class SameAveragePool(nn.Module):
    """TensorFlow leaves the padding out of the average, even where there is more on one side."""

    def __init__(self, pad: nn.Module, pool: nn.Module) -> None:
        super().__init__()
        self.pad, self.pool = pad, pool

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.pool(self.pad(x)) / self.pool(self.pad(x.new_ones(1, 1, *x.shape[2:])))


class Builder:
    """Each public method is a layer. It gives the layer's modules, and updates `shape`."""

    def __init__(self, shape: Sequence[int], classes: int) -> None:
        self.shape, self.classes = list(shape), classes  # channels first, without the batch

    def conv(
        self,
        channels: int,
        kernel: Pair,
        stride: Pair = 1,
        padding: str | int = "same",
        dilation: Pair = 1,
        groups: int = 1,
        plain: bool = False,
        l2: float = 0,
    ) -> list[nn.Module]:
        """With batch norm, which conversion folds away, and ReLU; or `plain`, with a bias."""
        extent = [(k - 1) * d + 1 for k, d in zip(_pair(kernel), _pair(dilation), strict=True)]
        pad, own = self._slide(extent, stride, padding, 0.0)
        conv = nn.Conv2d(
            self.shape[0], channels, _pair(kernel), _pair(stride), own, _pair(dilation), groups, bias=plain
        )
        setattr(conv, L2_PENALTY, float(l2))
        self.shape[0] = channels
        return [*pad, conv] if plain else [*pad, conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]

    def dense(self, units: int, plain: bool = False) -> list[nn.Module]:
        [inputs], self.shape = self.shape, [units]
        linear = nn.Linear(inputs, units, bias=plain)
        return [linear] if plain else [linear, nn.BatchNorm1d(units), nn.ReLU(inplace=True)]

    def head(self) -> list[nn.Module]:
        return self.dense(self.classes, plain=True)

    def max_pool(self, kernel: Pair, stride: Pair | None = None, padding: str = "same") -> list[nn.Module]:
        pad, own = self._slide(kernel, stride or kernel, padding, -math.inf)
        return [*pad, nn.MaxPool2d(_pair(kernel), _pair(stride or kernel), own)]

    def average_pool(self, kernel: Pair, stride: Pair | None = None, padding: str = "same") -> list[nn.Module]:
        pad, own = self._slide(kernel, stride or kernel, padding, 0.0)
        pool = nn.AvgPool2d(_pair(kernel), _pair(stride or kernel), own, count_include_pad=False)
        return [SameAveragePool(pad[0], pool) if pad else pool]

    def pad(self, top: int, bottom: int, left: int, right: int) -> list[nn.Module]:
        self.shape = [self.shape[0], self.shape[1] + top + bottom, self.shape[2] + left + right]
        return [nn.ZeroPad2d((left, right, top, bottom))]

    def flatten(self) -> list[nn.Module]:
        self.shape = [math.prod(self.shape)]
        return [Flatten()]

    def dropout(self, rate: float) -> list[nn.Module]:
        return [nn.Dropout(rate)]

    def activation(self, name: str, *options: float) -> list[nn.Module]:
        return [ACTIVATIONS[name](*options)]

    def batch_norm(self, epsilon: float = 1e-3) -> list[nn.Module]:
        return [(nn.BatchNorm2d if len(self.shape) == 3 else nn.BatchNorm1d)(self.shape[0], epsilon)]

    def affine(self, per_pixel: bool = False) -> list[nn.Module]:
        return [Affine(self.shape if per_pixel else [self.shape[0]] + [1] * (len(self.shape) - 1))]

    def local_response_norm(self, radius: int, bias: float, alpha: float, beta: float) -> list[nn.Module]:
        return [LocalResponseNorm(2 * radius + 1, alpha * (2 * radius + 1), beta, bias)]

    def _slide(
        self, extent: Pair, stride: Pair, padding: str | int, value: float
    ) -> tuple[list[nn.Module], tuple[int, int]]:
        """A module to pad with, if the two sides differ; otherwise the padding for the layer itself."""
        widths = []
        for axis, (reach, step) in enumerate(zip(_pair(extent), _pair(stride), strict=True), 1):
            same = max((-(-self.shape[axis] // step) - 1) * step + reach - self.shape[axis], 0)
            total = 2 * padding if isinstance(padding, int) else {"same": same, "valid": 0}[padding]
            widths.append((total // 2, total - total // 2))
            self.shape[axis] = (self.shape[axis] + total - reach) // step + 1
        if min(self.shape) < 1:
            raise ValueError("nothing is left of the image")
        if all(before == after for before, after in widths):
            return [], (widths[0][0], widths[1][0])
        return [nn.ConstantPad2d((*widths[1], *widths[0]), value)], (0, 0)


def build(layers: Sequence[str], shape: Sequence[int], classes: int) -> nn.Sequential:
    """One child for each of `layers`. `shape` is an image's channels, height and width."""
    with torch.device("meta"):  # allocates nothing, so that an absurd network is refused before it can
        size = sum(tensor.numel() for tensor in _build(layers, shape, classes).state_dict().values())
    if size > MAX_PARAMETERS:
        raise InputError(f"the network has {size:,} weights, past the limit of {MAX_PARAMETERS:,}")
    return _build(layers, shape, classes)


def _build(layers: Sequence[str], shape: Sequence[int], classes: int) -> nn.Sequential:
    builder, network = Builder(shape, classes), nn.Sequential()
    for text in layers:
        with as_input_error(f"cannot build the layer {text}"):
            network.append(nn.Sequential(*_call(builder, text)))
    if builder.shape != [classes]:
        raise InputError("the network must end with flatten() and head(), and perhaps dense layers between them")
    return network


def _call(builder: Builder, text: str) -> list[nn.Module]:
    """The text is parsed and never run, and its arguments are literals."""
    names = [name for name in dir(Builder) if not name.startswith("_")]
    match ast.parse(text.strip(), mode="eval").body:
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name in names:
            options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
            return getattr(builder, name)(*map(ast.literal_eval, arguments), **options)
    raise ValueError("a layer is a call of " + ", ".join(names))
