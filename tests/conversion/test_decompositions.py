"""The operators that the exporter lacks or gets wrong. A new one is a row; a group is exported as one model."""

import math

import pytest
import torch
from torch import linalg, special
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from tests.conversion.edges import NOT_FINITE, Converted, difference, edge_values
from tests.conversion.fault_cases import Fn
from tests.conversion.parity import check
from tf_runtime import InputError


def masked_column(x):
    y, picked = x.clone(), x[:, 0, 0] > 0
    y[picked, 1] = 2 * x[picked, 2]
    y[:, x[0] > 1] = 7
    return y


def bags(mode, **options):
    def row(x):
        indices = (x[0] > 0).sum(0) % 4
        return F.embedding_bag(indices, x[0], torch.tensor([0, 2, 2, 5]), mode=mode, **options)

    return row


def z(x):
    return torch.complex(x, x.flip(2))


def parts(row):
    return lambda x: torch.view_as_real(row(z(x)).resolve_conj())


# Each takes x, of [N,4,5], and is right at every edge.
AT_EVERY_EDGE = {
    "order": [
        lambda x: x.cummax(2), lambda x: x.cummin(0), lambda x: (x > 0).cummax(1), lambda x: x.kthvalue(2, 1, True).values,
        torch.median, torch.nanmedian, lambda x: x.median(0), lambda x: x.nanmedian(2).values, lambda x: (x > 0).long().mode(2),
        lambda x: torch.searchsorted(x, x.flip(1)), lambda x: torch.searchsorted(x[0, 0].sort().values, x, side="right"),
        lambda x: torch.searchsorted(x, x, sorter=x.argsort(), out_int32=True), lambda x: torch.bucketize(0.5, x[0, 1]),
        lambda x: torch.isin(x, x[0, 0]), lambda x: torch.isin(x, x[0].repeat(2, 1), invert=True), torch.amax,
        lambda x: x.amin(keepdim=True), lambda x: torch.fmax(x, x.flip(1)), lambda x: torch.fmin(x, x[0]),
    ],
    "moves": [
        lambda x: torch.hstack([x, -x]), lambda x: torch.vstack([x[0, 0], x[0]]), lambda x: torch.dstack([x, x]), masked_column,
        lambda x: x.put(torch.tensor([3, -1]), x[0, 0, :2]), lambda x: x.diagonal_scatter(x[:, 0, :3], 2, 1, 2),
        lambda x: x.index_reduce(1, torch.tensor([0, 0]), x[:, 1:3], "amax"), lambda x: (x > 1).nonzero_static(size=9),
        lambda x: x.masked_select(x[0] > 0), lambda x: x.unique_consecutive(True, True), lambda x: F.pad(x, (3, -4), "reflect"),
        lambda x: (x[..., :1] > 0).long().unique_consecutive(True, True, dim=1), lambda x: x.take_along_dim((x > 0).long()),
        lambda x: (x > 0).sum(2).flatten().bincount(x[..., 0].flatten(), 7), bags("sum"), bags("mean", padding_idx=2),
        bags("sum", include_last_offset=True), lambda x: x.squeeze(1), lambda x: x[:, :1].squeeze((1, 2)), lambda x: torch.cat([x[0, 0, :0]] * 2),
        lambda x: x.scatter(1, (x > 0).long(), 0.5, reduce="multiply"),
    ],
    "arithmetic": [
        torch.erfc, special.erfcx, special.log_ndtr, lambda x: (x / 4).erfinv(), lambda x: special.ndtri(x.abs() / 4), torch.frexp,
        lambda x: torch.logaddexp2(x, x.flip(1)), lambda x: x.logit(0.6), F.logsigmoid, lambda x: x.nextafter(x.flip(1)),
        lambda x: x.heaviside(x.flip(1)), lambda x: x.copysign(-1), lambda x: x.nan_to_num(1).signbit(), lambda x: x * 0,
        lambda x: x.std(2), lambda x: torch.divide((x > 0).long(), 2), lambda x: linalg.vector_norm(x, -torch.inf, keepdim=True),
        lambda x: (x > 0).long().floor().isfinite(), lambda x: (x > 0).softmax(1, torch.float64), lambda x: (x > 0).square(),
        lambda x: (x > 0).mean(None, True, dtype=torch.float32), lambda x: x[0, 0, 0].topk(1), lambda x: x[..., None, None, None].argmax(1),
        lambda x: z(x).abs(), lambda x: z(x).angle(), lambda x: z(x) == z(x.flip(1)),
    ],
    "gamma": [
        torch.lgamma, torch.digamma, lambda x: x.abs().polygamma(1), lambda x: x.clamp(-9, 9).polygamma(3),
        lambda x: special.zeta(x.clamp(-9, 9), x.flip(1).clamp(-1, 9)), lambda x: x.igamma(x.flip(1) + 0.5),
        lambda x: x.igammac(x.flip(1) + 0.5), special.i0e, special.i1e, special.spherical_bessel_j0,
    ],
}  # fmt: skip


def square(x):
    return x[..., :4] + 9 * torch.eye(4)


def gram(x):
    return x @ x.mT + torch.eye(4)


def turned(x):
    turns = torch.polar(torch.ones(4, 2), x[0, :, :2])
    return torch.view_as_real(torch.view_as_complex(x[..., :4].unflatten(2, (2, 2)).clone()) * turns[None]).flatten(2)


def there_and_back(x):
    window = torch.hann_window(6)
    return torch.istft(torch.stft(x.flatten(1), 8, 2, 6, window, return_complex=True) * 1j, 8, 2, 6, window)


# These take x too, and are compared on ordinary values.
ON_ORDINARY_VALUES = {
    "solving": [
        lambda x: linalg.inv(square(x)), lambda x: linalg.inv_ex(square(x)), lambda x: linalg.solve(square(x), x),
        lambda x: linalg.solve_ex(square(x), x[0, :, 0]), lambda x: linalg.solve(square(x), x.mT, left=False),
        lambda x: linalg.solve_triangular(square(x), x, upper=True, unitriangular=True), lambda x: linalg.cholesky(gram(x), upper=True),
        lambda x: torch.triangular_solve(x, square(x), transpose=True), lambda x: x.cholesky_solve(square(x).tril()),
        lambda x: square(x).cholesky_inverse(), lambda x: linalg.slogdet(square(x)), lambda x: (1e12 * gram(x)).logdet(),
        linalg.qr, linalg.svdvals, lambda x: linalg.svd(x).S, lambda x: linalg.eigvalsh(square(x), "U"), linalg.pinv, linalg.matrix_rank,
        lambda x: linalg.lstsq(x.mT, x[:, :2].mT + 1).solution, lambda x: linalg.matrix_exp(x[..., :4]),
        *[lambda x: linalg.matrix_sqrth(gram(x))] * hasattr(linalg, "matrix_sqrth"),  # an older PyTorch lacks these two
        *[lambda x: linalg.polar(x.mT)] * hasattr(linalg, "polar"),
    ],
    "factors": [
        lambda x: linalg.lu(x[:, :3]), lambda x: linalg.lu_solve(*linalg.lu_factor(square(x)[:, :2, :2]), x[:, :2], adjoint=True),
        lambda x: torch.geqrf(x[0, :, :2]), lambda x: linalg.householder_product(x[..., :2], x[:, 0, :2]),
        lambda x: torch.ormqr(x[..., :2], x[:, 0, :2], x, transpose=True),
    ],
    "bessel": [
        torch.i0, special.i1, special.bessel_j0, special.bessel_j1, lambda x: special.bessel_y0(3 * x), lambda x: special.bessel_y1(3 * x),
        special.modified_bessel_k0, special.scaled_modified_bessel_k1,
    ],
    "complex": [
        turned, there_and_back, parts(lambda z: z * z.conj()), parts(lambda z: z * z.real + 1j), parts(lambda z: 2 - z / z.flip(1)),
        parts(lambda z: z @ z.mH), parts(lambda z: z.exp() + z.log() + z.sqrt()), parts(lambda z: z**3), parts(torch.sgn),
        parts(lambda z: torch.cat([z, z.imag], 1).mean(2)), parts(lambda z: torch.where(z.real > 0, z, 1)), parts(torch.ones_like),
        parts(lambda z: F.pad(z, (1, 2))[:, [0, 2]].roll(1, 2)), parts(lambda z: torch.einsum("nij,kj->nik", z, z[0])),
        lambda x: z(x).conj().imag + 1, lambda x: z(x).norm(dim=1), lambda x: torch.view_as_real(torch.fft.ifft(x).resolve_conj()),
    ],
    "layers": [
        lambda x: F.avg_pool3d(x[:, None, None], (1, 2, 3), 2, (0, 1, 1), True, divisor_override=5), lambda x: F.pdist(x[0]),
        lambda x: torch.cdist(x, x[:, :2], 1), lambda x: F.cross_entropy(x, x.softmax(1), x[0, :, 0].abs(), label_smoothing=0.2),
        lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.1), lambda x: F.gaussian_nll_loss(x, x.flip(1), x.abs() + 1, True),
        lambda x: torch.cov(x[0]), lambda x: torch.corrcoef(x[0]), lambda x: x.histc(4), lambda x: x[0].histogram(3, density=True),
        lambda x: F.interpolate(x[:, None], None, 0.7, "bicubic", antialias=True), lambda x: F.interpolate(x, None, 1.7, "linear"),
        lambda x: torch.grid_sampler_3d(x[:, None, None], x[:, None, None, :, :3] / 3, 0, 0, False), bags("max"),
        lambda x: F.batch_norm(x, torch.zeros(4), torch.ones(4), training=True), lambda x: F.unfold(x[:1], (2, 3), (2, 1), (0, 1), (1, 2)),
        lambda x: x.narrow(2, x[0, 0, :2].argmax() - 3, 2),
    ],
}  # fmt: skip


def wrong_rows(rows, samples, runtimes, folder, free_axes=(0,)):
    """Each row gets an input of its own, so that no check of one stops another."""
    module = Fn(lambda *inputs: [row(x) for row, x in zip(rows, inputs, strict=True)])
    example = next(iter(samples.values()))
    graph = Converted(module, [example.clone() for _ in rows], folder, [free_axes] * len(rows))
    owners = [number for number, row in enumerate(rows) for _ in pytree.tree_leaves(row(example))]
    wrong = []
    for runtime in graph.each_runtime(runtimes):
        for name, x in samples.items():
            results = zip(owners, graph.run(*[x] * len(rows)), graph.expected(*[x] * len(rows)), strict=True)
            wrong += [
                f"row {row} at {name}, {runtime}: {text}" for row, *pair in results if (text := difference(*pair))
            ]
    return "\n".join(wrong)


@pytest.mark.parametrize("group", AT_EVERY_EDGE)
def test_right_at_every_edge_and_another_batch(group, both, tmp_path):
    samples = {"the example": edge_values(2, 4, 5)["plain"], **edge_values(3, 4, 5)}
    assert not (wrong := wrong_rows(AT_EVERY_EDGE[group], samples, both, tmp_path)), wrong


@pytest.mark.parametrize("group", ON_ORDINARY_VALUES)
def test_right_on_ordinary_values(group, both, tmp_path):
    samples = {f"a batch of {batch}": edge_values(batch, 4, 5)["plain"] for batch in (2, 1, 6)}
    assert not (wrong := wrong_rows(ON_ORDINARY_VALUES[group], samples, both, tmp_path)), wrong


def test_linear_algebra_stops_where_it_has_no_answer(both, tmp_path):
    graph = Converted(Fn(lambda x, y: (linalg.inv(x), linalg.cholesky(y))), [torch.eye(3)] * 2, tmp_path, [[], []])
    for _ in graph.each_runtime(both):
        for edge in ("zeros", *NOT_FINITE):
            for output in graph.contract.output_names:
                with pytest.raises(InputError):
                    graph.run(*[edge_values(30, 3)[edge].sort(0, True).values[[0, 1, -1]]] * 2, outputs=[output])


def test_operators_leave_sizes_free(both):
    def forward(x):
        n, _, h, w = x.shape
        return (
            torch.linspace(-1, 2, w), torch.linspace(0, h, w, dtype=torch.int64), x.chunk(2, 3),
            F.affine_grid(x[:, :, 0, :3], x.shape, True), F.affine_grid(x[:, :, 0, :3], x.shape, False),
            F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, (h // 2, w // 3)), F.avg_pool1d(x[:, 0], w - 1, 1),
            F.interpolate(x, scale_factor=(3 / h, 1.0)), F.interpolate(x, scale_factor=(3 / h, 20 / w), mode="bilinear"),
            F.interpolate(x, scale_factor=0.7, mode="bicubic"), x[..., : math.floor(w * 0.7)], x[..., : round(w / 2)],
            F.conv2d(x.reshape(1, -1, h, w), x[:, :, :2, :2], stride=2, padding=1, dilation=(1, 2), groups=n),
        )  # fmt: skip

    torch.manual_seed(0)
    others = [(torch.randn(shape),) for shape in [(1, 2, 5, 7), (3, 2, 49, 90), (2, 2, 47, 11)]]
    check(Fn(forward), (torch.randn(2, 2, 6, 9),), both, others, dynamic_axes={"inputs_0": [0, 2, 3]})


def test_an_index_among_equal_values_may_be_any(both):
    check(Fn(lambda x: (x.topk(3), x.kthvalue(9), x.mode())), (torch.randn(2, 40),), both)
