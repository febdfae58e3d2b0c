"""What a client feeds and fetches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import List, Optional, Sequence

from .errors import InputError
from .schema import require_choice

DTYPES = ["bool", "float16", "float32", "float64"] + [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
ROLES = [None, "ignored", "logits", "probabilities", "class"]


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


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str = "float32"
    shape: Optional[List[Optional[int]]] = None
    role: Optional[str] = None  # an "ignored" input may be fed or not, like an old keep-probability

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", tensor_name(self.name))
        require_choice(f"the type of {self.name}", self.dtype, DTYPES)
        require_choice(f"the role of {self.name}", self.role, ROLES)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {shape_text(self.shape)}" + (f" ({self.role})" if self.role else "")


@dataclass(frozen=True)
class Contract:
    inputs: List[TensorSpec]
    outputs: List[TensorSpec]

    @property
    def required_inputs(self) -> list[TensorSpec]:
        return [spec for spec in self.inputs if spec.role != "ignored"]

    @property
    def ignored_names(self) -> list[str]:
        return [spec.name for spec in self.inputs if spec.role == "ignored"]

    @property
    def output_names(self) -> list[str]:
        return [spec.name for spec in self.outputs]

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
        return "\n".join([f"  feed   {spec}" for spec in self.inputs] + [f"  fetch  {spec}" for spec in self.outputs])
