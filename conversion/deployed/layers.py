"""Translate the links of an old classifier into the layers that a run stores, and their weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from conversion.deployed.chain import Link
from conversion.deployed.endpoints import COPIES

_ACTIVATIONS = {
    "Relu": "relu",
    "Relu6": "relu6",
    "Elu": "elu",
    "Selu": "selu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Softplus": "softplus",
}


@dataclass
class Layer:
    text: str
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # by PyTorch's names, in its layout


class _Refusal(Exception):
    pass


class Network:
    """`shape` is that of one example in PyTorch: height, width and channels until it is flattened."""

    def __init__(self, image: list[int], batch: int) -> None:
        self.shape, self.batch = list(image), batch
        self.layers: list[Layer] = []

    def add(self, link: Link) -> str | None:
        """Gives the reason, if the link cannot be translated."""
        if link.drops and not link.problem:  # the rate was fed in training, so the graph does not hold it
            self.append(f"dropout({0.5 if len(link.shape) == 2 else 0.2})")
            return None
        try:
            if link.problem or link.node.op not in _TRANSLATIONS:
                raise _Refusal(link.problem or "there is no such layer")
            if "data_format" in link.node.attr and link.node.attr["data_format"].s == b"NCHW":
                raise _Refusal("it is channels-first")
            if link.shape[:1] != (self.batch,) or not all(np.isfinite(x).all() for x in link.operands if x is not None):
                raise _Refusal("it mixes the images of a batch, or has constants that are not finite")
            _TRANSLATIONS[link.node.op](self, link)
            return None
        except _Refusal as refusal:
            self.shape = list(link.shape[1:])
            return str(refusal)

    def finished(self) -> list[Layer]:
        self.flatten()
        dense = [layer for layer in self.layers if layer.text.startswith("dense")]
        if dense:
            dense[-1].text = "head()"
        return self.layers

    def flatten(self) -> None:
        if len(self.shape) > 1:
            self.append("flatten()")
            self.shape = [math.prod(self.shape)]

    def append(self, text: str, **weights: np.ndarray) -> None:
        self.layers.append(Layer(text, {name: np.array(x, np.float32, order="C") for name, x in weights.items()}))

    def emit(self, link: Link, text: str, **weights: np.ndarray) -> None:
        self.append(text, **weights)
        self.shape = list(link.shape[1:])

    def nothing(self, link: Link) -> None:
        pass

    def cast(self, link: Link) -> None:
        if link.node.attr["DstT"].type not in (1, 2):
            raise _Refusal("it rounds the values")

    def reshape(self, link: Link) -> None:
        """A flat view of an image needs no layer until a dense one reads it."""
        if len(link.shape) != 2 and [n for n in link.shape[1:] if n != 1] != [n for n in self.shape if n != 1]:
            raise _Refusal("it rearranges the image")
        if len(link.shape) == 4 and list(link.shape[1:]) != self.shape:
            raise _Refusal("it makes an image of something else")

    def conv(self, link: Link) -> None:
        kernel, attributes = self._weights(link), link.node.attr
        padding, groups = attributes["padding"].s.decode().lower(), self.shape[-1] // kernel.shape[2]
        if link.node.op == "DepthwiseConv2dNative":
            kernel, groups = kernel.reshape(*kernel.shape[:2], 1, -1), kernel.shape[2]
        if padding == "explicit":
            self.append("pad({}, {}, {}, {})".format(*attributes["explicit_paddings"].list.i[2:6]))
        options = f"stride={_spatial(link, 'strides')}, padding={padding.replace('explicit', 'valid')!r}"
        options += f", dilation={_spatial(link, 'dilations')}, groups={groups}"
        text = f"conv({kernel.shape[3]}, {kernel.shape[:2]}, {options}, plain=True)"
        self.emit(link, text, weight=kernel.transpose(3, 2, 0, 1), bias=np.zeros(kernel.shape[3]))

    def dense(self, link: Link) -> None:
        weights = self._weights(link)
        flags = {name for name, value in link.node.attr.items() if value.b}
        if flags & {"transpose_a", "adj_x"} or weights.ndim != 2 or len(link.shape) != 2:
            raise _Refusal("it is not a dense layer")
        self.flatten()
        weights = weights if flags & {"transpose_b", "adj_y"} else weights.T
        self.emit(link, f"dense({len(weights)}, plain=True)", weight=weights, bias=np.zeros(len(weights)))

    def _weights(self, link: Link) -> np.ndarray:
        if link.operands[1] is None:
            raise _Refusal("the image is its second operand")
        return link.operands[1]

    def arithmetic(self, link: Link) -> None:
        """x * scale + shift, merged into the layer before where that is a linear one."""
        reversed_, op = link.operands[0] is not None, link.node.op
        value = next((x for x in link.operands if x is not None), np.array(-1.0)).astype(np.float64)
        if (op == "RealDiv" and (reversed_ or not value.all())) or math.prod(link.shape[1:]) != math.prod(self.shape):
            raise _Refusal("it is not a fixed scale or shift")
        spread = np.broadcast_to(value, link.shape).reshape(self.batch, *self.shape)
        if (spread != spread[0]).any():
            raise _Refusal("it treats the images of a batch differently")
        value, one, zero = spread[0], np.ones(self.shape), np.zeros(self.shape)
        scale, shift = {
            "Mul": (value, zero),
            "Neg": (value, zero),
            "RealDiv": (1 / np.where(value, value, 1), zero),
            "Sub": (-one, value) if reversed_ else (one, -value),
        }.get(op, (one, value))
        if (scale != 1).any() or shift.any():
            self._affine(scale, shift)

    def _affine(self, scale: np.ndarray, shift: np.ndarray) -> None:
        rows = [values.reshape(-1, self.shape[-1]) for values in (scale, shift)]
        per_pixel = any((values != values[0]).any() for values in rows)
        previous = self.layers[-1].weights if self.layers else {}
        if "bias" in previous and not per_pixel:
            previous["weight"] *= rows[0][0].reshape(-1, *[1] * (previous["weight"].ndim - 1))
            previous["bias"] = (previous["bias"] * rows[0][0] + rows[1][0]).astype(np.float32)
            return
        if per_pixel:
            scale, shift = np.moveaxis(scale, -1, 0), np.moveaxis(shift, -1, 0)
        else:
            scale, shift = (values[0].reshape(-1, *[1] * (len(self.shape) - 1)) for values in rows)
        if "scale" in previous:
            self.layers.pop()
            scale, shift = np.broadcast_arrays(previous["scale"] * scale, previous["shift"] * scale + shift)
        text = "affine(per_pixel=True)" if scale.size > self.shape[-1] else "affine()"
        self.append(text, scale=scale, shift=shift)

    def batch_norm(self, link: Link) -> None:
        attributes = link.node.attr
        if "is_training" not in attributes or attributes["is_training"].b:
            raise _Refusal("it uses each batch's own statistics, as in training")
        names = ["weight", "bias", "running_mean", "running_var"]
        epsilon = attributes["epsilon"].f if "epsilon" in attributes else 1e-4
        weights = {name: x for name, x in zip(names, link.operands[1:], strict=True) if x is not None}
        self.emit(link, f"batch_norm({epsilon!r})", **weights)

    def pool(self, link: Link) -> None:
        name = "max_pool" if link.node.op == "MaxPool" else "average_pool"
        padding = link.node.attr["padding"].s.decode().lower()
        if padding == "explicit":
            raise _Refusal("it has explicit padding")
        self.emit(link, f"{name}({_spatial(link, 'ksize')}, {_spatial(link, 'strides')}, {padding!r})")

    def global_pool(self, link: Link) -> None:
        if len(self.shape) != 3 or sorted(np.ravel(self._weights(link)) % 4) != [1, 2]:
            raise _Refusal("it does not reduce height and width")
        self.append(f"{'max_pool' if link.node.op == 'Max' else 'average_pool'}({tuple(self.shape[:2])})")
        self.shape = [1, 1, self.shape[2]]

    def pad(self, link: Link) -> None:
        widths = self._weights(link)
        if len(widths) != 4 or widths[[0, 3]].any():
            raise _Refusal("it pads something other than height and width")
        self.emit(link, "pad({}, {}, {}, {})".format(*widths[1:3].ravel()))

    def local_response_norm(self, link: Link) -> None:
        given = {name: value.i or value.f for name, value in link.node.attr.items()}
        options = {"depth_radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5}
        radius, *rest = (given.get(name, default) for name, default in options.items())
        self.emit(link, f"local_response_norm({int(radius)}, {', '.join(map(repr, rest))})")

    def activation(self, link: Link) -> None:
        self.append(f"activation({_ACTIVATIONS[link.node.op]!r})")

    def leaky_relu(self, link: Link) -> None:
        slope = link.node.attr["alpha"].f if "alpha" in link.node.attr else 0.2
        for slopes in map(np.unique, link.operands[1:]):  # type: ignore[arg-type]
            if len(slopes) > 1 or slopes[0] > 1:
                raise _Refusal("its slope is not one number below 1")
            slope = float(slopes[0])
        self.append(f"activation('leaky_relu', {slope!r})")


def _spatial(link: Link, attribute: str) -> tuple[int, ...]:
    values = list(link.node.attr[attribute].list.i) or [1, 1, 1, 1]
    if (values[0], values[-1]) != (1, 1):
        raise _Refusal("it slides over the batch or the channels")
    return tuple(values[1:3])


_TRANSLATIONS: dict[str, Callable[[Network, Link], None]] = {
    **dict.fromkeys([*COPIES, "Switch", "Merge"], Network.nothing),
    **dict.fromkeys(["Reshape", "Squeeze", "ExpandDims"], Network.reshape),
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative"], Network.conv),
    **dict.fromkeys(["Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg"], Network.arithmetic),
    **dict.fromkeys(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], Network.batch_norm),
    **dict.fromkeys(["MaxPool", "AvgPool"], Network.pool),
    **dict.fromkeys(["Mean", "Max"], Network.global_pool),
    **dict.fromkeys(_ACTIVATIONS, Network.activation),
    **dict.fromkeys(["MatMul", "BatchMatMul", "BatchMatMulV2"], Network.dense),
    "Cast": Network.cast,
    "LeakyRelu": Network.leaky_relu,
    "LRN": Network.local_response_norm,
    "Pad": Network.pad,
}
