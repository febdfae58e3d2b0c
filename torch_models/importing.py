"""Write the run of an imported network."""

from __future__ import annotations

import collections
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.numpy

from tf_runtime.contract import Contract, shape_text
from tf_runtime.errors import InputError
from tf_runtime.preprocessing import Preprocessing
from torch2pb_host.description import Description, Weights
from torch2pb_host.image_input import ImageClassifier, ImageOptions
from torch_models.networks.imported.source import source_of
from torch_models.recipes.recipe import IMPORTED, Network, Recipe
from torch_models.run import SOURCE, WEIGHTS, NetworkRun, Run


def classifier_run(description: Description, found: ImageClassifier, clients: ImageOptions, formats: list[str]) -> Run:
    *size, channels = found.image
    preprocessing = Preprocessing(
        size,
        clients.colour or ("grey" if channels == 1 else "rgb"),
        clients.resize or "pil-bilinear",
        list(clients.range or [0.0, 255.0 if found.scales_pixels else 1.0]),
        channels_first=found.fed_channels_first,
    )
    if preprocessing.shape[2] != channels:
        raise InputError(f"--colour {clients.colour} does not fit the graph's {channels} channels")
    labels = clients.labels
    if labels is not None and not len(labels) == len(set(labels)) == found.classes:
        raise InputError(f"the graph has {found.classes} classes, and {len(set(labels))} different labels were given")
    contract = found.contract
    return Run(
        Recipe(preprocessing, contract.inputs, contract.outputs, IMPORTED, ink=clients.ink, formats=formats),
        Network(imported=description, image_input=found.taken),
        list(labels or map(str, range(found.classes))),
        preprocessing.as_normalisation if clients.range else None,
        finished=True,
        labels_are_positions=labels is None,
    )


def network_run(description: Description, clients: ImageOptions, why_no_classifier: str) -> NetworkRun:
    if clients.given:
        raise InputError(f"{', '.join(clients.given)}: only for an image classifier, but {why_no_classifier}")
    return NetworkRun(Network(imported=description))


def write_imported(run: Run | NetworkRun, weights: Weights, folder: Path) -> None:
    assert run.network.imported
    (folder / WEIGHTS).write_bytes(safetensors.numpy.save(weights))
    (folder / SOURCE).write_text(source_of(run.network.imported, WEIGHTS), "ascii")
    run.write(folder)


@dataclass(frozen=True)
class ImportReport:
    """What `import_graph` returns. As a string, it is the summary that the command prints.

    Attributes:
        folder: The run that was written.
        run: Its run.json. A network that is no image classifier has neither recipe nor labels.
        contract: What the old graph's clients feed and fetch.
        largest_difference: Between the old graph's results and PyTorch's.
        notes: What else to know of the import, such as why `train` does not take it.
    """

    folder: Path
    run: Run | NetworkRun
    contract: Contract
    largest_difference: float
    notes: list[str] = field(default_factory=list)

    @property
    def description(self) -> Description:
        assert self.run.network.imported
        return self.run.network.imported

    @property
    def layers(self) -> list[str]:
        """The PyTorch class of each layer, such as `Conv2d`."""
        return [layer.kind.removeprefix("nn.") for layer in self.description.layers.values()]

    def fields(self) -> dict[str, object]:
        """What `--json` prints."""
        return {
            "run": str(self.folder),
            "verified": True,
            "largest_difference": self.largest_difference,
            "layers": self.layers,
            "contract": self.contract,
            "takes": [asdict(port) for port in self.description.inputs],
            "gives": [asdict(port) for port in self.description.outputs],
            "notes": self.notes,
        }

    def __str__(self) -> str:
        counts = collections.Counter([*self.layers, *["cell of its own"] * len(self.description.cells)])
        lines = [f"Wrote {self.folder}", str(self.contract), f"The network is in {self.folder / SOURCE}"]
        for verb, ports in (("takes", self.description.inputs), ("gives", self.description.outputs)):
            lines += [f"  {verb}  {port.name} {port.dtype} {shape_text(port.shape)}" for port in ports]
        lines.append("  layers " + (", ".join(f"{count} {kind}" for kind, count in counts.items()) or "none"))
        if isinstance(self.run, Run):
            lines.append(f"  images {self.run.recipe.preprocessing}")
        if isinstance(self.run, Run) and self.run.normalise is None:
            lines += [
                "  The graph does not hold its client's preprocessing. If that line is wrong, train with a recipe that",
                "  has it, or import again with --range, --colour and --resize.",
            ]
        return "\n".join([*lines, *self.notes])
