"""confusion.png: a matrix for a few classes. That of many is nearly empty, so they get their most confused pairs."""

from __future__ import annotations

import collections
from typing import NamedTuple

import numpy as np

from torch_models.evaluation.canvas import (
    BLACK,
    BLUE,
    GREY,
    HEADING,
    MARGIN,
    NORMAL,
    RED,
    SMALL,
    WHITE,
    Canvas,
    tinted,
)
from torch_models.evaluation.metrics import Evaluation

_MOST_IN_A_MATRIX, _MOST_PAIRS = 20, 24
_WIDEST_LABEL = 260
_ROW, _THUMBNAIL, _GAP = 54, 48, 20  # of the pairs
_BAR, _SHOWN_OF_A_PAIR = 200, 5


class ConfusedPair(NamedTuple):
    target: int
    predicted: int
    images: np.ndarray  # those of the one class that were taken for the other, the most confident first


def confusion_picture(evaluation: Evaluation) -> bytes:
    classes = np.union1d(evaluation.images.targets, evaluation.predicted)
    title = f"Accuracy {evaluation.accuracy:.2%} on {len(evaluation.images):,} images"
    if len(classes) <= _MOST_IN_A_MATRIX:
        return _matrix(evaluation, classes, title).png()
    pairs = most_confused_pairs(evaluation)
    if not pairs:
        return Canvas(0, 0, title, f"None of the {len(classes):,} classes was taken for another").png()
    return _pairs(evaluation, pairs, title).png()


def most_confused_pairs(evaluation: Evaluation) -> list[ConfusedPair]:
    """Among those with equally many mistakes, the one with the most confident mistake comes first."""
    wrong = evaluation.worst_mistakes()
    targets, predicted = evaluation.images.targets[wrong], evaluation.predicted[wrong]
    counts = collections.Counter(zip(targets.tolist(), predicted.tolist(), strict=True))
    return [
        ConfusedPair(target, other, wrong[(targets == target) & (predicted == other)])
        for (target, other), _ in counts.most_common(_MOST_PAIRS)
    ]


def _surest_of(evaluation: Evaluation, target: int) -> int | None:
    """The image of a class that was most confidently recognised, if any was."""
    right = np.flatnonzero((evaluation.images.targets == target) & (evaluation.predicted == target))
    return int(right[evaluation.confidence[right].argmax()]) if len(right) else None


def _name(evaluation: Evaluation, index: int) -> str:
    return NORMAL.shortened(evaluation.images.labels[index], _WIDEST_LABEL)


def _matrix(evaluation: Evaluation, classes: np.ndarray, title: str) -> Canvas:
    """A class that was said, but has no images, gets only a column, after those of the others."""
    targets = evaluation.images.targets
    has_images = np.isin(classes, targets)
    classes = np.concatenate([classes[has_images], classes[~has_images]])
    places = np.zeros(classes.max() + 1, int)
    places[classes] = np.arange(len(classes))
    counts = np.zeros([has_images.sum(), len(classes)], int)
    np.add.at(counts, (places[targets], places[evaluation.predicted]), 1)
    return _heat_map(counts, [_name(evaluation, index) for index in classes], title)


def _heat_map(counts: np.ndarray, names: list[str], title: str) -> Canvas:
    widest = max(map(NORMAL.width, names))
    cell = max(min(480 // len(names), 110), NORMAL.width(f"{counts.max():,}") + 12, 40)
    names_fit_columns = widest <= cell - 6
    left = MARGIN + max(widest, SMALL.width("label")) + 10
    top = HEADING + 2 * SMALL.line_height + (NORMAL.line_height if names_fit_columns else widest)
    height, width = (cell * size for size in counts.shape)
    canvas = Canvas(left + width - MARGIN, top + height - HEADING, title, "The colour shows a cell's share of its row")
    canvas.text(left - 10, top - 14, "label", SMALL, GREY, "r")
    canvas.text(left + width // 2, HEADING + 10, "said", SMALL, GREY, "m")
    for place, name in enumerate(names):
        middle = place * cell + cell // 2
        if place < len(counts):
            canvas.text(left - 10, top + middle, name, align="r")
        if names_fit_columns:
            canvas.text(left + middle, top - 16, name, align="m")
        else:
            canvas.text_upwards(left + middle, top - 6, name)

    strengths = np.sqrt(counts / counts.sum(1, keepdims=True))  # the root, so that a few mistakes show
    for (row, column), count in np.ndenumerate(counts):
        x, y, strength = left + column * cell, top + row * cell, strengths[row, column]
        canvas.box(x, y, cell, cell, tinted(BLUE if row == column else RED, strength))
        if count:
            canvas.text(x + cell // 2, y + cell // 2, f"{count:,}", NORMAL, WHITE if strength > 0.65 else BLACK, "m")
    return canvas


def _pairs(evaluation: Evaluation, pairs: list[ConfusedPair], title: str) -> Canvas:
    """A row for each: the two labels, a bar, some of the mistaken images, and one of the class that was said."""
    targets = evaluation.images.targets
    sizes = np.bincount(targets)
    amounts = [f"{len(pair.images):,} of {sizes[pair.target]:,}" for pair in pairs]
    names = [_name(evaluation, index) for pair in pairs for index in (pair.target, pair.predicted)]
    label_width = max(map(NORMAL.width, [*names, "label"])) + _GAP
    said, bar = MARGIN + label_width, MARGIN + 2 * label_width
    mistaken = bar + _BAR + max(map(NORMAL.width, amounts)) + 2 * _GAP
    most = len(pairs[0].images)
    example = mistaken + max(min(most, _SHOWN_OF_A_PAIR), 2) * _ROW + _GAP

    shown, mistakes = sum(len(pair.images) for pair in pairs), len(evaluation.worst_mistakes())
    subtitle = f"The most confused pairs of classes, with {shown:,} of the {mistakes:,} mistakes"
    headings = {MARGIN: "label", said: "said", bar: "how often", mistaken: "mistaken images", example: "the class said"}
    top = HEADING + 2 * SMALL.line_height
    width = example + SMALL.width(headings[example]) - MARGIN
    canvas = Canvas(width, top + _ROW * len(pairs) - HEADING, title, subtitle)
    for x, heading in headings.items():
        canvas.text(x, HEADING + 14, heading, SMALL, GREY)
    for row, (pair, amount) in enumerate(zip(pairs, amounts, strict=True)):
        y = top + row * _ROW
        middle, length = y + _THUMBNAIL // 2, _BAR * len(pair.images) // most
        canvas.text(MARGIN, middle, _name(evaluation, pair.target))
        canvas.text(said, middle, _name(evaluation, pair.predicted))
        canvas.box(bar, middle - 9, length, 18, tinted(RED, 0.8))
        canvas.text(bar + length + 8, middle, amount)
        for place, index in enumerate(pair.images[:_SHOWN_OF_A_PAIR]):
            canvas.image(mistaken + place * _ROW, y, _THUMBNAIL, evaluation.viewable(index))
        if (typical := _surest_of(evaluation, pair.predicted)) is not None:
            canvas.image(example, y, _THUMBNAIL, evaluation.viewable(typical))
    return canvas
