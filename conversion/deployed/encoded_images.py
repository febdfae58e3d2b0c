"""Whether an old graph's clients send it image files, which it decodes and resizes itself."""

from __future__ import annotations

from conversion.deployed import kinds
from conversion.deployed.graph import number_in
from conversion.deployed.model import Deployed
from tf_runtime.contract import STRING
from tf_runtime.images import has_image_header
from tf_runtime.preprocessing import Preprocessing

_ANY_SIZE = [224, 224]  # only pictures of the images are made at it


def preprocessing_for_files(old: Deployed, tensor: str) -> Preprocessing | None:
    """None unless `tensor` holds plain files, and not, say, a tf.Example with a file in it."""
    decoders = [node for node in old.graph if node.op in kinds.IMAGE_DECODERS]
    if old.types[tensor].dtype != STRING or not decoders or not has_image_header(old.feeds()[tensor].flat[0]):
        return None
    shapes = [cut.pytorch_shape or () for cut in old.parts.inputs if cut.to_pytorch]
    channels, *sides = next((shape[1:] for shape in shapes if len(shape) == 4), (None, None, None))
    is_grey = (max(number_in(node, "channels") for node in decoders) or channels) == 1
    size = [side or usual for side, usual in zip(sides, _ANY_SIZE, strict=True)]
    return Preprocessing(size, "grey" if is_grey else "rgb", range=[0.0, 255.0], encoded=True)
