"""`--like`: join a model to an old graph's front and back, or say why it does not fit."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conversion.deployed.examples.feeds import NeedsExample
from conversion.deployed.files.saved import CHECKPOINT, SAVED_MODEL
from conversion.deployed.keeping import open_like
from conversion.deployed.splicing.age import aim_at_old_clients
from conversion.deployed.splicing.back import Back, Exit, OwnOutput
from conversion.deployed.splicing.batches import freed
from conversion.deployed.splicing.classifier import Classifier
from conversion.deployed.splicing.entries import OwnInput
from conversion.deployed.splicing.feeds import Arrays, Feeds, feeds_taken
from conversion.deployed.splicing.front import Front
from conversion.deployed.splicing.joints import ChannelsLast, Misfit, OtherShape, named_after
from conversion.deployed.splicing.own_steps import OwnSteps
from conversion.deployed.splicing.shell import Shell
from conversion.deployed.splicing.splice import Splice, SplicedReference
from conversion.fitting.by_options import listed, named_contract
from conversion.fitting.network import Network
from conversion.fitting.ports import Fitting
from conversion.request import FreeAxes, Like, Request
from conversion.sources.source import Source
from tf_runtime.child import TensorFlow
from tf_runtime.contract import Contract, node_name, tensor_name
from tf_runtime.errors import InputError, abridged

_FORMAT_OF_KIND = {SAVED_MODEL: "saved-model", CHECKPOINT: "checkpoint"}


class Joining:
    """Opens the old graph first, since the model is exported with its free axes."""

    def __init__(self, like: Like, request: Request, tensorflow: TensorFlow) -> None:
        self._like, self._tensorflow = like, tensorflow
        if isinstance(request.client.channels_last, bool):  # a run's images are flattened with their channels last
            self._layout = ChannelsLast(all_images=request.client.channels_last or bool(request.model.recipe))
        else:
            self._layout = ChannelsLast(set(map(tensor_name, listed(request.client.channels_last))))
        self._open(request.model.preprocessing.size if request.model.preprocessing else None)
        self.request = self._completed(request)

    def _open(self, size: Sequence[int] | None, example: Arrays | None = None) -> None:
        like = self._like
        self._old = old = open_like(like, size, self._tensorflow, example)
        chosen = list(map(tensor_name, like.join_at))
        if unknown := [name for name in chosen if name not in old.types]:
            raise InputError(f"--join-at names {abridged(unknown)}, which the clients of {old.file} do not run")
        after_layers = old.graph.descendants(old.parts.learnt)
        self._chosen_exits = [name for name in chosen if node_name(name) in after_layers]
        entries = [name for name in chosen if name not in self._chosen_exits]
        self._front = Front(old, self._layout, [cut.name for cut in old.parts.inputs] if like.after_front else entries)

    def _meet_example(self, names: Sequence[str], examples: Sequence[np.ndarray]) -> list[OwnInput]:
        """Where no feeds can be made up for the old graph, it is opened again with the model's own example."""
        inputs = list(map(OwnInput, names, examples))
        try:
            self._old.feeds()
        except NeedsExample:
            feeds = self._front.as_fed(inputs)
            if not feeds:
                raise
            self._open(None, feeds)
        return inputs

    def splice(self, source: Source) -> Splice:
        own = named_contract(source, self.request.client)
        if unknown := set(self._layout.tensors) - {*self._old.types, *(spec.name for spec in own.inputs + own.outputs)}:
            raise InputError(f"channels_last names {abridged(sorted(unknown))}, which neither graph has")
        try:
            self._meet_example([spec.name for spec in own.inputs], source.reference.examples())
            return self._splice(source, own)
        except Misfit as misfit:
            raise InputError(f"the model cannot stand in for the old graph: {misfit}\n{self._beside(own)}") from None

    def _splice(self, source: Source, own: Contract) -> Splice:
        old, model, steps = self._old, source.reference, OwnSteps(source)
        classifier = Classifier(old, self.request)

        way = self._front.way_in(source, own.inputs, steps, takes_pixels=classifier.takes_pixels)
        fitting = classifier.with_pixels(way, Fitting([entry.port for entry in way], []))
        way = [replace(entry, port=port) for entry, port in zip(way, fitting.inputs, strict=True)]
        feeds = feeds_taken(old, way, model)

        back, exits = self._way_out(source, own, steps, feeds, classifier.new_counts)
        fitting = replace(fitting, outputs=[each.port for each in exits])
        joints = [abridged(each.tensor for each in ends) for ends in (way, exits)]
        source.notes.append("the model takes {} of the old graph, and gives {}".format(*joints))
        source.notes += classifier.compared_on_images(model, way, exits)

        shell = classifier.relabelled(Shell.of(old, [entry.tensor for entry in way], exits))
        reference = SplicedReference(old, shell, fitting, model)
        if free := freed(old, reference, fitting, model, feeds):
            reference, feeds = free[0], [*feeds, free[1]]
        network = Network(source, fitting, self.request.outputs)
        if self._like.sets_target:
            aim_at_old_clients(network, old)
        roles = classifier.roles(back.probe)
        labels, has_free_batch = classifier.labels(shell, roles), bool(free) or old.examples.has_free_batch
        return Splice(old, network, reference, roles, feeds, classifier.preprocessing, labels, has_free_batch)

    def _completed(self, request: Request) -> Request:
        """The old graph supplies what the user left open: an example, the free axes, and the clients' format."""
        formats = [*request.outputs.usual_formats, *filter(None, [_FORMAT_OF_KIND.get(self._old.kind)])]
        model = replace(request.model, usual_example=self._example, usual_free_axes=self._free_axes)
        return replace(request, model=model, outputs=replace(request.outputs, usual_formats=formats))

    def _example(self) -> tuple[np.ndarray, ...]:
        cuts = self._old.parts.inputs
        values = self._old.run(self._old.feeds(), [cut.name for cut in cuts])
        return tuple(x.transpose(cut.to_pytorch or range(x.ndim)) for cut, x in zip(cuts, values, strict=True))

    def _free_axes(self, examples: Sequence[np.ndarray], names: Sequence[str]) -> FreeAxes | None:
        """None where the batch is all that is free."""
        given = listed(self.request.client.input_names or ())
        with contextlib.suppress(Misfit):  # which is reported later, with both contracts
            inputs = self._meet_example(given if len(given) == len(names) else names, examples)
            axes = self._front.free_axes(inputs)
            if any(itertools.chain(*axes)) and not self.request.model.recipe:
                return dict(zip(names, axes, strict=True))
        return None

    def _own_outputs(self, own: Contract, steps: OwnSteps, feeds: Feeds) -> list[OwnOutput]:
        domains = steps.output_domains(feeds.arguments, feeds.results)
        # A run gives logits, and so does a module that was written for the old network, as an imported one is.
        cuts = [cut.name for cut in self._old.parts.inputs]
        is_raw = bool(self.request.model.recipe or named_after([spec.name for spec in own.inputs], self._old, cuts))
        return [
            OwnOutput(spec.name, feeds.results[index], domains[index], is_raw or not steps.finishes[index])
            for index, spec in enumerate(own.outputs)
        ]

    def _way_out(
        self, source: Source, own: Contract, steps: OwnSteps, feeds: Sequence[Feeds], counts: dict[int, int]
    ) -> tuple[Back, list[Exit]]:
        """Two networks may round an odd size differently, so it is enough that their outputs fit for some feeds."""
        misfits: list[Misfit] = []
        for each in feeds:
            back = Back(self._old, each.arrays, self._layout, counts)
            outputs = self._own_outputs(own, steps, each)
            try:
                exits = back.chosen_exits(outputs, self._chosen_exits) if self._chosen_exits else back.exits(outputs)
            except OtherShape as misfit:
                misfits.append(misfit)
                continue
            if misfits:
                source.notes.append("for inputs of some sizes, its output has another size than the old network's")
            return back, exits
        raise misfits[0]

    def _beside(self, own: Contract) -> str:
        left = _column("old network", self._old.parts.inputs, self._old.parts.outputs)
        rows = itertools.zip_longest(left, _column("this model", own.inputs, own.outputs), fillvalue="")
        return "\n".join(f"{theirs:{max(map(len, left))}}  |{ours}" for theirs, ours in rows)


def _column(title: str, inputs: Sequence[object], outputs: Sequence[object]) -> list[str]:
    return [f"  {title}", *(f"  takes  {each}" for each in inputs), *(f"  gives  {each}" for each in outputs)]
