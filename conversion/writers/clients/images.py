"""Source code that prepares an image file as a `Preprocessing` does, with nothing of ours."""

from __future__ import annotations

from tf_runtime.contract import STRING, TensorSpec
from tf_runtime.preprocessing import Preprocessing

_OPEN = [
    "# For 8-bit images. What is transparent becomes white.",
    "image = ImageOps.exif_transpose(Image.open(path)).convert('RGBA')",
    "image = Image.alpha_composite(Image.new('RGBA', image.size, 'white'), image).convert({mode!r})",
]
_PAD_SQUARE = [
    "side = max(image.size)",
    "paper = Image.new(image.mode, (side, side), 'white')",
    "paper.paste(image, ((side - image.width) // 2, (side - image.height) // 2))",
    "image = paper",
]
_NEAREST = [
    "rows = np.arange({height}, dtype='float32') * np.float32(image.height / {height})",
    "columns = np.arange({width}, dtype='float32') * np.float32(image.width / {width})",
    "pixels = np.asarray(image)[rows.astype(int)][:, columns.astype(int)]",
]
_RESIZE = {
    "pil": ["pixels = np.asarray(image.resize(({width}, {height}), Image.{filter}))"],
    "opencv": ["pixels = cv2.resize(np.asarray(image), ({width}, {height}), interpolation=cv2.INTER_{filter})"],
    "tf1": _NEAREST,
}


def image_imports(preprocessing: Preprocessing, spec: TensorSpec) -> list[str]:
    if spec.dtype == STRING:
        return []
    return ["import cv2"] * preprocessing.resize.startswith("opencv") + ["from PIL import Image, ImageOps"]


def prepare_function(preprocessing: Preprocessing, spec: TensorSpec) -> list[str]:
    """Defines `prepare(path)`, which gives a batch for the input `spec`."""
    if spec.dtype == STRING:  # an old graph's own front decodes it
        content = "[file.read()]" if spec.shape else "file.read()"
        return ["def prepare(path):", "    with open(path, 'rb') as file:", f"        return {content}"]
    library, _, kind = preprocessing.resize.partition("-")
    border, channels = preprocessing.border, preprocessing.shape[2]
    height, width = preprocessing.inner_size
    steps = [*_OPEN, *(_PAD_SQUARE if preprocessing.square else []), *_RESIZE[library]]
    mode = "L" if channels == 1 else "RGB"
    steps = [step.format(mode=mode, height=height, width=width, filter=kind.upper()) for step in steps]
    if channels == 1:
        steps.append("pixels = pixels[:, :, None]")
    if border:
        steps.append(f"pixels = np.pad(pixels, {[(border, border), (border, border), (0, 0)]}, constant_values=255)")
    if preprocessing.colour == "bgr":
        steps.append("pixels = pixels[:, :, ::-1]")
    if preprocessing.channels_first:
        steps.append("pixels = pixels.transpose(2, 0, 1)")

    black, white = preprocessing.range
    steps.append(f"values = {float(black)!r} + pixels * {float(white - black)!r} / 255")
    steps.append(f"batch = values.astype({spec.dtype!r}).reshape({[1, *preprocessing.fed_shape(spec)]})")
    fixed_batch = (spec.shape or [None])[0] or 1
    steps.append("return batch" if fixed_batch == 1 else f"return batch.repeat({fixed_batch}, 0)  # its size is fixed")
    return ["def prepare(path):", *(f"    {step}" for step in steps)]
