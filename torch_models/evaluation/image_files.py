"""`torch2pb predict`: classify image files, in the ink that the bundle's clients feed."""

from __future__ import annotations

import os
from collections.abc import Sequence

from PIL import Image, ImageOps

from tf_runtime.errors import note
from tf_runtime.images import open_image
from tf_runtime.model import Model, Prediction
from torch_models.data.ink import OPPOSITE, are_mostly_opposite, inks, thumbnail

_FILES_TO_JUDGE = 200


def predict_files(model: Model, files: Sequence[str], top: int) -> list[Prediction]:
    """Files in the opposite ink are inverted, as data is.

    One tightly cropped bold 0 can look like a light stroke on dark paper, so the model has to agree.
    """
    ink = model.preprocessing and model.preprocessing.ink
    spaced = files[:: len(files) // _FILES_TO_JUDGE + 1]
    sample = [file for file in spaced if os.path.isfile(file)]  # a pipe can be read only once
    if not ink or not are_mostly_opposite(inks([thumbnail(open_image(file, file, ink)) for file in sample]), ink):
        return model.predict(files, top)

    def inverted(file: str) -> Image.Image:
        return ImageOps.invert(open_image(file, file, OPPOSITE[ink]))

    finding = f"These images seem to have {OPPOSITE[ink]} ink, and this bundle's clients feed {ink} ink"
    if _confidence(model.predict(map(inverted, sample))) < _confidence(model.predict(sample)):
        note(f"{finding}. The model is surer of them as they are, so they were not inverted; it may be wrong")
        return model.predict(files, top)
    note(f"{finding}, so they were inverted. A client has to invert them too; --as-is shows what it gets otherwise")
    return model.predict(map(inverted, files), top)


def _confidence(predictions: list[Prediction]) -> float:
    return sum(prediction.probability for prediction in predictions)
