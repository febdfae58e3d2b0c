"""Run a frozen graph in OpenCV's dnn module, as its clients do, but with the contract's own layouts."""

from __future__ import annotations

import contextlib
import importlib.util
from pathlib import Path
from typing import Iterator, Mapping, Optional, Sequence

import numpy as np

from .contract import Contract, node_name
from .errors import InputError
from .graphs import silenced
from .manifest import OPENCV

Blobs = Mapping[str, Sequence[Optional[int]]]  # see `Manifest.blobs`


def installed_opencv() -> str | None:
    """Its name and version, if this interpreter has it."""
    if importlib.util.find_spec("cv2") is None:
        return None
    import cv2

    return f"{OPENCV} {cv2.__version__}"


class OpenCVGraph:
    def __init__(self, path: Path, blobs: Blobs, contract: Contract) -> None:
        import cv2

        if not hasattr(cv2.dnn, "readNetFromTensorflow"):
            raise InputError(f"{OPENCV} {cv2.__version__} cannot read TensorFlow's graphs; 5.0 is the last that can")
        self._blobs, self._ignored = blobs, contract.ignored_names
        self._classes = {spec.name: spec.numpy_dtype for spec in contract.outputs if spec.numpy_dtype.kind == "i"}
        with _explained(f"{OPENCV} cannot load {path.name}"):
            self._network = cv2.dnn.readNetFromTensorflow(np.fromfile(str(path), np.uint8))

    def run(self, feeds: Mapping[str, np.ndarray], fetches: Sequence[str]) -> list[np.ndarray]:
        with _explained(f"{OPENCV} cannot run the graph"):
            for name, value in feeds.items():
                if name not in self._ignored:
                    self._network.setInput(self._as_blob(name, value), node_name(name))
            return [self._from_blob(name, self._network.forward(node_name(name))) for name in fetches]

    def _as_blob(self, name: str, value: np.ndarray) -> np.ndarray:
        if name in self._blobs:
            image = value if value.ndim == 4 else value.reshape(len(value), *np.array(self._blobs[name]))
            value = image.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(value)

    def _from_blob(self, name: str, blob: np.ndarray) -> np.ndarray:
        """A copy, since the next call writes to the same memory."""
        if name in self._classes:  # before version 5, OpenCV gives them as a column of floats
            return blob.reshape(-1).astype(self._classes[name])
        return np.array(blob.transpose(0, 2, 3, 1) if name in self._blobs and blob.ndim == 4 else blob)


@contextlib.contextmanager
def _explained(failure: str) -> Iterator[None]:
    import cv2

    try:
        with silenced():
            yield
    except cv2.error as error:
        cause = " ".join(str(error).partition("error: ")[2].split())
        raise InputError(f"{failure}: {cause:.300}") from None
