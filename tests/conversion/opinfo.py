"""PyTorch's own samples of its operators (OpInfo), as modules."""

import json
import random
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

# What the operators page prints. The tests of both suites check it.
RECORDED = json.loads(Path(__file__).with_name("operator_counts.json").read_text())
INTERNAL = ("_", "torch.", "jiterator", "sparse.", "to_sparse", "native_", "unsafe_", "hash_")
ABOUT_MEMORY = ("empty", "new_empty", "resize", "as_strided")
PLAIN_TYPES = {torch.float16, torch.float32, torch.float64, torch.bool}
PLAIN_TYPES |= {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


class Call(torch.nn.Module):
    """An operator with a sample's options. It takes the sample's tensors."""

    def __init__(self, operator, sample):
        super().__init__()
        self.operator = operator
        self.arguments, self.structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def forward(self, *tensors):
        given = iter(tensors)
        arguments = [next(given) if isinstance(x, torch.Tensor) else x for x in self.arguments]
        args, kwargs = pytree.tree_unflatten(arguments, self.structure)
        return tuple(pytree.tree_leaves(self.operator(*args, **kwargs)))


class Case(NamedTuple):
    name: str
    module: Call
    inputs: tuple


def cases(seed):
    """One sample of each public, deterministic operator on real, dense tensors that are not empty."""
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds, and needs expecttest

    for info in op_db:
        name = ".".join(filter(None, (info.name, info.variant_test_name)))
        if torch.float32 in info.supported_dtypes("cpu") and _is_public(name) and not _is_random(info.op):
            with warnings.catch_warnings(action="ignore"):
                case = next(filter(_is_usable, _shuffled_cases(name, info, seed)), None)
            if case:
                yield case


def _is_public(name):
    return not name.startswith(INTERNAL + ABOUT_MEMORY) and "backward" not in name


def _is_random(operator):
    return "wrapper_set_seed" in getattr(getattr(operator, "__code__", None), "co_names", ())


def _shuffled_cases(name, info, seed):
    torch.manual_seed(seed)
    samples = list(info.sample_inputs("cpu", torch.float32))
    random.Random(f"{seed}{name}").shuffle(samples)
    for sample in samples:
        module = Call(info.op, sample)
        inputs = tuple(x.detach().contiguous() for x in module.arguments if isinstance(x, torch.Tensor))
        yield Case(name, module, inputs)


def _is_usable(case):
    if not _are_plain(case.inputs) or not case.inputs[0].dim():
        return False
    try:
        first, second = (case.module(*(x.clone() for x in case.inputs)) for _ in range(2))
    except Exception:
        return False
    pairs = zip(first, second, strict=True)
    return _are_plain(first) and all(torch.allclose(a, b, 0, 0, equal_nan=True) for a, b in pairs)


def _are_plain(tensors):
    return bool(tensors) and all(
        isinstance(x, torch.Tensor) and x.dtype in PLAIN_TYPES and x.layout == torch.strided and x.numel()
        for x in tensors
    )
