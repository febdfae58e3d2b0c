"""A loaded bundle."""

from __future__ import annotations

import functools
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Hashable, Iterable, Mapping, NamedTuple, Sequence, cast

import numpy as np

from .arrays import holds_strings
from .batches import batches_for
from .child import TensorFlow
from .contract import DEFAULT_SIGNATURE, STRING, Signature, TensorSpec, tensor_name
from .errors import InputError, abridged, printable
from .images import ImageSource, is_one_image
from .manifest import FILE_OF_FORMAT, Manifest, read_manifest
from .parallel import chunked, is_only_thread, map_on_all_cores
from .paths import require_whole, user_path
from .preprocessing import Prepared, Preprocessing
from .schema import require_choice
from .served import ServedGraph

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

BATCH = 256


class Prediction(NamedTuple):
    """The classes of one image.

    Attributes:
        label: The likeliest class.
        probability: The probability of that class.
        top: The likeliest labels with their probabilities, best first.
    """

    label: str
    probability: float
    top: list[tuple[str, float]]

    def __str__(self) -> str:
        return "  ".join(f"{printable(label)} {probability:.1%}" for label, probability in self.top)


class _Call(NamedTuple):
    """What a client's names and keys stand for."""

    fed: list[str]  # the tensors, in the order of its feeds
    fetched: list[str]
    keys: list[str]  # under which it gets those


class Model:
    """A loaded bundle. It is safe to share between threads, to use after a fork, and to pickle.

    Attributes:
        contract (Contract): The tensors that it takes and gives.
        labels (list[str] | None): An image classifier's classes.
        preprocessing (Preprocessing | None): How `predict` prepares an image.
        signatures (Mapping[str, Signature]): The signatures of the format that was loaded, by name.
    """

    def __init__(self, manifest: Manifest, graph: ServedGraph, signatures: Mapping[str, Signature]) -> None:
        self.contract, self.labels, self.preprocessing = manifest.contract, manifest.labels, manifest.preprocessing
        self.signatures = signatures
        self._graph = graph
        self._calls: dict[Hashable, _Call] = {}  # those that have run, by their arguments

    def run(
        self, feeds: Mapping[str, ArrayLike], fetches: Sequence[str] | None = None, signature: str | None = None
    ) -> dict[str, np.ndarray]:
        """Runs the graph on arrays, and gives each fetched array under the name that it was asked for by.

        Args:
            feeds: The inputs, by tensor name or by a signature's keys.
            fetches: The tensor names or keys to fetch. By default all outputs: by key if a signature is named or its
                keys are fed, and else by name.
            signature: The signature whose keys are meant. By default it is found from the keys.
        """
        if fetches is not None:
            fetches = (fetches,) if isinstance(fetches, str) else tuple(fetches)
        arguments = tuple(feeds), fetches, signature
        call = self._calls.get(arguments) or self._call(*arguments)
        results = self._graph.run(dict(zip(call.fed, feeds.values())), call.fetched)
        self._calls[arguments] = call
        return dict(zip(call.keys, results))

    def _call(self, feeds: Sequence[str], fetches: Sequence[str] | None, signature: str | None) -> _Call:
        signature = self._other_signature(set(feeds)) if signature is None else signature
        if signature is not None:
            require_choice("the signature", signature, self.signatures)
        keys = self.signatures.get(signature or DEFAULT_SIGNATURE, Signature({}, {}))
        if fetches is None:
            fed_by_key = self.contract.signatures and any(name in keys.inputs for name in feeds)
            fetches = list(keys.outputs) if signature or fed_by_key else self.contract.outputs_given(feeds)
        fed = [keys.inputs.get(name, name) for name in feeds]
        return _Call(fed, [keys.outputs.get(name, name) for name in fetches], list(fetches))

    def _other_signature(self, fed: set[str]) -> str | None:
        """The signature whose keys are fed, unless that is the default."""
        names = [name for name, signature in self.signatures.items() if set(signature.inputs) == fed]
        if not names or DEFAULT_SIGNATURE in names:
            return None
        if len(names) == 1:
            return names[0]
        if set(map(tensor_name, fed)) <= {spec.name for spec in self.contract.inputs}:  # they name tensors too
            return None
        raise InputError(f"these keys fit several signatures; name one of: {', '.join(names)}")

    def predict(self, images: Iterable[ImageSource], top: int = 3) -> list[Prediction]:
        """Classifies images, each preprocessed as the bundle's clients do.

        Args:
            images: Paths, encoded bytes, PIL images or uint8 RGB arrays.
            top: How many of the likeliest classes to give for each.
        """
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        preprocessing, labels = self.classifier()
        sources = [cast(ImageSource, images)] if is_one_image(images) else images
        batches = chunked(enumerate(sources), BATCH)
        decode = functools.partial(_prepared, preprocessing)
        # A forked worker could inherit a lock that another thread holds, and wait for ever.
        decoded = map_on_all_cores(decode, batches) if is_only_thread() else map(decode, batches)
        predictions = []
        for prepared in decoded:
            probabilities = self.probabilities(prepared)
            ranks = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
            for classes, values in zip(ranks.tolist(), np.take_along_axis(probabilities, ranks, 1).tolist()):
                best = [(labels[index], value) for index, value in zip(classes, values)]
                predictions.append(Prediction(*best[0], best))
        return predictions

    def probabilities(self, images: np.ndarray | Sequence[Prepared]) -> np.ndarray:
        """Class probabilities for some results of `preprocessing.prepared`. A graph that gives only a class is sure."""
        image = self.contract.image
        try:
            return self._probabilities(image, list(images))
        except InputError:
            if image.dtype != STRING or image.shape is not None:
                raise
            return self._probabilities(replace(image, shape=[1]), list(images))  # no rank is declared, and it is not 0

    def _probabilities(self, image: TensorSpec, images: Sequence[Prepared]) -> np.ndarray:
        preprocessing, labels = self.classifier()
        scores, rows = self.contract.scores, []
        for batch in batches_for(image, preprocessing, images):
            values = self.run({image.name: batch.tensor}, [scores.name])[scores.name]
            rows.append(values.reshape(batch.size, -1)[: batch.images])
        return probabilities_of(np.concatenate(rows), scores.role, labels)

    def classifier(self) -> tuple[Preprocessing, list[str]]:
        if not (self.preprocessing and self.labels):
            raise InputError(f"this bundle has no preprocessing and labels; run it by tensor name:\n{self.contract}")
        return self.preprocessing, self.labels


def probabilities_of(values: np.ndarray, role: str | None, labels: Sequence[str]) -> np.ndarray:
    """As `as_probabilities`, for an output that may also hold the labels themselves."""
    if holds_strings(values):
        places = {label.encode(): place for place, label in enumerate(labels)}
        unknown = [label.decode(errors="replace") for label in values.flat if label not in places]
        if unknown:
            raise InputError(f"the graph answers {abridged(unknown[:1])}, and the labels are {abridged(labels)}")
        values = np.array([places[label] for label in values.flat])
    return as_probabilities(values, role, len(labels))


def as_probabilities(values: np.ndarray, role: str | None, classes: int) -> np.ndarray:
    if role == "class":
        return (values.reshape(-1, 1) == np.arange(classes)).astype(np.float32)
    if values.shape[1:] != (classes,):
        raise InputError(f"the graph gives scores of shape {list(values.shape)}, but there are {classes} labels")
    if role == "probabilities":
        return values
    exponentials = np.exp(values - values.max(1, keepdims=True))
    return exponentials / exponentials.sum(1, keepdims=True)


def _prepared(preprocessing: Preprocessing, numbered: list[tuple[int, ImageSource]]) -> list[Prepared]:
    images = []
    for index, source in numbered:
        name = str(source) if isinstance(source, (str, os.PathLike)) else f"number {index}"
        images.append(preprocessing.prepared(source, name))
    return images


def load(bundle: str | os.PathLike[str], format: str | None = None, child: TensorFlow | None = None) -> Model:
    """Opens a bundle, after checking its files against their checksums.

    Args:
        bundle: The bundle's folder.
        format: "pb", "saved-model", "checkpoint" or "tflite". By default the manifest's first.
        child: The child process to run the graph in. By default it runs in this process.
    """
    folder = user_path(bundle).absolute()
    require_whole(folder)
    manifest = read_manifest(folder)
    format = format or next(iter(manifest.formats), "pb")
    require_choice("the format", format, manifest.formats)
    if format == "tfjs":
        raise InputError("the format tfjs runs in JavaScript; report.html has a client for it")
    contract = manifest.contract
    signatures = contract.served_signatures if format == "saved-model" else contract.common_signatures
    return Model(manifest, ServedGraph(folder, manifest, FILE_OF_FORMAT[format], child), signatures)
