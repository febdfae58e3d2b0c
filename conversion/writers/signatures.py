"""The signatures of a SavedModel, as the user asks for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from conversion.request import Serving
from tf_runtime.contract import DEFAULT_SIGNATURE, Contract, Signature
from tf_runtime.errors import InputError, abridged

IMAGES_KEY = "image_bytes"  # the REST API takes a key that ends in _bytes for binary data
LABELS_KEY = "labels"
TENSORS_SIGNATURE = "tensors"


def with_signatures(contract: Contract, serving: Serving) -> Contract:
    """An old SavedModel's signatures stay as they are, since its clients call them."""
    if not (serving.signature or serving.input_keys or serving.output_keys or contract.encoded_images):
        return contract
    name, others = serving.signature or DEFAULT_SIGNATURE, contract.signatures
    if name in others:
        raise InputError(f"the old model's clients call the signature {name}; name the new one with --signature")
    signature = contract.whole_signature
    if encoded := contract.encoded_images:
        if LABELS_KEY in signature.outputs:
            raise InputError(f"an output is called {LABELS_KEY}, as the label strings are; give it another name")
        others = others or {DEFAULT_SIGNATURE if name == TENSORS_SIGNATURE else TENSORS_SIGNATURE: signature}
        signature = Signature({IMAGES_KEY: encoded.files.name}, {**signature.outputs, LABELS_KEY: encoded.labels.name})
    return replace(contract, signatures={name: keyed(signature, serving.input_keys, serving.output_keys), **others})


def keyed(signature: Signature, input_keys: Sequence[str] | None, output_keys: Sequence[str] | None) -> Signature:
    inputs, outputs = (
        _rekeyed(signature.inputs, input_keys, "input"),
        _rekeyed(signature.outputs, output_keys, "output"),
    )
    return replace(signature, inputs=inputs, outputs=outputs)


def _rekeyed(tensors: Mapping[str, str], keys: Sequence[str] | None, kind: str) -> dict[str, str]:
    keys = [keys] if isinstance(keys, str) else keys or list(tensors)
    if len(keys) != len(tensors):
        raise InputError(f"{len(keys)} {kind} keys were given, but the {kind}s are {abridged(tensors)}")
    if not all(key and isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise InputError(f"the {kind} keys must be text, distinct and not empty, but are {list(keys)}")
    return dict(zip(keys, tensors.values(), strict=True))
