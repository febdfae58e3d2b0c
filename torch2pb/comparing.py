"""`torch2pb.compare`: hand the images that `torch_models` reads to the comparison in `conversion`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tf_runtime.errors import InputError
from tf_runtime.paths import user_path
from torch2pb.verifying import PathLike, started
from torch2pb_host.image_input import ImageOptions

if TYPE_CHECKING:
    from conversion.comparing.results import Comparison


def compare(
    old: PathLike,
    new: PathLike,
    data: PathLike | None = None,
    *,
    out: PathLike | None = None,
    runtime: PathLike | None = None,
    example: PathLike | None = None,
    old_inputs: Sequence[str] | None = None,
    old_outputs: Sequence[str] | None = None,
    size: Sequence[int] | None = None,
    labels: Sequence[str] | None = None,
    range: Sequence[float] | None = None,
    colour: str | None = None,
    resize: str | None = None,
    ink: str | None = None,
    classes: Sequence[str] | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
) -> Comparison:
    """Acts as a client of `old` on both models. The result's `passed` says whether `new` may be released.

    A failed comparison raises nothing. The options from `size` to `ink` say how clients prepare an image; each that is
    left out comes from a manifest, or else from the old graph.

    Args:
        old: The deployed model: a frozen graph, checkpoint, SavedModel or bundle.
        new: The model that is to replace it, of any of those kinds.
        data: Images to compare on. If they have labels, accuracy is compared too.
        out: An HTML page to write, with pictures of the disagreements.
        runtime: The Python interpreter whose TensorFlow runs both; by default this one.
        example: An .npz file of what a client feeds, by tensor name or signature key.
        old_inputs: The tensors that clients feed, where the old graph leaves that open.
        old_outputs: The tensors that they fetch.
        size: An image's height and width, if the graph does not show them.
        labels: The classes, in the order of the scores.
        range: What clients feed for black and for white.
        colour: "grey", "rgb" or "bgr".
        resize: How clients resize, named as in `Preprocessing`.
        ink: "dark" if clients feed dark writing on light paper, or "light".
        classes: Compare only on these classes of `data`.
        image_key: The TFRecord feature or table column that holds the image.
        label_key: The TFRecord feature or table column that holds the label.
    """
    old, new, page = user_path(old), user_path(new), user_path(out) if out else None
    with started([runtime]) as [tensorflow]:
        from conversion.comparing import pipeline
        from conversion.comparing.old_client import Hints
        from conversion.comparing.page import require_free_for_page, write_page
        from torch_models.data.reading import Selection
        from torch_models.data.record import Keys
        from torch_models.evaluation.supply import Supply

        if page:
            require_free_for_page(page)
        if data and not user_path(data).exists():
            raise InputError(f"{data} does not exist")
        hints = Hints(old_inputs, old_outputs, user_path(example) if example else None, size)
        selection = Selection(classes, Keys(image_key, label_key))
        images = Supply(user_path(data), selection, [new, old]) if data else None
        options = ImageOptions(labels, range, colour, resize, ink)
        comparison = pipeline.compare(old, new, hints, images, options, tensorflow)
    if page:
        write_page(comparison, page)
    return comparison
