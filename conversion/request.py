"""What a user can ask of a conversion."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tf_runtime import InputError
from tf_runtime.manifest import FILE_OF_FORMAT, PRECISIONS
from tf_runtime.preprocessing import Preprocessing
from tf_runtime.schema import require_choice

MIN_HELD_OUT = 200  # in fewer, a gate of 99.5% cannot tell one disagreement from none
MIN_CALIBRATION = 25
_MORE_IMAGES = "Train with more, or with a larger --validation; or give convert() 230 images or more."


def _different(pixels: np.ndarray | None) -> int:
    return 0 if pixels is None else len({image.tobytes() for image in pixels})


@dataclass(frozen=True)
class Options:
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    channels_last: Collection[str] | bool = False
    formats: Sequence[str] = ()  # besides the frozen graph, which every bundle has
    backend: str = "native"
    precision: str = "float32"
    verify: bool = True
    keep_data: bool = False  # the bundle may hold the example and real images
    recipe: str | None = None
    labels: Sequence[str] | None = None
    preprocessing: Preprocessing | None = None
    held_out: np.ndarray | None = None  # the pixels of real images that the model was not trained on
    calibration: np.ndarray | None = None  # and of others, from which int8 takes its ranges

    def check(self) -> None:
        require_choice("the back end", self.backend, ["native", "onnx-tf"])
        require_choice("the precision", self.precision, PRECISIONS)
        for name in self.formats:
            require_choice("a format", name, FILE_OF_FORMAT)
        if self.precision != "float32" and (self.held_out is None or self.calibration is None or not self.labels):
            raise InputError(
                f"{self.precision} is judged on real images: "
                "convert a trained run, or give images, labels and preprocessing"
            )
        if self.precision != "float32" and _different(self.held_out) < MIN_HELD_OUT:
            raise InputError(
                f"{self.precision} is judged on {MIN_HELD_OUT} different held-out images or more, "
                f"and there are {_different(self.held_out)}. {_MORE_IMAGES}"
            )
        if self.precision == "int8" and _different(self.calibration) < MIN_CALIBRATION:
            raise InputError(
                f"int8 is calibrated on {MIN_CALIBRATION} different images or more, "
                f"and there are {_different(self.calibration)}. {_MORE_IMAGES}"
            )
        if self.precision == "bfloat16" and (self.backend != "native" or "tflite" in self.formats):
            raise InputError("bfloat16 is for TensorFlow graphs from the native back end, not for onnx-tf or tflite")

    @property
    def precisions(self) -> dict[str, str]:
        """By format. The first is the one that `tf_runtime.load` opens."""
        if self.precision == "int8":
            return {"tflite": "int8", **{name: "float32" for name in ["pb", *self.formats] if name != "tflite"}}
        return dict.fromkeys(["pb", *self.formats], self.precision)
