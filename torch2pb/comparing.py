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

    `out` is the page to write, if any. docs/comparing.md describes each option.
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
