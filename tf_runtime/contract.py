"""What a client feeds and fetches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Dict, Iterable, List, Optional, Sequence

import numpy as np

from .errors import InputError
from .schema import require_choice

STRING = "string"  # any bytes: text, an encoded image, a serialised tf.Example
INTEGER_DTYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMERIC_DTYPES = ["bool", "float16", "float32", "float64", *INTEGER_DTYPES]
DTYPES = [*NUMERIC_DTYPES, STRING]
ROLES = [None, "ignored", "logits", "probabilities", "class"]
DEFAULT_SIGNATURE = "serving_default"
SERVE = "serve"
PREDICT = "tensorflow/serving/predict"
_KEY_OF_ROLE = {"class": "classes", "probabilities": "probabilities", "logits": "logits"}  # as Estimators had them


def tensor_name(name: str) -> str:
    return name if ":" in name else name + ":0"


def node_name(name: str) -> str:
    return name.lstrip("^").split(":")[0]


def shape_text(shape: Sequence[int | None] | None) -> str:
    return "any shape" if shape is None else "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def fits(shape: Sequence[int | None] | None, other: Sequence[int | None] | None) -> bool:
    """None is a free axis, or a free rank."""
    if shape is None or other is None:
        return True
    return len(shape) == len(other) and all(a is None or b is None or a == b for a, b in zip(shape, other))


def sizes_of_a_sample(shape: Sequence[int | None] | None) -> list[int | None] | None:
    """Less the batch, and axes of 1. A lone axis of a fixed size is no batch."""
    if shape is None:
        return None
    has_batch = len(shape) > 1 or None in shape
    return [size for size in shape[has_batch:] if size != 1]


@dataclass(frozen=True)
class TensorSpec:
    """One tensor that clients feed or fetch.

    Attributes:
        name: Its name in the graph, such as "image:0".
        dtype: NumPy's name for its type, or "string".
        shape: Its sizes, with None for a free axis. None if even the rank is free.
        role: "logits", "probabilities" or "class" for a classifier's output. An "ignored" input may be fed or not,
            like an old keep-probability.
    """

    name: str
    dtype: str = "float32"
    shape: Optional[List[Optional[int]]] = None
    role: Optional[str] = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", tensor_name(self.name))
        require_choice(f"the type of {self.name}", self.dtype, DTYPES)
        require_choice(f"the role of {self.name}", self.role, ROLES)

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(object if self.dtype == STRING else self.dtype)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {shape_text(self.shape)}" + (f" ({self.role})" if self.role else "")


@dataclass(frozen=True)
class Signature:
    """One way to call a SavedModel. Its clients know tensors by these keys, and not by their names."""

    inputs: Dict[str, str]  # from key to tensor name
    outputs: Dict[str, str]
    method: str = PREDICT

    @property
    def tensor_names(self) -> list[str]:
        return [*self.inputs.values(), *self.outputs.values()]

    def __str__(self) -> str:
        return f"({', '.join(self.inputs)}) -> {', '.join(self.outputs)}"


@dataclass(frozen=True)
class EncodedImages:
    """The tensors that a classifier's SavedModel may have besides those of its other formats."""

    files: TensorSpec  # the bytes of JPEG and PNG files, which the graph decodes and preprocesses
    labels: TensorSpec


@dataclass(frozen=True)
class Contract:
    """What clients feed and fetch. As a string, it has a line for each tensor.

    Attributes:
        inputs: The tensors that they feed.
        outputs: The tensors that they fetch.
        signatures: The SavedModel's, by name. Each has a `method`, and `inputs` and `outputs` from key to tensor name.
        initialiser: The operation that a frozen graph's clients run first, such as `init_all_tables`.
        tags: Those by which clients ask a SavedModel for its graph.
        shortcuts: Inner tensors that a signature feeds in the place of `inputs`.
        clients_fill_tables: The SavedModel has no main operation, so its loader leaves its tables to the clients.
        encoded_images: The `files` and `labels` tensors of a SavedModel that takes image files.
    """

    inputs: List[TensorSpec]
    outputs: List[TensorSpec]
    signatures: Dict[str, Signature] = field(default_factory=dict)
    initialiser: Optional[str] = None
    tags: List[str] = field(default_factory=lambda: [SERVE])
    shortcuts: List[TensorSpec] = field(default_factory=list)
    clients_fill_tables: bool = False
    encoded_images: Optional[EncodedImages] = None

    @property
    def served_signatures(self) -> dict[str, Signature]:
        """Those of the SavedModel. A contract that names none gets one, of all that it feeds and fetches."""
        return self.signatures or {DEFAULT_SIGNATURE: self.whole_signature}

    @property
    def whole_signature(self) -> Signature:
        return Signature(_keyed(self.required_inputs), _keyed(self.outputs))

    @property
    def common_signatures(self) -> dict[str, Signature]:
        """Those whose tensors every format has."""
        files = self.encoded_images and self.encoded_images.files.name
        return {name: each for name, each in self.signatures.items() if files not in each.inputs.values()}

    @property
    def parts(self) -> dict[str, Signature]:
        """The signatures that take only some of the inputs, as an encoder's and a decoder's do."""
        inputs = {spec.name for spec in self.required_inputs}
        return {name: each for name, each in self.signatures.items() if set(each.inputs.values()) < inputs}

    @property
    def served_specs(self) -> list[TensorSpec]:
        encoded = self.encoded_images
        return [*self.inputs, *self.shortcuts, *self.outputs, *([encoded.files, encoded.labels] if encoded else [])]

    @property
    def required_inputs(self) -> list[TensorSpec]:
        return [spec for spec in self.inputs if spec.role != "ignored"]

    @property
    def ignored_names(self) -> list[str]:
        return [spec.name for spec in self.inputs if spec.role == "ignored"]

    @property
    def output_names(self) -> list[str]:
        return [spec.name for spec in self.outputs]

    def outputs_given(self, fed: Iterable[str]) -> list[str]:
        """All outputs; or, if only some inputs are fed, those of the `parts` that need no others."""
        names = set(map(tensor_name, fed))
        able = [part for part in self.parts.values() if names.issuperset(part.inputs.values())]
        if not able or names.issuperset(spec.name for spec in self.required_inputs):
            return self.output_names
        return [name for name in self.output_names if any(name in part.outputs.values() for part in able)]

    @property
    def image(self) -> TensorSpec:
        if len(self.required_inputs) != 1:
            raise InputError(f"an image classifier has one input, but this graph has:\n{self}")
        return self.required_inputs[0]

    @property
    def scores(self) -> TensorSpec:
        """The output that says most about the class."""
        for role in ("probabilities", "logits", "class"):
            for spec in self.outputs:
                if spec.role == role:
                    return spec
        raise InputError(f"no output holds class scores:\n{self}")

    def __str__(self) -> str:
        lines = [f"  first  run {self.initialiser}"] if self.initialiser else []
        lines += [f"  feed   {spec}" for spec in self.inputs]
        lines += [f"  fetch  {spec}" for spec in self.outputs]
        lines += [f"  serve  {key}{signature}" for key, signature in self.signatures.items()]
        return "\n".join(lines)


def _keyed(specs: Sequence[TensorSpec]) -> dict[str, str]:
    """Each tensor under the first key that is free: that of its role, its node's name, or its own."""
    names: dict[str, str] = {}
    for spec in specs:
        keys = [_KEY_OF_ROLE.get(spec.role or ""), node_name(spec.name)]
        names[next((key for key in keys if key and key not in names), spec.name)] = spec.name
    return names
