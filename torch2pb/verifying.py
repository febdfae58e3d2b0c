"""`torch2pb verify`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_runtime.child import TensorFlow
from tf_runtime.manifest import Verdict, read_manifest
from tf_runtime.paths import user_path
from tf_runtime.replay import require_passed
from tf_runtime.vectors import VECTORS, read_cases
from torch2pb_host.tfjs.replay import replay_in_node

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def started(pythons: Sequence[PathLike | None], eager: bool = True) -> Iterator[list[TensorFlow]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(TensorFlow(python and user_path(python), eager)) for python in pythons]


def listed(runtimes: PathLike | Sequence[PathLike] | None) -> list[PathLike]:
    return [runtimes] if isinstance(runtimes, (str, os.PathLike)) else list(runtimes or ())


def verify(bundle: PathLike, runtimes: PathLike | Sequence[PathLike] | None = None) -> list[Verdict]:
    """Replays a bundle's stored vectors, and gives a verdict for each of its formats in each runtime.

    A TensorFlow.js model is replayed in Node. Without that, its verdict says why it was `not_run`.

    Args:
        bundle: The bundle's folder.
        runtimes: The Python interpreters whose TensorFlow to replay in; by default this one.

    Raises:
        InputError: The bundle is damaged, or a runtime cannot run it.
        VerificationError: A file does not give the stored answers.
    """
    bundle = user_path(bundle)
    manifest = read_manifest(Path(bundle))
    with started(listed(runtimes) or [None]) as children:
        verdicts = [verdict for child in children for verdict in child.replay(Path(bundle))]
    if "tfjs" in manifest.formats:  # the children have checked the vectors
        verdicts += replay_in_node(bundle, manifest, read_cases(bundle / VECTORS), verdicts[0].tensorflow)
    return require_passed(verdicts)


def verify_like(
    bundle: Path, like: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None, example: Path | None
) -> list[str]:
    """Raises unless clients of `like` can use the bundle. Gives notes on what else has changed."""
    with TensorFlow() as tensorflow:
        from conversion.comparing.contract import require_like
        from conversion.comparing.old_client import Hints, OldClient

        return require_like(OldClient(like, Hints(inputs, outputs, example), tensorflow), bundle)
