"""The table of clients. A new one is a function beside this file, and a row here.

One in Python needs only a `Loader` for `python_program`, which adds the images and labels, or the sample feeds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from conversion.writers.clients.lite import lite_client
from conversion.writers.clients.opencv import opencv_client
from conversion.writers.clients.rest import rest_client
from conversion.writers.clients.sessions import checkpoint_client, frozen_graph_client, saved_model_client
from conversion.writers.clients.tfjs import tfjs_client
from tf_runtime.manifest import Manifest
from tf_runtime.vectors import Case


class Client(NamedTuple):
    name: str  # the report has its source in the element client-NAME
    title: str
    format: str  # which it loads
    write: Callable[[Manifest, Sequence[Case]], str | None]  # None, where it cannot run this bundle


CLIENTS = [
    Client("opencv", "OpenCV", "pb", opencv_client),
    Client("pb", "Frozen graph", "pb", frozen_graph_client),
    Client("saved-model", "SavedModel", "saved-model", saved_model_client),
    Client("rest", "TensorFlow Serving, by its REST API", "saved-model", rest_client),
    Client("checkpoint", "Checkpoint", "checkpoint", checkpoint_client),
    Client("tflite", "TensorFlow Lite", "tflite", lite_client),
    Client("tfjs", "TensorFlow.js, in a browser", "tfjs", tfjs_client),
]


def clients_for(manifest: Manifest, cases: Sequence[Case]) -> dict[Client, str]:
    """Each client of the bundle, with its source. `cases` are those that the bundle stores."""
    sources = {client: client.write(manifest, cases) for client in CLIENTS if client.format in manifest.formats}
    return {client: source for client, source in sources.items() if source}
