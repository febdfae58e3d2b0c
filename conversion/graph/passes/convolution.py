"""From a Convolution, with any groups, strides, dilations and padding, to the kernels that TensorFlow has."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.operators import GROUPS
from conversion.graph.passes.driver import Context, rewrites
from conversion.graph.windows import Window, padded, with_named_padding

_SHARED_CHANNELS = 32  # measured: wider costs more in multiplying zeros than it saves in calls


class Layer(NamedTuple):
    """The arguments of `graph.convolution`."""

    image: Tensor
    kernel: Tensor
    axes: list[Window]
    groups: int

    @classmethod
    def of(cls, tensor: Tensor) -> Layer:
        image, kernel = tensor.inputs
        return cls(image, kernel, tensor.attributes["axes"], tensor.attributes["groups"])

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.kernel.shape[-2] == 1 and len(self.axes) == 2

    @property
    def is_grouped(self) -> bool:
        return self.groups > 1 and not self.is_depthwise


@rewrites("Convolution")
def convolve_rows_as_images(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow has no kernel for one axis.

    before:  Convolution(rows)
    after:   Reshape(Convolution(Reshape(rows)))
    """
    image, kernel, axes, groups = Layer.of(tensor)
    if len(axes) != 1:
        return None
    single_row = Window(1, stride=axes[0].stride)  # the depthwise kernel takes equal strides only
    return g.convolution(image[:, None], kernel[None], [single_row, *axes], groups)[:, 0]


@rewrites("Convolution")
def split_groups(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow 1.15 has no grouped convolution. Narrow groups share one, with zeros between them in its kernel.

    before:  Convolution(x, groups)
    after:   Concat(Convolution(Slice(x)), ...)
    """
    layer = Layer.of(tensor)
    return _in_parts(layer) if layer.is_grouped and len(layer.axes) > 1 else None


@rewrites("Convolution")
def split_3d_groups(tensor: Tensor, _: Context) -> Tensor | None:
    """Conv3D takes no groups in any TensorFlow.

    before:  Convolution(volume, groups)
    after:   Concat(Convolution(Slice(volume)), ...)
    """
    layer = Layer.of(tensor)
    return _in_parts(layer) if layer.is_grouped and len(layer.axes) == 3 else None


def _in_parts(layer: Layer) -> Tensor:
    image, kernel, axes, groups = layer
    inputs, outputs = int(kernel.shape[-2]), kernel.shape[-1] // groups
    together = max(_SHARED_CHANNELS // inputs, 1) if kernel.is_constant else 1
    counts = [min(together, groups - start) for start in range(0, groups, together)]
    results = []
    images = g.split(image, [count * inputs for count in counts], -1)
    kernels = g.split(kernel, [count * outputs for count in counts], -1)
    for count, part, weights in zip(counts, images, kernels, strict=True):
        own = g.equal(g.arange(count * inputs)[:, None] // inputs, g.arange(count * outputs) // outputs)
        results.append(g.convolution(part, g.concat([weights] * count, -2) * g.cast(own, kernel.dtype), axes))
    return g.concat(results, -1)


@rewrites("Convolution")
def dilate_by_space_to_batch(tensor: Tensor, _: Context) -> Tensor | None:
    """The depthwise kernel ignores dilation, and Conv3D refuses it. So pixels that the kernel joins are put together.

    before:  Convolution(x, dilations)
    after:   Slice(BatchToSpaceND(Convolution(SpaceToBatchND(Pad(x)))))
    """
    layer = Layer.of(tensor)
    is_dilated = any(window.dilation > 1 for window in layer.axes)
    return by_space_to_batch(layer) if is_dilated and (layer.is_depthwise or len(layer.axes) == 3) else None


def by_space_to_batch(layer: Layer) -> Tensor:
    image, kernel, axes, groups = layer
    blocks = [window.dilation for window in axes]
    image = padded(image, axes)
    sizes = image.shape[1:-1]
    spare = [-size % block for size, block in zip(sizes, blocks, strict=True)]
    plain = [Window((size + extra) // w.dilation, w.kernel) for size, extra, w in zip(sizes, spare, axes, strict=True)]
    table = g.reshape(g.vector([width for extra in spare for width in (0, extra)], np.int32), [-1, 2])

    shape = [image.shape[0] * g.product(blocks), *(window.size for window in plain), image.shape[-1]]
    batches = g.op("SpaceToBatchND", image, g.vector(blocks, np.int32), table, shape=shape)
    result = g.convolution(batches, kernel, plain, groups)
    shape = [image.shape[0], *(size - w.extent + 1 for size, w in zip(sizes, axes, strict=True)), result.shape[-1]]
    return _strided(g.op("BatchToSpaceND", result, g.vector(blocks, np.int32), table, shape=shape), axes)


@rewrites("Convolution")
def stride_depthwise_by_slicing(tensor: Tensor, _: Context) -> Tensor | None:
    """The depthwise kernel takes equal strides only. For others it convolves everywhere, and some results are kept.

    before:  Convolution(x, strides)
    after:   Slice(Convolution(Pad(x)))
    """
    layer = Layer.of(tensor)
    if not layer.is_depthwise or layer.axes[0].stride == layer.axes[1].stride:
        return None
    return strided_by_slicing(layer)


def strided_by_slicing(layer: Layer) -> Tensor:
    image, kernel, axes, groups = layer
    image = padded(image, axes)
    plain = [Window(size, w.kernel, dilation=w.dilation) for size, w in zip(image.shape[1:-1], axes, strict=True)]
    return _strided(g.convolution(image, kernel, plain, groups), axes)


def _strided(everywhere: Tensor, axes: list[Window]) -> Tensor:
    for axis, window in enumerate(axes, 1):
        everywhere = g.narrow(everywhere, axis, 0, window.steps, window.stride)
    return everywhere


@rewrites("Convolution")
def grow_depthwise_kernel(tensor: Tensor, _: Context) -> Tensor | None:
    """A last row and column of zeros often turn PyTorch's padding into SAME, which saves copying the image.

    before:  Convolution(x, 3x3 kernel, stride 2, padding 1)
    after:   Convolution(x, 4x4 kernel, stride 2, SAME)
    """
    layer = Layer.of(tensor)
    image, kernel, axes, groups = layer
    if not layer.is_depthwise or all(window.is_same for window in axes):
        return None
    grown = [window._replace(kernel=window.kernel + 1, after=window.after + 1, same=False) for window in axes]
    if not all(window.is_same and window.before for window in grown):
        return None
    return g.convolution(image, g.pad(kernel, {0: (0, 1), 1: (0, 1)}), grown, groups)


@rewrites("Convolution")
def pad_once_before_conv3d(tensor: Tensor, _: Context) -> Tensor | None:
    """oneDNN fuses a Pad with the Conv3D after it, and would then ignore SAME. `merge_pads` joins the two Pads.

    before:  Convolution(Pad(volume), padding)
    after:   Conv3D(Pad(Pad(volume)), VALID)
    """
    image, kernel, axes, _groups = Layer.of(tensor)
    if len(axes) != 3 or image.op != "Pad":
        return None
    return g.op("Conv3D", padded(image, axes), kernel, shape=tensor.shape, padding="VALID", **_steps(axes))


@rewrites("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def hide_padding_of_channels(tensor: Tensor, _: Context) -> Tensor | None:
    """oneDNN fuses a Pad with the convolution after it, and then pads neither the batch nor the channels.

    before:  Conv2D(Pad(x, also of channels))
    after:   Conv2D(PadV2(x, also of channels, 0))
    """
    image, kernel = tensor.inputs
    if image.op != "Pad" or not image.inputs[1].is_constant or not image.inputs[1].value[[0, -1]].any():
        return None
    hidden = Tensor("PadV2", [*image.inputs, g.constant(0, image.dtype)], image.dtype, image.shape)
    return Tensor(tensor.op, [hidden, kernel], tensor.dtype, tensor.shape, **tensor.attributes)


@rewrites("Convolution")
def choose_convolution_kernel(tensor: Tensor, _: Context) -> Tensor:
    """The last step, for what the rewrites above leave.

    before:  Convolution(x)
    after:   Conv2D(x), Conv3D(x) or DepthwiseConv2dNative(x), behind a Pad if it cannot pad so itself
    """
    layer = Layer.of(tensor)
    image, kernel, axes, groups = layer
    name, options = f"Conv{len(axes)}D", _steps(axes)
    if layer.is_depthwise:
        name, kernel = "DepthwiseConv2dNative", g.reshape(kernel, [*kernel.shape[:2], groups, -1])
        del options["dilations"]
    widths = [width for window in axes for width in window.padding]
    has_fixed_padding = all(isinstance(width, int) for width in widths) and any(widths)
    if name == "Conv2D" and has_fixed_padding and not all(window.is_same for window in axes):
        padding, options["explicit_paddings"] = "EXPLICIT", [0, 0, *map(int, widths), 0, 0]
    else:
        image, padding = with_named_padding(image, axes)
    result = g.op(name, image, kernel, shape=tensor.shape, dtype=image.dtype, padding=padding, **options)
    if layer.is_grouped:
        result.attributes[GROUPS] = groups
    return result


def _steps(axes: list[Window]) -> dict[str, list[int]]:
    return {"strides": [1, *(w.stride for w in axes), 1], "dilations": [1, *(w.dilation for w in axes), 1]}


@rewrites("BiasAdd")
def add_grouped_bias_apart(tensor: Tensor, _: Context) -> Tensor | None:
    """Without oneDNN, TensorFlow fuses a BiasAdd with its Conv2D, into a kernel that refuses groups.

    before:  BiasAdd(Conv2D(x, groups), b)
    after:   AddV2(Conv2D(x, groups), b)
    """
    return g.op("AddV2", *tensor.inputs, shape=tensor.shape) if GROUPS in tensor.inputs[0].attributes else None
