"""Random options against PyTorch. Each example is several layers side by side, since exporting is slow."""

import pytest
import torch
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from tests.conversion.fault_cases import Fn
from tests.conversion.parity import check


def each(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


@st.composite
def convolution(draw, rank):
    groups, kernel = draw(st.sampled_from([1, 2, 3, 6])), draw(each(rank, 1, 4))
    options = {"stride": draw(each(rank, 1, 3)), "dilation": draw(each(rank, 1, 2)), "groups": groups}
    options |= {"padding": draw(each(rank, 0, 2)), "bias": draw(st.booleans())}
    channels = groups * draw(st.integers(1, 2))
    if draw(st.booleans()):
        extra = tuple(draw(st.integers(0, stride - 1)) for stride in options["stride"])
        return getattr(nn, f"ConvTranspose{rank}d")(6, channels, kernel, output_padding=extra, **options)
    if draw(st.integers(0, 3)) == 3:
        options |= {"padding": "same", "stride": 1}
    mode = draw(st.sampled_from(["zeros", "zeros", "reflect", "replicate", "circular"]))
    return getattr(nn, f"Conv{rank}d")(6, channels, kernel, padding_mode=mode, **options)


@st.composite
def pooling(draw, rank):
    kernel, kind = draw(each(rank, 1, 4)), draw(st.sampled_from(["Max", "Avg", "AdaptiveMax", "AdaptiveAvg"]))
    if kind.startswith("Adaptive"):
        return getattr(nn, f"{kind}Pool{rank}d")(kernel)
    options = {"stride": draw(each(rank, 1, 3)), "ceil_mode": draw(st.booleans())}
    options["padding"] = tuple(draw(st.integers(0, size // 2)) for size in kernel)
    options |= {"dilation": draw(each(rank, 1, 2))} if kind == "Max" else {"count_include_pad": draw(st.booleans())}
    return getattr(nn, f"{kind}Pool{rank}d")(kernel, **options)


@st.composite
def padding(draw, rank):
    mode = draw(st.sampled_from(["constant", "reflect", "replicate", "circular"]))
    widths, value = draw(each(2 * rank, -2 if mode == "constant" else 0, 4)), draw(st.sampled_from([0, -1.5]))
    return Fn(lambda x: F.pad(x, widths, mode, value if mode == "constant" else None))


@st.composite
def resizing(draw, rank):
    mode = draw(
        st.sampled_from(["nearest", "nearest-exact", *[["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]])
    )
    factors = st.tuples(*[st.sampled_from([0.5, 0.6, 0.75, 1.0, 1.05, 1.3, 1.5, 2.0, 2.1, 3.0])] * rank)
    options = {"size": draw(each(rank, 1, 23))} if draw(st.booleans()) else {"scale_factor": draw(factors)}
    return nn.Upsample(mode=mode, align_corners=None if "nearest" in mode else draw(st.booleans()), **options)


@st.composite
def slicing(draw, rank):
    bound = st.none() | st.integers(-12, 12)
    cuts = [slice(draw(bound), draw(bound), draw(st.integers(1, 3))) for _ in range(rank + 1)]
    cuts[draw(st.integers(0, rank))] = draw(st.sampled_from([slice(None), 0, -2]))
    return Fn(lambda x: x[(slice(None), *cuts)])


def rearranged(x, step, number):
    axis, other = 1 + number % (x.dim() - 1), 1 + number // 5 % (x.dim() - 1)
    halves = x.shape[axis] % 2 == 0 and x.dim() < 6
    return {
        "transpose": lambda: x.transpose(axis, other),
        "merge": lambda: x.flatten(min(axis, other), max(axis, other)),
        "split": lambda: x.unflatten(axis, (2, -1)) if halves else x,
        "unsqueeze": lambda: x.unsqueeze(axis) if x.dim() < 6 else x,
        "reduce": lambda: x.mean(axis) if x.dim() > 2 else x,
        "gate": lambda: x * x.amax(axis, keepdim=True).tanh(),
        "concat": lambda: torch.cat([x, x.flip(other) + 1], axis),
        "softmax": lambda: x.softmax(axis),
        "gather": lambda: x.index_select(axis, torch.tensor([0, x.shape[axis] - 1, 0])),
        "bias": lambda: x + torch.arange(x.shape[axis]).view(-1, *[1] * (x.dim() - 1 - axis)),
        "dense": lambda: x @ torch.arange(x.shape[-1] * 4.0).view(-1, 4).sin(),
        "product": lambda: x @ x.transpose(-1, -2) if x.dim() > 2 and x.shape[-2] < 50 else x,
        "pool": lambda: F.max_pool2d(x, 2, 1, 1) if x.dim() == 4 else x,
    }[step]()


@st.composite
def chain(draw, rank):
    names = [
        "transpose",
        "merge",
        "split",
        "unsqueeze",
        "reduce",
        "gate",
        "concat",
        "softmax",
        "gather",
        "bias",
        "dense",
        "product",
        "pool",
    ]
    steps = draw(st.lists(st.tuples(st.sampled_from(names), st.integers(0, 24)), min_size=3, max_size=6))

    def forward(x):
        for step in steps:
            x = rearranged(x, *step)
        return x

    return Fn(forward)


def check_random_layers(family, data, runtimes):
    rank = data.draw(st.sampled_from([2, 1, 2, 3]))
    sizes = data.draw(st.just((6,) * rank) if family is chain else each(rank, 7, 11))
    free = family in (convolution, pooling, padding) and data.draw(st.booleans())
    torch.manual_seed(0)
    layers = [data.draw(family(rank)) for _ in range(6)]
    module = Fn(
        lambda conv, *rest: [layer(conv(rest[-1])) for layer in rest[:-1]],
        getattr(nn, f"Conv{rank}d")(3, 6, 1),
        *layers,
    )
    x = torch.randn(2, 3, *sizes)
    assume(all(y.numel() for y in module(x)) or family is slicing)
    others = [(torch.randn(5, 3, *(size + growth for size in sizes)),) for growth in ([1, 2] if free else [0])]
    check(module, (x,), runtimes, others, dynamic_axes={"inputs_0": [0, *range(2, 2 + rank * free)]})


FAMILIES = pytest.mark.parametrize(
    "family", [convolution, pooling, padding, resizing, slicing, chain], ids=lambda f: f.__name__
)


@FAMILIES
@settings(max_examples=6, phases=[Phase.generate])
@given(data=st.data())
def test_matches_pytorch(family, data, both):
    check_random_layers(family, data, both)


@pytest.mark.sweep
@FAMILIES
@settings(max_examples=40, phases=[Phase.generate])
@given(data=st.data())
def test_matches_pytorch_at_length(family, data, both):
    check_random_layers(family, data, both)
