"""What PyTorch really emits. A new case is a row; a group is exported as one model, since exporting is slow."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.conversion.fault_cases import Fn
from tests.conversion.parity import check

# Each takes x, a signed [N,6,7,10] tensor that is stored channels-last.
GROUPS = {
    "activations": [
        F.relu, F.relu6, F.elu, F.selu, F.celu, F.gelu, F.silu, F.mish, F.softplus, F.softsign, F.hardswish, F.hardsigmoid,
        F.hardtanh, F.logsigmoid, F.tanhshrink, F.softshrink, F.hardshrink, F.leaky_relu, F.rrelu,
        lambda x: F.leaky_relu(x, 3.0), lambda x: F.gelu(x, approximate="tanh"), lambda x: F.elu(x, 0.3),
        lambda x: F.softplus(x * 9, 2, 3), lambda x: F.threshold(x, 0.2, -4), lambda x: F.glu(x, 1),
        lambda x: F.softmin(x, 2), lambda x: F.logsigmoid(x * 90), lambda x: F.celu(x, 2.5),
    ],
    "arithmetic": [
        torch.expm1, torch.erf, torch.erfc, torch.sign, torch.trunc, torch.frac, torch.round, torch.atan, torch.sinc,
        lambda x: x.abs().log1p(), lambda x: (x * 1e-7).expm1(), lambda x: (x.abs() * 1e-7).log1p(), lambda x: (x.abs() + 1).log2(),
        lambda x: (x.abs() + 1).rsqrt(), lambda x: 2**x, lambda x: x.abs() ** 1.5, lambda x: x**-2, lambda x: 1 - x,
        lambda x: torch.atan2(x, x.flip(1)), lambda x: torch.lerp(x, x.flip(2), 0.3), lambda x: x.clamp(min=x.mean()),
        lambda x: x % 0.7, lambda x: x % -0.7, lambda x: x // 0.3, lambda x: x.fmod(0.7), lambda x: x.round(decimals=1),
        lambda x: torch.logaddexp(x * 80, x.flip(1) * 80), lambda x: (x / x.relu()).nan_to_num(1, 2, -3),
        lambda x: torch.hypot(x, x + 1), lambda x: x.sigmoid().logit(), lambda x: torch.add(x, x.flip(1), alpha=3),
        lambda x: torch.xlogy(x.relu(), x.abs()), lambda x: torch.copysign(x, x.flip(3)), lambda x: x.double().square().float(),
    ],
    "integers": [
        lambda x: (x * 9).long() // 4, lambda x: (x * 9).int() % -4, lambda x: (x * 9).long() / 4, lambda x: (x * 9).long() ** 2,
        lambda x: (x * 9).long() & 5, lambda x: ~(x * 9).int(), lambda x: (x * 9).long() >> 1, lambda x: (x * 9).long() << 2,
        lambda x: (x > 0) ^ (x.flip(1) > 0), lambda x: (x > 0).sum(1), lambda x: (x > 1).any(2), lambda x: (x > -2).all(1, True),
        lambda x: (x > 0) + (x < -1), lambda x: (x > 0) * x, lambda x: (x.abs() * 40).to(torch.uint8).amax(1),
        lambda x: (x * 9).to(torch.int8).abs().clamp(1, 5), lambda x: F.one_hot(x.argmax(1), 6), lambda x: (x > 0).long().argmax(1),
        lambda x: (x > 0).float().argmin(3), lambda x: x.relu().max(1), lambda x: x.bool(), lambda x: (x * 9).long().prod(1),
        lambda x: (x > 0).flatten(1).float().argmax(1), lambda x: torch.div((x * 9).long(), -4, rounding_mode="trunc"),
    ],
    "reductions": [
        lambda x: x.sum(), lambda x: x.mean((1, 3)), lambda x: x.amin((2, 3), True), lambda x: x.min(3), lambda x: x.std(1),
        lambda x: x.var((2, 3), unbiased=False), lambda x: x.norm(dim=1), lambda x: x.norm(1, 2), lambda x: x.norm(3, 3),
        lambda x: x.logsumexp(1), lambda x: x.cumsum(1), lambda x: x.cumprod(1), lambda x: x.logcumsumexp(2), lambda x: x.topk(3, 1),
        lambda x: x.topk(2, largest=False), lambda x: x.sort(2, descending=True), lambda x: x.argsort(1), lambda x: x.argmax(),
        lambda x: F.normalize(x), lambda x: F.cosine_similarity(x, x.flip(2)), lambda x: x.var(0), lambda x: x.diff(dim=2),
        lambda x: torch.var_mean(x, 1), lambda x: x.count_nonzero(1), lambda x: x.median(1).values,
    ],
    "shapes": [
        lambda x: x.flatten(2).transpose(1, 2), lambda x: x.chunk(3, 1), lambda x: x.split([3, 7], 3), lambda x: x.split(4, 2),
        lambda x: x.unbind(1), lambda x: torch.stack([x, -x], 2), lambda x: x.repeat(2, 1, 2, 1), lambda x: x.roll((1, -2), (1, 3)),
        lambda x: x[:, :1].expand(-1, 4, -1, -1), lambda x: x.repeat_interleave(2, 1), lambda x: x.rot90(1, (2, 3)),
        lambda x: x.tril(1), lambda x: x.diagonal(1, 2, 3), lambda x: x.movedim(1, 3), lambda x: x.unflatten(1, (2, 3)).sum(2),
        lambda x: F.channel_shuffle(x, 2), lambda x: F.pixel_unshuffle(x[:, :, 1:], 2), lambda x: F.pad(x, (2, 1, 0, 3), "circular"),
        lambda x: x.new_ones(x.shape[0], 3) * x.shape[0], lambda x: x.narrow(3, 2, 5), lambda x: x.roll(1, 0), lambda x: x[-1],
        lambda x: F.fold(F.unfold(x, 3, 1, 1, 2), (7, 10), 3, 1, 1, 2), lambda x: x.reshape(-1, 21), lambda x: x.flip(0),
        lambda x: x[:, 0, 0].diag_embed(), lambda x: x.view(x.shape[0], 2, 3, 7, 2, 5).permute(0, 2, 5, 1, 3, 4),
    ],
    "indexing": [
        lambda x: x.gather(1, x.argsort(1)), lambda x: x.scatter(3, x.argsort(3), x), lambda x: x.index_select(1, torch.tensor([4, 0])),
        lambda x: x[:, [0, 2], :, [1, -1]], lambda x: x[x > 0], lambda x: x.masked_fill(x > 0, -3), lambda x: (x > 1).nonzero(),
        lambda x: x.index_add(1, torch.tensor([1, 1]), x[:, :2]), lambda x: x.index_fill(2, torch.tensor([0, 5]), 7),
        lambda x: x.clone().index_put_((x > 0,), torch.tensor(2.0)), lambda x: torch.slice_scatter(x, x[:, 1:3] * 2, 1, 2, 4),
        lambda x: x.scatter_reduce(1, (x > 0).long(), x, "amax"), lambda x: x.scatter_reduce(1, (x > 0).long(), x, "mean"),
        lambda x: x.scatter_reduce(1, (x > 0).long(), x, "sum", include_self=False), lambda x: x.take_along_dim(x.argsort(2), 2),
        lambda x: F.embedding(x.argmax(1), x[0, :, 0]), lambda x: torch.select_scatter(x, x[:, 0], 1, 3), lambda x: x.masked_select(x < 0),
        lambda x: torch.bucketize(x, torch.tensor([-1.0, 0.0, 0.5])), lambda x: x.masked_scatter(x > 0, x.flip(1)),
    ],
    "products": [
        lambda x: x @ x.mT, lambda x: x @ x[0, 0, 0], lambda x: x.mT @ x[0, 0], lambda x: torch.baddbmm(x[:, 0, :, :7], x[:, 1], x[:, 2].mT, beta=2, alpha=3),
        lambda x: torch.einsum("nchw,nchv,nc->nwv", x, x, x[..., 0, 0]), lambda x: torch.einsum("ncii", x[..., :7]),
        lambda x: torch.cdist(x[:, 0], x[:, 1]), lambda x: torch.linalg.det(x[:, :, :3, :3]), lambda x: torch.cross(x[:, :3], x[:, 3:], 1),
        lambda x: F.scaled_dot_product_attention(x, x.flip(1), x, is_causal=True), lambda x: torch.outer(x[0, 0, 0], x[0, 1, 0]),
        lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:4], enable_gqa=True, scale=0.5),
        lambda x: F.scaled_dot_product_attention(x, x, x, torch.full((7, 7), -torch.inf).triu()),
        lambda x: torch.fft.rfft(x).abs(), lambda x: torch.view_as_real(torch.fft.fft2(x)), lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2),
        lambda x: torch.stft(x.flatten(1), 16, 4, window=torch.hann_window(16), return_complex=True).abs(),
    ],
    "pooling": [
        lambda x: F.avg_pool2d(x, 2, divisor_override=3), lambda x: F.lp_pool2d(x, 2, 2), lambda x: F.max_pool2d(x, 2, 1, 1, 2),
        lambda x: F.max_pool3d(x[:, None], (2, 3, 2), 2, 1), lambda x: F.avg_pool3d(x[:, None], 3, 2, 1, True),
        lambda x: F.avg_pool1d(x[:, 0], 3, 2, 1, count_include_pad=False), lambda x: F.adaptive_avg_pool1d(x[:, 0], 4),
        lambda x: F.adaptive_max_pool1d(x[:, 0], 3, True), lambda x: F.adaptive_max_pool2d(x.relu(), (3, 4), True),
        lambda x: F.adaptive_avg_pool2d(x, (9, 5)), lambda x: F.adaptive_avg_pool3d(x[:, None], (2, 3, 4)), lambda x: F.adaptive_max_pool2d(x, 1),
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(7, 10)),
        lambda x: F.max_pool2d(x.relu(), 2, return_indices=True), lambda x: F.max_pool1d(x[:, 0], 3, 2, ceil_mode=True, return_indices=True),
        lambda x: F.local_response_norm(x, 3, 0.7), lambda x: F.group_norm(x, 3), lambda x: F.instance_norm(x), lambda x: F.rms_norm(x, [10]),
        lambda x: F.batch_norm(x, None, None, training=True), lambda x: F.layer_norm(x, [7, 10]), lambda x: F.avg_pool2d(x.double(), 3, 1, 1),
    ],
    "resizing": [
        lambda x: F.interpolate(x, scale_factor=2), lambda x: F.interpolate(x, scale_factor=3), lambda x: F.interpolate(x, (23, 46)),
        lambda x: F.interpolate(x, (5, 13), mode="nearest-exact"), lambda x: F.interpolate(x, (3, 4), mode="area"),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), lambda x: F.interpolate(x, scale_factor=0.7, mode="bicubic"),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True),
        lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True), lambda x: F.interpolate(x, (4, 15), mode="bicubic", antialias=True),
        lambda x: F.interpolate(x[:, 0], 17, mode="linear"), lambda x: F.interpolate(x[:, None], (3, 9, 4), mode="trilinear"),
        lambda x: F.interpolate(x, (1, 3), mode="bicubic"), lambda x: F.interpolate(x, scale_factor=1.05),
        lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bicubic", "reflection", False),
        lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "nearest", "border", True),
        lambda x: F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape, False), align_corners=False),
    ],
}  # fmt: skip


def check_rows(rows, runtimes):
    torch.manual_seed(0)
    module = Fn(lambda conv, x: (lambda y: [row(y) for row in rows])(conv(x)), nn.Conv2d(3, 6, 1))
    check(module, (2 * torch.randn(2, 3, 7, 10),), runtimes)


@pytest.mark.parametrize("group", GROUPS)
def test_matches_pytorch(group, both):
    check_rows(GROUPS[group], both)
