"""What the user asks of the SavedModel: encoded images, a signature's name and keys, and a version."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conversion.errors import Unsupported
from conversion.graph.compatibility import obstacles
from conversion.request import Outputs
from conversion.writers.converted import Converted
from conversion.writers.encoded_images.ends import with_encoded_images
from conversion.writers.signatures import with_signatures
from conversion.writers.version_folder import next_version
from tf_runtime.preprocessing import Preprocessing


def for_serving(
    converted: Converted, outputs: Outputs, preprocessing: Preprocessing | None, labels: Sequence[str] | None, out: Path
) -> Converted:
    """`out` may hold the bundle that this one replaces."""
    serving = outputs.serving
    if serving.encoded_images:
        converted = with_encoded_images(converted, preprocessing, labels)
        if problems := obstacles(converted.served_only, outputs.target):
            raise Unsupported("\n  ".join([f"the target {outputs.target} cannot prepare encoded images:", *problems]))
    version = next_version(out, converted.old_saved_model) if serving.model_version is None else serving.model_version
    return replace(converted, contract=with_signatures(converted.contract, serving), model_version=version)
