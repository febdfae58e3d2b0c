"""Sources against consumers: the table that test_consumers.py runs, and the README shows.

`python -m tests.consumers` writes it into that page.
"""

import re
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "README.md"


class Consumer(NamedTuple):
    conversion: str  # a key of CONVERSIONS
    format: str = "pb"
    runtime: str = ""  # how the name of what gives its verdict begins


# Consumers that one bundle serves share a conversion.
CONVERSIONS = {
    "1.13": {"target": "1.13"},
    "default": {"formats": ["saved-model", "tflite"]},
    "tfjs": {"formats": ["tfjs"]},
    "opencv": {"target": "opencv"},
}
CONSUMERS = {
    "1.13": Consumer("1.13", "pb", "TensorFlow 1.13.2"),
    "1.15": Consumer("default", "pb", "TensorFlow 1.15"),
    "Current": Consumer("default", "pb", "TensorFlow 2."),
    "Serving": Consumer("default", "saved-model", "TensorFlow 2."),
    "Lite": Consumer("default", "tflite"),
    "TensorFlow.js": Consumer("tfjs", "tfjs", "TensorFlow.js"),
    "OpenCV": Consumer("opencv", "pb", "OpenCV"),
}


class Source(NamedTuple):
    title: str
    refused: tuple[str, ...] = ()  # conversions


SOURCES = {
    "run": Source("A run of a recipe"),
    "onnx": Source("An ONNX file of a small CNN"),
    "resnet18": Source("ResNet-18"),
    "mobilenet_v3": Source("MobileNetV3"),
    "shufflenet": Source("ShuffleNetV2"),
    "convnext": Source("ConvNeXt"),
    "unet": Source("U-Net, with group norm"),
    "vit": Source("Vision transformer", refused=("opencv",)),
    "crnn": Source("CNN and bidirectional LSTM", refused=("opencv",)),
    "gru": Source("GRU", refused=("opencv",)),
}


def cell(source, consumer):
    return "refused" if consumer.conversion in source.refused else "verified"


def page():
    rows = [["Source", *CONSUMERS], ["---"] * (1 + len(CONSUMERS))]
    rows += [
        [source.title, *(cell(source, consumer) for consumer in CONSUMERS.values())] for source in SOURCES.values()
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return re.sub(r"^\| Source .*\n(\|.*\n)*", table, PAGE.read_text(), flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(page())
