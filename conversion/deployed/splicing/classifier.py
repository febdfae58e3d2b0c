"""What is particular to an image classifier in an old graph's shell: its pixels, its classes and their labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.classes import class_count
from conversion.deployed.constants import stored_value
from conversion.deployed.encoded_images import preprocessing_for_files
from conversion.deployed.images import measure_colours, run_on_images
from conversion.deployed.model import Deployed
from conversion.deployed.parts.cutting import Cut
from conversion.deployed.splicing.back import Exit
from conversion.deployed.splicing.domains import ANY_NUMBERS, LOG_PROBABILITIES, PROBABILITIES
from conversion.deployed.splicing.entries import Entry
from conversion.deployed.splicing.joints import Misfit
from conversion.deployed.splicing.probing import Probe
from conversion.deployed.splicing.resizing import label_constants, with_classes
from conversion.deployed.splicing.shell import Shell
from conversion.fitting.ports import Fitting
from conversion.request import Request
from conversion.sources.source import Reference
from tf_runtime.contract import STRING, sizes_of_a_sample
from tf_runtime.errors import InputError
from tf_runtime.model import as_probabilities
from tf_runtime.preprocessing import Preprocessing

_ROLE_OF_DOMAIN = {PROBABILITIES: "probabilities", LOG_PROBABILITIES: "logits", ANY_NUMBERS: "logits"}
_COMPARED = 128
_MOST_COLOUR_ERROR = 1e-3
_AS_IT_IS = (0, 1, 2, 3)


class Classifier:
    """For any other model, each method leaves things as they are."""

    preprocessing: Preprocessing | None  # what the old graph's clients do to an image

    def __init__(self, old: Deployed, request: Request) -> None:
        self._old, self._request, self._model = old, request, request.model
        self.takes_pixels = bool(self._model.preprocessing) and len(old.contract.required_inputs) == 1
        rows = [cut.pytorch_shape or () for cut in old.parts.outputs]
        sizes = [size for size in rows[0][1:] if size != 1] if len(rows) == 1 else []
        self._classes = sizes[0] if len(sizes) == 1 else None
        self._has_new_classes = bool(request.client.like and request.client.like.new_classes and self._classes)
        fed = old.contract.required_inputs
        self._for_files = preprocessing_for_files(old, fed[0].name) if len(fed) == 1 else None
        self.preprocessing = self._for_files if self._classes else None

    # Pixels

    def with_pixels(self, way: Sequence[Entry], fitting: Fitting) -> Fitting:
        """`fitting`, with the pixels at `way` brought into the model's own range."""
        own = self._model.preprocessing
        if not (own and self.takes_pixels):
            return fitting
        [entry], fed = way, self._old.contract.image
        holds_bytes = fed.dtype in ("uint8", STRING)
        fed_range = self._request.client.pixel_range or ([0, 255] if holds_bytes else own.range)
        inside = replace(own, channels_first=tuple(entry.port.order or _AS_IT_IS) == _AS_IT_IS)
        cut = self._old.cut_at(fed.name)
        channels_first = cut.to_pytorch == _AS_IT_IS if cut.to_pytorch else inside.channels_first
        self.preprocessing = replace(
            own,
            size=_fixed_sides(cut) or own.size,
            range=list(map(float, fed_range)),
            channels_first=channels_first and not self._for_files,
            encoded=bool(self._for_files),
        )
        if self._request.client.like and self._request.client.like.after_front:
            return fitting
        return fitting.fed_pixels(inside, self._range_at(entry, self.preprocessing))

    def _range_at(self, entry: Entry, preprocessing: Preprocessing) -> list[float]:
        """What the old front makes of black and of white."""
        channels = preprocessing.shape[2]

        def channels_first(values: np.ndarray) -> np.ndarray:
            return entry.port.for_model(values).reshape(len(values), channels, -1)

        colours = measure_colours(self._old, preprocessing, entry.tensor, channels_first)
        black, span = float(colours.shifts[0]), float(255 * colours.matrix[0, 0])
        mixing, tinting = 255 * colours.matrix - span * np.eye(channels), colours.shifts - black
        unevenness = max(np.abs(mixing).max(), np.abs(tinting).max())
        if not (colours.largest_error < _MOST_COLOUR_ERROR and unevenness < _MOST_COLOUR_ERROR * abs(span)):
            raise Misfit(f"it takes plain pixels, and the old front does more than scale them before {entry.tensor}")
        return [round(black, 6), round(black + span, 6)]

    def compared_on_images(self, model: Reference, way: Sequence[Entry], exits: Sequence[Exit]) -> list[str]:
        """Names and shapes cannot show what values clients feed, or the order of the classes. Real images can.

        Gives notes for the user.
        """
        evidence, ours = self._request.evidence, self.preprocessing
        if not (ours and self._model.recipe and evidence.verify and evidence.images) or self._has_new_classes:
            return []
        pixels = evidence.images.held_out[:_COMPARED]
        [scores] = model.run([way[0].port.for_model(run_on_images(self._old, ours, pixels, way[0].tensor))])

        def probabilities(preprocessing: Preprocessing) -> np.ndarray:
            logits = run_on_images(self._old, preprocessing, pixels, exits[0].tensor).reshape(scores.shape)
            return as_probabilities(logits, "logits", scores.shape[1])

        share = np.mean(probabilities(ours).argmax(1) == scores.argmax(1))
        is_range_open = self._old.contract.image.dtype.startswith("float") and not self._request.client.pixel_range
        found = ours.likeliest_range(scores.argmax(1), probabilities) if is_range_open and share < 1 else ours.range
        if found != ours.range:
            theirs, own = ("{:g},{:g}".format(*pair) for pair in (found, ours.range))
            raise InputError(
                f"clients of {self._old.file} seem to feed values in {theirs}, and the run takes {own}: "
                f"say which with --range={theirs}"
            )
        advice = "; check that its clients preprocess as above, and have the classes in this order"
        agreement = f"the old graph gives the same label on {share:.1%} of {len(pixels)} held-out images"
        return [agreement + advice if share < 0.5 else agreement]

    # Classes

    @property
    def new_counts(self) -> dict[int, int]:
        return {self._classes: len(self._model.labels or ())} if self._classes and self._has_new_classes else {}

    def relabelled(self, shell: Shell) -> Shell:
        if self._classes and self._has_new_classes:
            return with_classes(shell, self._classes, self._model.labels or ())
        return shell

    def roles(self, probe: Probe) -> dict[str, str | None]:
        """Of the fetched tensors."""
        if not self._classes:
            return {}
        types, fetched = self._old.types, self._old.contract.output_names
        sizes = {name: sizes_of_a_sample(types[name].shape) for name in fetched}
        rows = [name for name in fetched if types[name].is_float and sizes[name] == [self._classes]]
        roles = {name: _ROLE_OF_DOMAIN.get(domain) for name, domain in probe.domains(rows).items()}
        singles = [name for name in fetched if sizes[name] == [] or types[name].rank == 1]
        return roles | {name: "class" for name in singles if self._is_class(name)}

    def _is_class(self, tensor: str) -> bool:
        """A position, or a label. Other numbers that follow from the class are neither."""
        if self._old.types[tensor].dtype == STRING:
            return class_count(self._old, tensor) == self._classes
        node = self._old.graph.node(tensor)
        while node.op in kinds.REARRANGES:
            node = self._old.graph.node(self._old.graph.operands(node)[0])
        return node.op == "ArgMax"

    def labels(self, shell: Shell, roles: Mapping[str, str | None]) -> Sequence[str] | None:
        """The model's own, or else the strings that the old back gives clients, or else, for `predict`, positions."""
        if self._model.labels or not (self._classes and any(roles.values())):
            return self._model.labels
        tables = [stored_value(node) for node in label_constants(shell, self._classes)]
        if len(tables) == 1 and tables[0] is not None:
            return [label.decode(errors="replace") for label in tables[0].ravel()]
        if named := [name for name, role in roles.items() if role == "class" and self._old.types[name].dtype == STRING]:
            return self._looked_up(named[0], self._classes)
        return [str(place) for place in range(self._classes)] if self.preprocessing else None

    def _looked_up(self, tensor: str, classes: int) -> list[str]:
        """What the back answers when each class in turn has the best score, as from a file of labels."""
        feeds, [cut] = self._old.feeds(batch=1), self._old.parts.outputs
        [scores] = self._old.run(feeds, [cut.name])
        labels = []
        for place in range(classes):
            one_hot = np.resize(np.arange(classes) == place, scores.shape).astype(scores.dtype)
            [answers] = self._old.run(feeds | {cut.name: one_hot}, [tensor])
            labels.append(answers.flat[0].decode(errors="replace"))
        return labels


def _fixed_sides(fed: Cut) -> list[int] | None:
    """Clients may feed one size, which the front then changes to the network's."""
    sides = list(filter(None, (fed.pytorch_shape or ())[2:]))
    return sides if fed.to_pytorch and len(sides) == 2 else None
