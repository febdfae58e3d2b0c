"""Translate a sequential TensorFlow 1 classifier into the layers that a run stores, and their weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from conversion.errors import Unsupported
from conversion.fitting import Target
from conversion.old.chain import Chain, Link
from conversion.old.ends import COPIES, Ends, ending_node
from conversion.old.reading import operands, read_graph
from tf_runtime.child import TensorFlow
from tf_runtime.errors import InputError, blaming, some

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


@dataclass
class Imported:
    target: Target
    kind: str
    image: list[int]  # height, width, channels
    classes: int
    layers: list[Layer]
    chain: Chain
    scales_pixels: bool  # the graph itself brings 0..255 down


@blaming("the graph is malformed")
def import_graph(
    path: Path,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    size: Sequence[int] | None,
    tensorflow: TensorFlow,
) -> Imported:
    ends = Ends(read_graph(path), inputs, outputs)
    target = ends.target(tensorflow)
    if len(ends.inputs) > 1:
        raise InputError(
            f"{path} needs the inputs {some(ends.inputs)}, and an image classifier has one; "
            "--old-outputs may choose outputs that need fewer"
        )
    if len(ends.scores()) > 1:
        raise InputError(f"{path} has unrelated outputs: {some(ends.outputs)}; choose among them with --old-outputs")
    image = _image_shape(target, size)
    fed = target.contract.image
    fed = replace(
        fed, shape=[(fed.shape or [None])[0], *(fed.shape[1:] if fed.shape and None not in fed.shape[1:] else image)]
    )
    chain = Chain(ends, fed, [spec for spec in target.contract.inputs if spec.name in ends.switches], tensorflow)
    network = _Network(image, chain.batch)
    problems = [
        f"  {link.node.name} ({link.node.op}): {problem}" for link in chain.links if (problem := network.add(link))
    ]
    for spec in target.contract.outputs:
        node = ending_node(ends.graph, spec.name)
        on_classes = node.op != "ArgMax" or int(chain.run(chain.noise(), operands(node)[1:])[0]) in (1, -1)
        if not (spec.role and on_classes and len(spec.shape or ()) in (0, 1 if spec.role == "class" else 2)):
            problems.append(f"  {node.name} ({node.op}): it gives neither a class nor a row of scores for each image")
    if problems:
        raise Unsupported(
            "\n".join([f"{path} is not a sequential image classifier of the layers that can be imported:", *problems])
        )
    inputs_ = [replace(fed, shape=[None, *(fed.shape or [])[1:]]), *target.contract.inputs[1:]]
    target = replace(target, contract=replace(target.contract, inputs=inputs_))
    first = network.layers[0].weights if network.layers else {}
    scales_pixels = fed.dtype == "uint8" or ("scale" in first and np.abs(first["scale"]).max() < 0.05)
    return Imported(target, ends.graph.kind, image, math.prod(network.shape), network.finished(), chain, scales_pixels)


def _image_shape(target: Target, size: Sequence[int] | None) -> list[int]:
    fed = target.contract.image
    sizes: list[Any] = target.image or (fed.shape or [None])[1:]
    if len(sizes) == 1 and sizes[0]:  # only ever flat: square, unless the user says otherwise
        guesses = [[*(size or [math.isqrt(sizes[0] // channels)] * 2), channels] for channels in (1, 3)]
        sizes = next((guess for guess in guesses if math.prod(guess) == sizes[0]), [])
    elif len(sizes) == 2:
        sizes = [*sizes, 1]
    if len(sizes) == 3 and size and None in sizes[:2]:
        sizes = [*size, sizes[2]]
    if len(sizes) != 3 or None in sizes:
        raise InputError(f"cannot tell the size of the images fed to {fed}; give it with --size HEIGHT,WIDTH")
    if sizes[2] not in (1, 3) or target.channels_first:
        raise Unsupported(f"{fed.name}: only channels-last images of one or three channels can be imported")
    return sizes


class _Refusal(Exception):
    pass


class _Network:
    """`shape` is that of one example in PyTorch: height, width and channels until it is flattened."""

    def __init__(self, image: list[int], batch: int) -> None:
        self.shape, self.batch = list(image), batch
        self.layers: list[Layer] = []

    def add(self, link: Link) -> str | None:
        """Gives the reason, if the link cannot be translated."""
        if link.drops and not link.problem:  # the rate was fed in training, so the graph does not hold it
            self.layers.append(Layer(f"dropout({0.5 if len(link.shape) == 2 else 0.2})"))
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
            self.layers.append(Layer("flatten()"))
            self.shape = [math.prod(self.shape)]

    def emit(self, link: Link, text: str, **weights: np.ndarray) -> None:
        self.layers.append(
            Layer(text, {name: np.array(value, np.float32, order="C") for name, value in weights.items()})
        )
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
            self.layers.append(Layer("pad({}, {}, {}, {})".format(*attributes["explicit_paddings"].list.i[2:6])))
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
        self.layers.append(
            Layer(
                text, {"scale": np.array(scale, np.float32, order="C"), "shift": np.array(shift, np.float32, order="C")}
            )
        )

    def batch_norm(self, link: Link) -> None:
        attributes = link.node.attr
        if "is_training" not in attributes or attributes["is_training"].b:
            raise _Refusal("it uses each batch's own statistics, as in training")
        names = ["weight", "bias", "running_mean", "running_var"]
        epsilon = attributes["epsilon"].f if "epsilon" in attributes else 1e-4
        self.emit(
            link,
            f"batch_norm({epsilon!r})",
            **{n: x for n, x in zip(names, link.operands[1:], strict=True) if x is not None},
        )

    def pool(self, link: Link) -> None:
        name, padding = (
            "max_pool" if link.node.op == "MaxPool" else "average_pool",
            link.node.attr["padding"].s.decode().lower(),
        )
        if padding == "explicit":
            raise _Refusal("it has explicit padding")
        self.emit(link, f"{name}({_spatial(link, 'ksize')}, {_spatial(link, 'strides')}, {padding!r})")

    def global_pool(self, link: Link) -> None:
        if len(self.shape) != 3 or sorted(np.ravel(self._weights(link)) % 4) != [1, 2]:
            raise _Refusal("it does not reduce height and width")
        self.layers.append(Layer(f"{'max_pool' if link.node.op == 'Max' else 'average_pool'}({tuple(self.shape[:2])})"))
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
        self.layers.append(Layer(f"activation({_ACTIVATIONS[link.node.op]!r})"))

    def leaky_relu(self, link: Link) -> None:
        slope = link.node.attr["alpha"].f if "alpha" in link.node.attr else 0.2
        for slopes in map(np.unique, link.operands[1:]):  # type: ignore[arg-type]
            if len(slopes) > 1 or slopes[0] > 1:
                raise _Refusal("its slope is not one number below 1")
            slope = float(slopes[0])
        self.layers.append(Layer(f"activation('leaky_relu', {slope!r})"))


def _spatial(link: Link, attribute: str) -> tuple[int, ...]:
    values = list(link.node.attr[attribute].list.i) or [1, 1, 1, 1]
    if (values[0], values[-1]) != (1, 1):
        raise _Refusal("it slides over the batch or the channels")
    return tuple(values[1:3])


_TRANSLATIONS: dict[str, Callable[[_Network, Link], None]] = {
    **dict.fromkeys([*COPIES, "Switch", "Merge"], _Network.nothing),
    **dict.fromkeys(["Reshape", "Squeeze", "ExpandDims"], _Network.reshape),
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative"], _Network.conv),
    **dict.fromkeys(["Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg"], _Network.arithmetic),
    **dict.fromkeys(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], _Network.batch_norm),
    **dict.fromkeys(["MaxPool", "AvgPool"], _Network.pool),
    **dict.fromkeys(["Mean", "Max"], _Network.global_pool),
    **dict.fromkeys(_ACTIVATIONS, _Network.activation),
    **dict.fromkeys(["MatMul", "BatchMatMul", "BatchMatMulV2"], _Network.dense),
    "Cast": _Network.cast,
    "LeakyRelu": _Network.leaky_relu,
    "LRN": _Network.local_response_norm,
    "Pad": _Network.pad,
}
