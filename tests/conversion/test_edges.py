"""Operators against PyTorch at zeros, ties, large values, NaN and infinity, and at indices that do not exist."""

import pytest
import torch
import torchvision.ops as vision
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from tests.conversion.edges import NOT_FINITE, Converted, difference, edge_values
from tests.conversion.fault_cases import Fn
from tests.conversion.test_operators import GROUPS
from tf_runtime import InputError

STOPPED = "(?i)division by (zero|0)"

# Each takes x, of [N,3,5,6], and is right at every edge in TensorFlow Lite too.
EXACT = [
    F.relu, F.relu6, F.hardsigmoid, torch.exp, torch.sqrt, torch.sign, torch.isinf, torch.angle, torch.sigmoid,
    lambda x: torch.atan2(x, x.flip(1)), lambda x: torch.atan2(-x, x.flip(1) - 1), lambda x: torch.hypot(x, x.flip(1)),
    lambda x: torch.complex(x, x.flip(2)).angle(), lambda x: (x + 1) ** 0.5, lambda x: ~(x > 0),
    lambda x: x.clamp(-0.2, 0.3), lambda x: x.clamp(min=x.flip(1)), lambda x: torch.minimum(x.flip(2), x),
    lambda x: x.amax(1), lambda x: x.amin((2, 3)), lambda x: x.max(2), lambda x: x.min(3), lambda x: x.argmax(),
    lambda x: x.sort(dim=2, stable=True), lambda x: x.sort(dim=1, descending=True, stable=True), lambda x: x.median(3),
    lambda x: x.topk(2).values, lambda x: x.topk(2, 2, largest=False).values, lambda x: x.softmax(1),
    lambda x: F.max_pool2d(x, 2, return_indices=True), lambda x: F.adaptive_max_pool2d(x, (2, 4), True),
    lambda x: F.adaptive_avg_pool2d(x, (2, 4)), lambda x: x.diagonal(1, 2, 3), lambda x: torch.isclose(x, x.flip(1)),
    lambda x: torch.bucketize(x, torch.tensor([-1.0, 0.0, 2.0])), lambda x: x.scatter(1, (x > 0) * 2, x),
]  # fmt: skip


def all_of(rows):
    return Fn(lambda x: [row(x) for row in rows])


def wrong_at_edges(graph, shape, runtimes, lite=False):
    return {
        (runtime, edge): found
        for runtime in graph.each_runtime(runtimes, lite)
        for edge, x in edge_values(*shape).items()
        if (found := graph.differences(x))
    }


def test_operators_are_right_at_every_edge(both, tmp_path):
    graph = Converted(all_of(EXACT), [torch.randn(2, 3, 5, 6)], tmp_path, [[]])
    assert not wrong_at_edges(graph, (2, 3, 5, 6), both, lite=True)


def test_reflected_sampling_converts_to_lite(current, tmp_path):
    x = 3 * torch.randn(2, 3, 5, 6)
    sampling = Fn(lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bilinear", "reflection", False))
    graph = Converted(sampling, [x], tmp_path, [[]])
    assert not any(graph.differences(x) for _ in graph.each_runtime([current], lite=True))


def test_running_totals_and_pooling_take_any_length(both, tmp_path):
    rows = [lambda x: x.logcumsumexp(2), lambda x: x.sign().cumprod(2), lambda x: x.logcumsumexp(1)]
    rows += [lambda x: F.adaptive_avg_pool1d(x, 4), lambda x: F.adaptive_avg_pool2d(x[:, None], (2, None))]
    rows += [lambda x: F.max_pool1d(x, 3, 2, 1), lambda x: F.max_pool1d(x, 2, padding=1, return_indices=True)]
    graph = Converted(all_of(rows), [torch.randn(2, 3, 8)], tmp_path, [[0, 2]])
    assert graph.contract.inputs[0].shape == [None, 3, None]
    assert not any(wrong_at_edges(graph, (3, 3, length), both) for length in (1, 5, 37))


def test_small_sigmoids_keep_their_digits_and_gates_their_kernel(both, tmp_path):
    def forward(x):
        return x.sigmoid(), ((x - 1).sigmoid() + 1e-30).log(), F.silu(x / 10), x * x.mean().sigmoid()

    x = torch.linspace(-60, 20, 400).view(2, 200)
    graph = Converted(Fn(forward), [x], tmp_path)
    assert (graph.operators["Sigmoid"], graph.operators["Exp"]) == (4, 2)
    for _ in graph.each_runtime(both):
        torch.testing.assert_close(graph.run(x)[0], graph.expected(x)[0], rtol=1e-5, atol=0)
        assert not graph.differences(x)


def test_suppression_keeps_the_first_of_tied_boxes(both, tmp_path):
    def forward(boxes, scores):
        return [vision.nms(boxes, scores, overlap) for overlap in (0.0, 0.3, 0.5, 1.0)]

    torch.manual_seed(0)
    corners = torch.randint(0, 4, (60, 2)).float()
    on_a_grid = torch.cat([corners, corners + torch.randint(-1, 6, (60, 2))], 1)  # some are empty, or inside out
    at_thresholds = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1], [5, 0, 10, 1]]).repeat(20, 1)
    graph = Converted(Fn(forward), [on_a_grid, torch.rand(60)], tmp_path, [[], []])
    for runtime in graph.each_runtime(both, lite=True):
        for boxes in (on_a_grid, on_a_grid[:1].repeat(60, 1), at_thresholds):
            for edge, scores in edge_values(60).items():
                assert not graph.differences(boxes, scores), (runtime, edge)


def test_repeated_scatter_indices(both, tmp_path):
    def forward(x, index):
        rows, base = index[:, None].expand_as(x), torch.full((4, 3), 0.5)
        reduced = [
            base.scatter_reduce(0, rows, x, how, include_self=own)
            for how in ("sum", "mean", "prod", "amax", "amin")
            for own in (False, True)
        ]
        written = base.scatter(0, rows, x), base.index_put((index,), x), base.index_copy(0, index, x)
        return *reduced, *written, base.index_add(0, index, x, alpha=2), base.scatter(0, rows[:2, :2], x)

    x = torch.randn(3, 3)
    graph = Converted(Fn(forward), [x, torch.tensor([0, 1, 2])], tmp_path, [[], []])
    for runtime in graph.each_runtime(both, lite=True):
        for index in ([0, 0, 2], [1, 1, 1], [3, 0, 3]):
            assert not graph.differences(x, torch.tensor(index)), runtime


# Each takes x, of [2,4], and two indices.
INDEXING = [
    lambda x, i: x.gather(1, i[:, None]), lambda x, i: x.scatter(1, i[:, None], 7.0), lambda x, i: x.index_select(1, i),
    lambda x, i: x.scatter_add(1, i[:, None], x), lambda x, i: x.scatter_reduce(1, i[:, None], x, "amax"),
    lambda x, i: F.embedding(i, x.T), lambda x, i: F.one_hot(i, 4), lambda x, i: x.index_add(1, i, x[:, :2]),
    lambda x, i: x.index_copy(1, i, x[:, :2]), lambda x, i: x.index_fill(1, i, 7), lambda x, i: x[0].take(i),
    lambda x, i: x[:, i], lambda x, i: x[torch.arange(2), i], lambda x, i: x.index_put((torch.arange(2), i), x[:, 0]),
    lambda x, i: F.nll_loss(x, i), lambda x, i: F.cross_entropy(x, i),
]  # fmt: skip


def test_an_index_stops_the_graph_exactly_where_pytorch_raises(both, tmp_path):
    x, valid = torch.randn(2, 4), torch.tensor([3, 1])
    graph = Converted(Fn(lambda x, i: [row(x, i) for row in INDEXING]), [x, valid], tmp_path, [[], []])
    wrong = []
    for runtime in graph.each_runtime(both):
        for number, (row, output) in enumerate(zip(INDEXING, graph.contract.output_names, strict=True)):
            for index in torch.tensor([[3, 1], [4, 1], [-1, 1], [0, -4], [0, -5]]):
                try:
                    wanted = row(x, index).numpy()
                except (IndexError, RuntimeError):
                    wanted = None
                try:
                    [actual] = graph.run(x, index, outputs=[output])
                except InputError:
                    actual = None
                if difference(actual, wanted) if actual is not None and wanted is not None else actual is not wanted:
                    wrong.append((runtime, number, index.tolist()))
    assert not wrong


def test_lite_stops_at_an_index_of_the_next_sample(current, tmp_path):
    x = torch.randn(2, 4)
    graph = Converted(Fn(INDEXING[0]), [x, torch.tensor([3, 1])], tmp_path)
    for _ in graph.each_runtime([current], lite=True):
        assert not graph.differences(x, torch.tensor([0, 3]))
        with pytest.raises(InputError, match=STOPPED):
            graph.run(x, torch.tensor([4, 1]))


# By a function that a row calls, the edges at which it is not compared.
OVERFLOWS, ANY_ORDER = ["1e30"], ["zeros", "signed zeros", "ties", "100", *NOT_FINITE]
NOT_COMPARED = {
    "topk": ANY_ORDER,  # PyTorch gives the indices of equal values in no set order; EXACT has the values
    "uint8": ["1e30"],  # the cast is undefined
    "logit": ["1e4"],  # of a sigmoid that is one rounding from 1
    # Squares or products pass float32's range, and the order of the sums decides between infinity and NaN.
    **dict.fromkeys(["mT", "cross", "lp_pool2d", "grid_sample", "local_response_norm"], OVERFLOWS),
    **dict.fromkeys(["instance_norm", "rms_norm", "layer_norm", "group_norm", "batch_norm"], OVERFLOWS),
    "affine_grid": ["ties"],  # most samples fall outside and are 0, which leaves the tolerance no scale
    "scaled_dot_product_attention": ["100", *OVERFLOWS],  # scores of 1e4 tie, or not, by one rounding
    # Whether infinity or NaN comes of an infinite input depends on the algorithm.
    **dict.fromkeys(["var_mean", "einsum", "gelu", "det", "interpolate"], NOT_FINITE[1:]),
    **dict.fromkeys(["fft", "stft"], NOT_FINITE),
}
STOPS_UNLESS_FINITE = {"interpolate", "grid_sample", "local_response_norm"}


def calls(row):
    return {row.__name__, *getattr(getattr(row, "__code__", None), "co_names", ())}


@pytest.mark.sweep
@pytest.mark.parametrize("group", GROUPS)
def test_every_row_is_right_at_every_edge_or_stops(group, both, tmp_path):
    rows, values = GROUPS[group], edge_values(2, 6, 7, 10)
    module = Fn(lambda *inputs: [row(x) for row, x in zip(rows, inputs, strict=True)])  # one's check stops no other
    graph = Converted(module, [values["plain"].clone() for _ in rows], tmp_path)
    owners = [row for row in rows for _ in pytree.tree_leaves(row(values["plain"]))]
    wrong = []
    for runtime in graph.each_runtime(both):
        for edge, x in values.items():
            inputs = [x] * len(rows)
            for row, output, wanted in zip(owners, graph.contract.output_names, graph.expected(*inputs), strict=True):
                if any(edge in NOT_COMPARED.get(name, ()) for name in calls(row)):
                    continue
                try:
                    found = difference(graph.run(*inputs, outputs=[output])[0], wanted)
                except InputError:
                    found = "" if edge in NOT_FINITE and calls(row) & STOPS_UNLESS_FINITE else "stopped"
                if found:
                    wrong.append(f"row {rows.index(row)} at {edge}, {runtime}: {found}")
    assert not wrong, "\n".join(wrong)
