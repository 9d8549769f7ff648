"""ATen ops by family, in both directions. One function holds many, because each compilation takes a while."""

import math

import pytest
import torch
import torch.nn.functional as F

from support.compiling import check


def test_activations(randn):
    def f(x):
        plain = F.relu, F.gelu, F.silu, F.elu, F.softplus, F.hardswish, F.leaky_relu, torch.sigmoid, torch.tanh
        return [g(x) for g in plain], F.gelu(x, approximate="tanh"), x.clamp(-0.5, 0.3)

    check(f, randn(5, 7))


def test_arithmetic_and_its_special_cases(randn):
    def f(x, y):
        size = x.abs() + 0.5
        powers = [size**p for p in (0.5, -0.5, -1, -2, 3, 1.7, y)]
        return powers, torch.sub(x, y, alpha=3), 2 - x / y, torch.atan2(x, y), x % y, x.fmod(0.7), x.div(y).trunc()

    check(f, randn(5, 7), randn(7))


def test_promotion_is_pytorch_s(device):
    def f(i, small, flags):
        quotients = i // -3, i % -3, i.div(small, rounding_mode="trunc"), i.fmod(small), (i / small).float()
        return quotients, small + i[0, 0], small > i, flags + flags, flags * 3, flags.sum(), i & 6, ~flags, i * 0.5

    i = torch.randint(-99, 99, (4, 6), device=device)
    check(f, i, torch.tensor([1, -2, 3, -4, 5, 7], dtype=torch.int8, device=device), i > 0, gradients=False)


def test_special_values(device):
    def f(x):
        return x.relu(), x.clamp(-1, 1), x.sign(), x.isnan(), x.isinf(), x.sigmoid(), x.amax(), x.nan_to_num(0, 1, -1)

    check(f, torch.tensor([math.nan, math.inf, -math.inf, -0.0, 200, -200], device=device), gradients=False)


def test_floor_division_at_infinities():
    x = torch.tensor([math.nan, -math.inf, -2.5, 0.0, 2.0, math.inf])
    check(lambda a, b: (a // b, a // 2, a // math.inf, 2 // a), x[:, None], x.clone(), gradients=False)


def test_views_and_joins(randn):
    def f(x):
        a, b = x.split([2, 4], 1)
        parts = x.permute(2, 0, 1).reshape(5, -1), x[1, ::2, -3:], x.flip(0, 2), x.diagonal(1, 1, 2), x.unfold(1, 3, 2)
        joins = torch.cat([b, a], 1), x.repeat(2, 1, 1, 2), F.pad(x, (1, -2, 0, 3), value=2), x.tril(-1)
        return [y * 2 for y in parts], joins

    check(f, randn(3, 6, 5))


def test_writes_to_parts(randn):
    def f(x):
        y = x * 2
        y[1:] = y[:-1].clone()
        y[:, 2] += x[:, 0]
        y[y > 1] = -1
        return y, y.t().contiguous().as_strided((3, 2), (2, 3), 1) + 1

    check(f, randn(4, 5))


def test_strided_writes_into_zeros(randn):
    def f(x):
        pooled = F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last) * 2, 1)
        return pooled, torch.as_strided_scatter(x.new_zeros(9), x[0, 0, 0].detach() * 2, (4,), (2,), 1)

    check(f, randn(2, 3, 4, 4))


def test_reductions_scans_and_sorts(randn):
    def f(x):
        plain = x.sum((0, 2)), x.mean(-1, keepdim=True), x.amin(1), x.var(0), x.logsumexp(1), x.norm(), x.prod(0)
        return plain, x.max(1), x.argmin(), (x > 2).any(0), x.cumsum(1), x.sort(1, descending=True), x.topk(2)

    check(f, randn(3, 6, 5))


def test_indexing(randn, device):
    def f(x, i):
        rows, corner = i[0] - 2, x[:2, :3, 0]
        reads = x[:, rows], x[rows, :, i[:, :1]], x[:, rows, i], x[0].gather(1, i), F.embedding(i, x[0], padding_idx=1)
        sums = x[0].scatter_add(0, i, corner), x.index_put((i, rows), x[0, 0], accumulate=True)
        return reads, sums, x[0].scatter(1, i, 2.5), x.index_add(1, i[0], x[:, :3]), x[0].masked_scatter(x[1] > 0, x[2])

    check(f, randn(4, 6, 5), torch.tensor([[1, 3, 1], [0, 3, 2]], device=device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products(randn, dtype):
    def f(x, w, b, y):
        return F.linear(x, w, b), torch.baddbmm(torch.full_like(y, math.nan), y, y, beta=0, alpha=0.5)

    check(f, *(randn(*shape, dtype=dtype) for shape in ((2, 5, 24), (16, 24), (16,), (2, 8, 8))))


def test_distances(randn):
    check(lambda a, b: [torch.cdist(a, b, p) for p in (1, 2, math.inf)], randn(2, 4, 3), randn(5, 3), gradients=False)


def test_convolutions(randn):
    def f(x, w, b):
        return F.conv2d(x, w, b, 2, 1, groups=2), F.conv_transpose1d(x[:, :, 0], w[..., 0], None, 2, 1, 1)

    check(f, randn(2, 4, 7, 6), randn(4, 2, 3, 3), randn(4))


def test_pooling(randn):
    def f(x):
        largest = F.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True, return_indices=True)
        means = F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 3, 2, 1, True), F.adaptive_avg_pool2d(x, (3, 2))
        return largest, means, F.adaptive_max_pool2d(x, (2, 1)), F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1)

    check(f, randn(2, 3, 8, 5))


def test_norms_and_softmax(randn):
    def f(x, w, b):
        norms = F.layer_norm(x, (4, 5)), F.layer_norm(x.mT, (4,), w, b), F.group_norm(x, 2, w, b), F.rms_norm(x, (5,))
        frozen = F.batch_norm(x, b.detach(), w.detach().abs(), w, b)
        return norms, frozen, F.batch_norm(x, None, None, w, b, training=True), x.softmax(1), x.log_softmax(-1)

    check(f, randn(3, 4, 5), randn(4), randn(4))


def test_a_layer_norm_s_variance_does_not_cancel(device):
    check(lambda x: F.layer_norm(x, (4,)), 50000 + torch.arange(4.0, device=device), gradients=False)


def test_losses(randn, device):
    def f(x, y, labels):
        weights = y[0].detach().abs()
        classes = F.cross_entropy(x, labels), F.cross_entropy(x, labels, weights, reduction="none", label_smoothing=0.1)
        return classes, F.mse_loss(x, y), F.huber_loss(x, y), F.binary_cross_entropy_with_logits(x, y.sigmoid())

    check(f, randn(4, 6), randn(4, 6), torch.tensor([5, -100, 0, 2], device=device))


def test_complex_numbers_and_fourier_transforms(randn):
    def f(x, angles):
        turned = torch.view_as_complex(x.unflatten(-1, (4, 2))) * torch.polar(torch.ones_like(angles), angles).conj()
        filtered = torch.fft.irfft(torch.fft.rfft(x, norm="ortho")[:, :4] * turned, 7)
        return torch.view_as_real(turned), turned.conj().imag, filtered, torch.fft.ifft(turned).abs()

    check(f, randn(3, 8), randn(4))


def test_resampling(randn):
    def f(x):
        nearest, linear = F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 7), mode="bilinear")
        return nearest, linear, F.pad(x, (1, 2, 1, 0), "reflect")

    check(f, randn(1, 2, 3, 4))
