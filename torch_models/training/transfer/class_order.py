"""Which class each of a parent's outputs stands for. Its clients know the classes by position alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tf_runtime.errors import InputError, abridged, note
from torch_models.run import Run

_CLEAR_LEAD = 0.5  # of two classes' right outputs over the same two swapped, in shares of a class; at most 2
_RECOGNISED, _SURELY_RECOGNISED = 0.5, 0.9


def with_named_outputs(parent: Run, labels: list[str], confusions: Iterable[np.ndarray], chosen: bool) -> Run:
    """The parent, with its outputs named after the data's `labels` if they are the same classes.

    Row i of a confusion matrix has the share of class i that the parent gives to each output. There is one matrix for
    each way in which its clients may feed it. `chosen` says that the user gave `labels`, with --classes.
    """
    same_names = set(labels) == set(parent.labels)
    if len(labels) != len(parent.labels):
        if parent.labels_are_positions and not chosen and not set(labels) & set(parent.labels):
            _require_other_classes(parent, labels, confusions)
        elif parent.labels_are_positions and not chosen and _shares_numbers_by_chance(parent, labels, confusions):
            return replace(parent, labels=[f"output {label}" for label in parent.labels])
        return parent
    if same_names and parent.settings:  # it learnt these very names
        return parent
    if chosen and not same_names and not parent.labels_are_positions:  # a new head was asked for
        return parent
    predicted = next(filter(None, (_predicted_order(labels, confusion) for confusion in confusions)), None)
    if parent.labels_are_positions:
        stated, stated_in = labels if chosen else None, "--classes"
    else:
        stated, stated_in = parent.labels if same_names else None, "the --labels of its import"
    if stated and predicted and stated != predicted:
        raise InputError(
            f"by its predictions the old graph's outputs are {abridged(predicted, 12)}, "
            f"and not {abridged(stated, 12)}: correct {stated_in}"
        )
    order = stated or predicted
    if order is None and parent.labels_are_positions and labels != parent.labels:
        raise InputError(
            f"the old graph's predictions do not show which of its outputs is which of {abridged(labels, 4)}: "
            "give their order with --classes, or import it again with --labels"
        )
    if order and not stated and order != parent.labels:
        note(f"By its predictions, the parent's outputs are {abridged(order, 12)}")
    return replace(parent, labels=order or parent.labels, labels_are_positions=False)


def inherited_labels(parent: Run, labels: list[str]) -> list[str]:
    """Where the data has some of the parent's classes and no others, all of the parent's keep their places."""
    lacking = [label for label in parent.labels if label not in labels]
    added = [label for label in labels if label not in parent.labels]
    if not added:
        return parent.labels
    if lacking and len(added) < len(labels):
        raise InputError(
            f"the data adds the classes {abridged(added)} to the parent's, "
            f"and a new head would lose {abridged(lacking)}: "
            "add images of those, or agree to lose them with --classes all"
        )
    return labels


def _predicted_order(labels: Sequence[str], confusion: np.ndarray) -> list[str] | None:
    """The class of each output, or None unless every other pairing is clearly worse."""
    output_of = np.full(len(labels), -1)
    for label in np.argsort(-confusion.max(1), kind="stable"):  # the surest class chooses first
        is_free = ~np.isin(np.arange(len(labels)), output_of)
        output_of[label] = np.where(is_free, confusion[label], -1).argmax()
    paired = confusion[:, output_of]
    right = paired.diagonal()
    lead = right[:, None] + right - paired - paired.T
    np.fill_diagonal(lead, np.inf)
    if right.mean() < _RECOGNISED or lead.min() < _CLEAR_LEAD:
        return None
    return [labels[label] for label in np.argsort(output_of)]


def _shares_numbers_by_chance(parent: Run, labels: Sequence[str], confusions: Iterable[np.ndarray]) -> bool:
    """Beside letters, a folder called 7 need not be a graph's output 7. It is only if the graph puts it there."""
    rows = [row for row, label in enumerate(labels) if label in parent.labels]
    outputs = [parent.labels.index(labels[row]) for row in rows]
    if len(rows) == len(labels):
        return False
    return all(confusion[rows, outputs].mean() < _RECOGNISED for confusion in confusions)


def _require_other_classes(parent: Run, labels: Sequence[str], confusions: Iterable[np.ndarray]) -> None:
    """Folders `three` and `eight` are some of an old graph's classes, though no name says so."""
    for confusion in confusions:
        outputs = confusion.argmax(1).tolist()
        if len(set(outputs)) == len(labels) and confusion.max(1).min() >= _SURELY_RECOGNISED:
            raise InputError(
                f"{abridged(labels)} seem to be the old graph's outputs {abridged(outputs)}, "
                f"and a new head would lose the rest of its {len(parent.labels)}: "
                "add images of those, or agree to lose them with --classes all"
            )
