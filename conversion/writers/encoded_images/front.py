"""From a batch of image files to what the network is fed."""

from __future__ import annotations

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef

from conversion import graph as g
from conversion.errors import Unsupported
from conversion.graph.operators import STRING
from conversion.graph.serialise import serialise
from conversion.graph.targets import TENSORFLOW_1_15
from conversion.writers.encoded_images.decoding import decode
from conversion.writers.encoded_images.resizing import RESIZERS, whole_levels
from tf_runtime.contract import TensorSpec
from tf_runtime.preprocessing import Preprocessing

FILES, PREPARED = "image_bytes", "prepared"
_LUMA = np.array([19595, 38470, 7471], np.float32) / 65536  # Pillow's weights, whose sums float32 holds exactly


def front_graph(preprocessing: Preprocessing, fed: TensorSpec) -> GraphDef:
    """From the node `FILES` to the node `PREPARED`, which can take the place of the input `fed`."""
    if preprocessing.resize not in RESIZERS:
        raise Unsupported(f"a graph cannot resize as {preprocessing.resize} does, so it cannot take encoded images")
    files = g.Tensor("Placeholder", [], STRING, [None], shape=[None])

    def prepare_one(index: g.Tensor, _: list[g.Tensor]) -> tuple[list[g.Tensor], list[g.Tensor]]:
        file = g.op("GatherV2", files, index, np.int32(0), shape=[])
        return [], [_fitted(decode(file, preprocessing), preprocessing)]

    _, [pixels] = g.scan(prepare_one, files.shape[0], [])
    return serialise({FILES: files}, {PREPARED: _as_fed(pixels, preprocessing, fed)}, TENSORFLOW_1_15.operators)


def _fitted(decoded: g.Tensor, preprocessing: Preprocessing) -> g.Tensor:
    image = g.cast(decoded, np.float32)
    if preprocessing.colour == "grey":
        image = whole_levels(g.reduce("Sum", image * _LUMA, [2], keep=True))
    if preprocessing.square:
        side = g.maximum(image.shape[0], image.shape[1])
        spare = {axis: side - image.shape[axis] for axis in (0, 1)}
        image = g.pad(image, {axis: (room // 2, room - room // 2) for axis, room in spare.items()}, 255)
    image = RESIZERS[preprocessing.resize](image, *preprocessing.inner_size)
    image = g.pad(image, dict.fromkeys([0, 1], (preprocessing.border, preprocessing.border)), 255)
    return g.flip(image, 2) if preprocessing.colour == "bgr" else image


def _as_fed(pixels: g.Tensor, preprocessing: Preprocessing, fed: TensorSpec) -> g.Tensor:
    if preprocessing.channels_first:
        pixels = g.channels_first(pixels)
    indices = g.reshape(g.cast(pixels, np.int32), [pixels.shape[0], *preprocessing.fed_shape(fed)])
    return g.gather(g.constant(preprocessing.levels(fed)), indices, 0)
