"""`torch2pb.import_graph`: hand an old graph's network from `conversion` to `torch_models`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tf_runtime.child import TensorFlow
from tf_runtime.errors import note
from tf_runtime.paths import user_path
from torch2pb.verifying import PathLike
from torch2pb_host import storage
from torch2pb_host.image_input import ImageOptions

if TYPE_CHECKING:
    from torch_models.importing import ImportReport


def import_graph(
    old: PathLike,
    out: PathLike,
    *,
    labels: Sequence[str] | None = None,
    range: Sequence[float] | None = None,
    colour: str | None = None,
    resize: str | None = None,
    ink: str | None = None,
    size: Sequence[int] | None = None,
    example: PathLike | None = None,
    old_inputs: Sequence[str] | None = None,
    old_outputs: Sequence[str] | None = None,
    runtime: PathLike | None = None,
) -> ImportReport:
    """Turns the network of a TensorFlow model into PyTorch, verifies it against the model, and writes the run `out`.

    The options from `labels` to `size` are for an image classifier, and say what its graph cannot.

    Args:
        old: A frozen graph, checkpoint, SavedModel or Keras .h5 file.
        out: The run's folder, which must be missing or empty.
        labels: The classes, in the order of the scores. By default, their positions.
        range: What clients feed for black and for white. By default 0..255 if the graph scales it, and else 0..1.
        colour: "grey", "rgb" or "bgr". By default grey or RGB, by the number of channels.
        resize: How clients resize, named as in `Preprocessing`; by default "pil-bilinear".
        ink: "dark" if clients feed dark writing on light paper, or "light".
        size: An image's height and width, if the graph does not show them.
        example: An .npz file of what a client feeds, by tensor name or signature key, if that cannot be made up.
        old_inputs: The tensors that clients feed, where the graph leaves that open.
        old_outputs: The tensors that they fetch.
        runtime: The Python interpreter whose TensorFlow reads and runs the graph; by default this one.

    Raises:
        InputError: The model cannot be read, or its network has no translation.
        VerificationError: PyTorch does not compute what the graph does.
    """
    old, out, example_file = user_path(old), user_path(out), user_path(example) if example else None
    # The child imports TensorFlow while this process imports PyTorch.
    with storage.new_folder(out) as folder, TensorFlow(runtime and user_path(runtime)) as tensorflow:
        from conversion.deployed import classifiers, importing, keeping, opening
        from torch_models.importing import ImportReport, classifier_run, network_run, write_imported
        from torch_models.networks.imported.module import run_module
        from torch_models.run import OLD, NetworkRun, Run

        deployed = opening.open_deployed(old, tensorflow, old_inputs, old_outputs, example_file, size)
        imported = importing.import_network(deployed, run_module)
        clients, notes = ImageOptions(labels, range, colour, resize, ink), imported.notes
        try:
            classifier = classifiers.as_image_classifier(deployed, size)
            run: Run | NetworkRun = classifier_run(imported.description, classifier, clients, imported.formats)
        except classifiers.NoClassifier as reason:
            run = network_run(imported.description, clients, str(reason))
            notes = [*notes, f"`torch2pb train` takes image classifiers, and not this: {reason}"]
        write_imported(run, imported.weights, folder)
        keeping.keep(deployed, folder / OLD, example_file, size)
        difference = imported.largest_difference
        note(f"Verified against {old} in TensorFlow {tensorflow.version}: largest difference {difference:.1e}")
    return ImportReport(out, run, deployed.contract, difference, notes)
