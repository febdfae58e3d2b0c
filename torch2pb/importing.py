"""`torch2pb import`: join an old graph's layers to a run, and check the one against the other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tf_runtime.child import TensorFlow
from tf_runtime.comparison import compare
from tf_runtime.errors import InputError, VerificationError, note
from tf_runtime.paths import user_path
from tf_runtime.preprocessing import Preprocessing
from torch2pb.verifying import PathLike
from torch2pb_host import storage
from torch_models.recipes.recipe import Network, Recipe
from torch_models.run import WEIGHTS, Run

if TYPE_CHECKING:
    from conversion.deployed.importing import Imported
    from torch_models.networks.classifier import Classifier


def import_graph(
    old: PathLike,
    out: PathLike,
    *,
    labels: Sequence[str] | None = None,
    range: Sequence[float] | None = None,
    colour: str | None = None,
    resize: str = "pil-bilinear",
    ink: str | None = None,
    size: Sequence[int] | None = None,
    old_inputs: Sequence[str] | None = None,
    old_outputs: Sequence[str] | None = None,
    runtime: PathLike | None = None,
) -> Run:
    """Writes the run `out`, or raises. docs/migrating.md describes each option."""
    old, out = user_path(old), user_path(out)
    with storage.new_folder(out) as folder, TensorFlow(runtime and user_path(runtime)) as tensorflow:
        from conversion.deployed import importing
        from torch_models.networks.classifier import build_classifier
        from torch_models.training.checkpoints import serialised

        imported = importing.import_graph(old, old_inputs, old_outputs, size, tensorflow)
        *sides, channels = imported.image
        assumed = [0.0, 255.0 if imported.scales_pixels else 1.0]
        preprocessing = Preprocessing(
            sides, colour or ("grey" if channels == 1 else "rgb"), resize, list(range or assumed)
        )
        if preprocessing.shape[2] != channels:
            raise InputError(f"--colour {colour} does not fit the graph's {channels} channels")
        if labels is not None and not len(labels) == len(set(labels)) == imported.classes:
            raise InputError(
                f"the graph has {imported.classes} classes, and {len(set(labels))} different labels were given"
            )
        contract = imported.target.contract
        formats = ["pb", *{"checkpoint": ["checkpoint"], "SavedModel": ["saved-model"]}.get(imported.kind, [])]
        recipe = Recipe(preprocessing, contract.inputs, contract.outputs, "imported", ink=ink, formats=formats)
        run = Run(
            recipe,
            Network([layer.text for layer in imported.layers]),
            list(labels or map(str, np.arange(imported.classes))),
            preprocessing.as_normalisation if range else None,
            finished=True,
            labels_are_positions=labels is None,
        )
        classifier = build_classifier(run.network, preprocessing, run.normalise, imported.classes).eval()
        classifier.set_layer_weights([layer.weights for layer in imported.layers])
        difference = _check(classifier, imported, preprocessing)
        (folder / WEIGHTS).write_bytes(serialised(classifier.state_dict()))
        run.write(folder)
        note(f"Verified against {old} in TensorFlow {tensorflow.version}: largest difference {difference:.1e}")
    return run


def _check(classifier: Classifier, imported: Imported, preprocessing: Preprocessing) -> float:
    import torch

    chain, largest = imported.chain, 0.0
    pixels = np.random.default_rng(0).integers(256, size=[chain.batch, *imported.image], dtype=np.uint8)
    for images in (chain.noise(seed=1), preprocessing.tensor(pixels, chain.image)):
        [expected] = chain.run(images, [chain.scores])
        channels_last = torch.tensor(images, dtype=torch.float32).view(-1, *imported.image)
        actual = classifier(channels_last.permute(0, 3, 1, 2)).detach().numpy()
        difference = compare(actual, expected.astype(np.float32).reshape(len(images), -1))
        if difference.problem:
            raise VerificationError(f"in PyTorch, {chain.scores} {difference.problem}. No run was written.")
        largest = max(largest, difference.largest)
    return largest
