"""A client of TensorFlow Serving's REST API, in its columnar format."""

from __future__ import annotations

from collections.abc import Sequence

from conversion.writers.clients.program import Call, Loader, calls_by_key, python_program
from tf_runtime.contract import SERVE
from tf_runtime.manifest import BASE_PATH, Manifest
from tf_runtime.vectors import Case

_NOT_IN_JSON = {"float16", "uint16"}  # the API has no encoding for these
_LINES = f"""\
# tensorflow_model_server --rest_api_port=8501 --model_name=model --model_base_path="$PWD/{BASE_PATH}"
URL = 'http://localhost:8501/v1/models/model:predict'

def as_json(value):
    return {{'b64': base64.b64encode(value).decode()}} if isinstance(value, bytes) else value.tolist()

def post(signature, feeds):
    request = json.dumps({{'signature_name': signature, 'inputs': feeds}}, default=as_json)
    with urllib.request.urlopen(URL, request.encode()) as response:
        return json.load(response)['outputs']
""".splitlines()


def rest_client(manifest: Manifest, cases: Sequence[Case]) -> str | None:
    """None for a model that the server, as it is started here, could not serve."""
    contract = manifest.contract
    has_odd_types = any(spec.dtype in _NOT_IN_JSON for spec in contract.served_specs)
    if contract.tags != [SERVE] or contract.clients_fill_tables or has_odd_types:
        return None

    def run(call: Call) -> str:
        reply = f"post({call.signature!r}, feeds)"
        keys = list(contract.served_signatures[call.signature].outputs)
        return f"{{{keys[0]!r}: {reply}}}" if len(keys) == 1 else reply  # a lone output comes without its key

    loader = Loader(["import base64", "import json", "import urllib.request"], _LINES, run, gives_text=True)
    return python_program(manifest, cases, loader, calls_by_key(contract))
