"""Pictures of data and of mistakes."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from noto_cjk_sans_jp_regular import FONT_PATH

from tf_runtime.errors import printable
from tf_runtime.preprocessing import Preprocessing
from torch_models.evaluation.metrics import Evaluation

_MOST_CLASSES = 150  # beyond this the matrix shows the most confused ones


def _text(size: float) -> dict[str, Any]:
    """Matplotlib's own font has no Chinese, and it would read a label's dollar signs as a formula."""
    return {"fontproperties": FontProperties(fname=str(FONT_PATH), size=size), "parse_math": False}


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), rc_context({"text.usetex": False}):
        figure.savefig(file, format="png", dpi=100, metadata={"Software": "torch2pb"})
    return file.getvalue()


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b"Software\0torch2pb" in file.read(200)


def _short(label: str) -> str:
    return printable(label if len(label) <= 14 else label[:13] + "…")


def grid(pixels: np.ndarray, captions: Sequence[Sequence[str]], preprocessing: Preprocessing, title: str) -> bytes:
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


def mistakes(evaluation: Evaluation) -> bytes:
    images, worst = evaluation.images, evaluation.worst_mistakes(32)
    captions = [
        [
            f"is {images.labels[images.targets[i]]}",
            f"said {images.labels[evaluation.predicted[i]]}",
            f"{evaluation.confidence[i]:.0%} sure",
        ]
        for i in worst
    ]
    return grid(
        images.pixels(worst),
        captions,
        evaluation.preprocessing,
        "The most confident mistakes" if len(worst) else "No mistakes",
    )


def confusion_matrix(evaluation: Evaluation) -> bytes:
    truth, predicted, labels = evaluation.images.targets, evaluation.predicted, evaluation.images.labels
    wrong = truth != predicted
    involved = np.bincount(np.concatenate([truth[wrong], predicted[wrong]]), minlength=len(labels))
    present = np.unique(np.concatenate([truth, predicted]))
    shown = np.sort(present[np.argsort(-involved[present], kind="stable")[:_MOST_CLASSES]])
    counts, inside = np.zeros([len(shown)] * 2, int), np.isin(truth, shown) & np.isin(predicted, shown)
    np.add.at(counts, (np.searchsorted(shown, truth[inside]), np.searchsorted(shown, predicted[inside])), 1)
    side, names = max(6, 2 + 0.13 * len(shown)), [_short(labels[index]) for index in shown]
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.set_title(
        f"Accuracy {evaluation.accuracy:.2%}"
        + f"; the {len(shown)} most confused classes" * (len(shown) < len(present))
    )
    figure.colorbar(axes.imshow(counts, cmap="Blues", norm=PowerNorm(0.4)), label="images", shrink=0.6)
    font = _text(11 if len(shown) <= 20 else 8)
    axes.set_xticks(range(len(shown)), names, rotation=90 * (max(map(len, names)) > 1), **font)
    axes.set_yticks(range(len(shown)), names, **font)
    for row, column in np.argwhere(counts) if len(shown) <= 20 else ():
        colour = "white" if counts[row, column] > counts.max() / 4 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8)
    return _png(figure)
