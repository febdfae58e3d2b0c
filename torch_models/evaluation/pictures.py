"""Pictures of data and of mistakes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tf_runtime.errors import InputError
from tf_runtime.parallel import chunked
from torch2pb_host import storage
from torch_models.data.reading import Data
from torch_models.evaluation.canvas import GREY, HEADING, MARGIN, NORMAL, SMALL, Canvas, is_our_picture
from torch_models.evaluation.confusion import confusion_picture
from torch_models.evaluation.metrics import Evaluation

CONFUSION, MISTAKES = "confusion.png", "mistakes.png"
_MOST_SAMPLED, _MOST_MISTAKES = 256, 30
_SIDE, _GAP = 112, 18  # of an image in a grid
_CAPTION_WIDTH, _LABEL_WIDTH = 210, 165  # of a mistake
_MOST_LINES = 6  # of a path. A longer one loses its beginning
_LONGEST_FOLDER = 600  # in the subtitle


class _Card(NamedTuple):
    image: Image.Image
    caption: list[str]
    small_print: Sequence[str] = ()

    @property
    def height(self) -> int:
        return _SIDE + 4 + len(self.caption) * NORMAL.line_height + len(self.small_print) * SMALL.line_height + _GAP


def write_evaluation(evaluation: Evaluation, out: Path) -> None:
    """It may replace the pictures of an earlier evaluation, and nothing else."""
    with storage.locked(out):
        if not (out.is_dir() and storage.contents(out) <= {CONFUSION, MISTAKES}):
            storage.require_free(out)
        with storage.staged_folder(out) as folder:
            (folder / CONFUSION).write_bytes(confusion_picture(evaluation))
            (folder / MISTAKES).write_bytes(_mistakes_picture(evaluation))


def write_sample(data: Data, out: Path, count: int, seed: int) -> None:
    """Some training images with their labels. It may replace a picture of ours, and nothing else."""
    storage.require_writable(out)
    if out.exists() and not is_our_picture(out):
        raise InputError(f"{out} exists; choose another --out")
    images = data.first_of("train")
    sample = images.sample(min(count, _MOST_SAMPLED), seed)
    cards = [
        _Card(data.recipe.preprocessing.viewable(pixels), [NORMAL.shortened(sample.labels[target], _SIDE)])
        for pixels, target in zip(sample.pixels(slice(None)), sample.targets, strict=True)
    ]
    subtitle = f"{len(sample):,} of {len(images):,} images, with their labels"
    columns = 8 if len(cards) <= 64 else 16
    storage.write_with_folders(out, _grid(cards, columns, _SIDE, data.path.resolve().name, subtitle))


def _mistakes_picture(evaluation: Evaluation) -> bytes:
    wrong = evaluation.worst_mistakes()
    if not len(wrong):
        return Canvas(0, 0, "No mistakes", f"All {len(evaluation.images):,} images are right").png()
    shown = wrong[:_MOST_MISTAKES]
    mistakes = [evaluation.mistake(index) for index in shown]
    folder = _common_folder([mistake["file"] for mistake in mistakes])
    cards = []
    for index, mistake in zip(shown, mistakes, strict=True):
        label, said = (NORMAL.shortened(name, _LABEL_WIDTH) for name in (mistake["label"], mistake["predicted"]))
        caption = [f"label {label}", f"said {said}", f"{mistake['confidence']:.0%} sure"]
        cards.append(_Card(evaluation.viewable(index), caption, _path_lines(mistake["file"].removeprefix(folder))))
    title = "The mistakes, most confident first"
    if len(shown) < len(wrong):
        title = f"The {len(shown)} most confident of {len(wrong):,} mistakes"
    subtitle = f"Files are in {NORMAL.shortened(folder, _LONGEST_FOLDER)}" if folder else ""
    return _grid(cards, 6, _CAPTION_WIDTH, title, subtitle)


def _common_folder(files: list[str]) -> str:
    """With its last slash. Each file keeps its own folder, which is often its label."""
    common = os.path.commonprefix([os.path.dirname(file) for file in files])
    return common[: common.rfind(os.sep) + 1]


def _path_lines(path: str) -> list[str]:
    lines = SMALL.wrapped(path, _CAPTION_WIDTH)
    return lines if len(lines) <= _MOST_LINES else ["…", *lines[1 - _MOST_LINES :]]


def _grid(cards: list[_Card], columns: int, card_width: int, title: str, subtitle: str) -> bytes:
    rows = list(chunked(cards, columns))
    heights = [max(card.height for card in row) for row in rows]
    canvas = Canvas(len(rows[0]) * (card_width + _GAP) - _GAP, sum(heights) - _GAP, title, subtitle)
    top = HEADING
    for row, height in zip(rows, heights, strict=True):
        for column, card in enumerate(row):
            _draw_card(canvas, MARGIN + column * (card_width + _GAP), top, card)
        top += height
    return canvas.png()


def _draw_card(canvas: Canvas, left: int, top: int, card: _Card) -> None:
    canvas.image(left, top, _SIDE, card.image)
    y = top + _SIDE + 4
    for line in card.caption:
        canvas.text(left, y + NORMAL.line_height // 2, line)
        y += NORMAL.line_height
    for line in card.small_print:
        canvas.text(left, y + SMALL.line_height // 2, line, SMALL, GREY)
        y += SMALL.line_height
