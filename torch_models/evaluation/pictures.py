"""Pictures of data and of mistakes."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from noto_cjk_sans_jp_regular import FONT_PATH

from tf_runtime.errors import InputError, printable
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host import storage
from torch_models.data.reading import Data
from torch_models.evaluation.metrics import Evaluation

CONFUSION, MISTAKES = "confusion.png", "mistakes.png"
_MOST_SHOWN = 256
_FEW_CLASSES = 20  # up to this, each cell of the matrix shows its count
_MOST_CLASSES = 150  # beyond this the matrix shows the most confused ones


def write_evaluation(evaluation: Evaluation, out: Path) -> None:
    """It may replace the pictures of an earlier evaluation, and nothing else."""
    with storage.locked(out):
        if not (out.is_dir() and storage.contents(out) <= {CONFUSION, MISTAKES}):
            storage.require_free(out)
        with storage.staged_folder(out) as folder:
            (folder / CONFUSION).write_bytes(_confusion_matrix(evaluation))
            (folder / MISTAKES).write_bytes(_mistakes(evaluation))


def write_sample(data: Data, out: Path, count: int, seed: int) -> None:
    """Some training images with their labels. It may replace a picture of ours, and nothing else."""
    storage.require_writable(out)
    if out.exists() and not _is_ours(out):
        raise InputError(f"{out} exists; choose another --out")
    images = data.first_of("train").sample(min(count, _MOST_SHOWN), seed)
    captions = [[images.labels[target]] for target in images.targets]
    picture = _grid(images.pixels(slice(None)), captions, data.recipe.preprocessing, data.path.name)
    storage.write_with_folders(out, picture)


class _TextStyle(TypedDict):
    fontproperties: FontProperties
    parse_math: bool


def _text(size: float) -> _TextStyle:
    """Matplotlib's own font has no Chinese, and it would read a label's dollar signs as a formula."""
    return {"fontproperties": FontProperties(fname=str(FONT_PATH), size=size), "parse_math": False}


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), rc_context({"text.usetex": False}):
        figure.savefig(file, format="png", dpi=100, metadata={"Software": "torch2pb"})
    return file.getvalue()


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b"Software\0torch2pb" in file.read(200)


def _short(label: str) -> str:
    return printable(label if len(label) <= 14 else label[:13] + "…")


def _grid(pixels: np.ndarray, captions: Sequence[Sequence[str]], preprocessing: Preprocessing, title: str) -> bytes:
    """Each caption is a few lines."""
    columns = min(max(len(pixels), 4), 8)
    rows, lines = math.ceil(len(pixels) / columns), max(map(len, captions), default=1)
    figure = Figure((1.25 * columns, (1.15 + 0.22 * lines) * rows + 0.5), layout="constrained")
    figure.suptitle(title, **_text(12))
    for place, (image, caption) in enumerate(zip(pixels, captions, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
        axes.imshow(preprocessing.viewable(image), cmap="gray", vmin=0, vmax=255)
        axes.set_title("\n".join(map(_short, caption)), **_text(10))
    return _png(figure)


def _mistakes(evaluation: Evaluation) -> bytes:
    images, worst = evaluation.images, evaluation.worst_mistakes(32)
    captions = [
        [
            f"is {images.labels[images.targets[i]]}",
            f"said {images.labels[evaluation.predicted[i]]}",
            f"{evaluation.confidence[i]:.0%} sure",
        ]
        for i in worst
    ]
    return _grid(
        images.pixels(worst),
        captions,
        evaluation.preprocessing,
        "The most confident mistakes" if len(worst) else "No mistakes",
    )


def _confusion_matrix(evaluation: Evaluation) -> bytes:
    truth, predicted = evaluation.images.targets, evaluation.predicted
    present = np.union1d(truth, predicted)
    shown = _most_confused(present, truth, predicted)
    is_shown = np.isin(truth, shown) & np.isin(predicted, shown)
    counts = np.zeros([len(shown), len(shown)], int)
    np.add.at(counts, (np.searchsorted(shown, truth[is_shown]), np.searchsorted(shown, predicted[is_shown])), 1)
    title = f"Accuracy {evaluation.accuracy:.2%}"
    if len(shown) < len(present):
        title += f"; the {len(shown)} most confused classes"
    return _heat_map(counts, [_short(evaluation.images.labels[index]) for index in shown], title)


def _most_confused(classes: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    is_wrong = truth != predicted
    mistakes = np.bincount(np.concatenate([truth[is_wrong], predicted[is_wrong]]), minlength=classes.max() + 1)
    worst_first = np.argsort(-mistakes[classes], kind="stable")
    return np.sort(classes[worst_first[:_MOST_CLASSES]])


def _heat_map(counts: np.ndarray, names: Sequence[str], title: str) -> bytes:
    side, are_few = max(6, 2 + 0.13 * len(names)), len(names) <= _FEW_CLASSES
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true", title=title)
    figure.colorbar(axes.imshow(counts, cmap="Blues", norm=PowerNorm(0.4)), label="images", shrink=0.6)
    font = _text(11 if are_few else 8)
    axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 1 else 0, **font)
    axes.set_yticks(range(len(names)), names, **font)
    if are_few:
        for row, column in np.argwhere(counts):
            colour = "white" if counts[row, column] > counts.max() / 4 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8)
    return _png(figure)
