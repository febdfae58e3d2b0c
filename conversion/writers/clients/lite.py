"""A client that needs only the standalone interpreter, `pip install ai-edge-litert`."""

from __future__ import annotations

from collections.abc import Sequence

from conversion.writers.clients.program import Call, Loader, python_program
from tf_runtime.contract import DEFAULT_SIGNATURE
from tf_runtime.manifest import FILE_OF_FORMAT, Manifest
from tf_runtime.vectors import Case

_RUN_IN_INTEGERS = [
    "",
    "def run(feeds):",
    "    for key, details in runner.get_input_details().items():",
    "        scale, zero_point = details['quantization']",
    "        if scale:",
    "            feeds[key] = np.clip(np.rint(feeds[key] / scale) + zero_point, -128, 127).astype('int8')",
    "    outputs = runner(**feeds)",
    "    for key, details in runner.get_output_details().items():",
    "        scale, zero_point = details['quantization']",
    "        if scale:",
    "            outputs[key] = (outputs[key].astype('float32') - zero_point) * scale",
    "    return outputs",
]


def lite_client(manifest: Manifest, cases: Sequence[Case]) -> str:
    contract, is_integer = manifest.contract, manifest.formats["tflite"] == "integer"
    inputs, outputs = (
        {spec.name.removesuffix(":0"): spec for spec in specs} for specs in (contract.required_inputs, contract.outputs)
    )
    lines = [f"runner = Interpreter({FILE_OF_FORMAT['tflite']!r}).get_signature_runner()"]
    loader = Loader(
        ["from ai_edge_litert.interpreter import Interpreter"],
        lines + _RUN_IN_INTEGERS * is_integer,
        lambda _: "run(feeds)" if is_integer else "runner(**feeds)",
    )
    return python_program(manifest, cases, loader, [Call(DEFAULT_SIGNATURE, inputs, outputs)])
