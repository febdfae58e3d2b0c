"""One of a model's several signatures, as the user gives it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from conversion.request import FreeAxes
from tf_runtime.errors import InputError


@dataclass(frozen=True)
class Signature:
    """One of a model's several signatures. Give `convert` a dict of them, by name, in the place of a module.

    Attributes:
        module: A module, or a method of one.
        args: Its example: a tensor, a tuple of arguments, or a dict of keyword arguments.
        input_keys: What requests call the inputs, in order.
        output_keys: What requests call the outputs, in order.
        channels_last: As in `convert`, for this signature alone.
        dynamic_axes: As in `convert`, for this signature alone.
    """

    module: object
    args: object = None
    _: KW_ONLY
    input_keys: Sequence[str] | None = None
    output_keys: Sequence[str] | None = None
    channels_last: Collection[str] | bool = False
    dynamic_axes: FreeAxes | None = None


def read_signatures(given: Mapping[str, object]) -> dict[str, Signature]:
    """A pair of a module and its example stands for a `Signature` without options."""
    if not given:
        raise InputError("the dict of signatures is empty")
    signatures = {}
    for name, entry in given.items():
        if isinstance(entry, tuple) and len(entry) == 2:
            entry = Signature(*entry)
        if not isinstance(entry, Signature):
            raise InputError(
                f"the signature {name} must be (module_or_method, example_inputs) or a torch2pb.Signature, "
                f"but is a {type(entry).__name__}"
            )
        signatures[name] = entry
    return signatures
