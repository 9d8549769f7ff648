"""The four fused attentions. Tracing needs no kernel of PyTorch's, so those of CUDA are tested on the CPU too."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from support.compiling import all_ours, assert_same, check, compiled, kernels, slow

aten = torch.ops.aten
VARIANTS = {
    "flash": lambda q, k, v, p, causal: aten._scaled_dot_product_flash_attention(q, k, v, p, causal)[0],
    "efficient": lambda q, k, v, *more: aten._scaled_dot_product_efficient_attention(q, k, v, None, True, *more)[0],
    "cudnn": lambda q, k, v, *more: aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, *more)[0],
}


def definition(q, k, v, mask=0, diagonal=None, kept=1):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + mask
    if diagonal is not None:
        scores = scores.masked_fill(torch.ones_like(scores).triu(diagonal + 1) > 0, -math.inf)
    return (scores.softmax(-1) * kept) @ v


def heads(randn, count, length, dtype=None, width=16):
    """As a linear layer leaves them."""
    return randn(2, length, count, width, dtype=dtype).transpose(1, 2)


@pytest.mark.parametrize("gradients", [False, pytest.param(True, marks=slow)])
def test_groups_of_heads_and_a_row_that_sees_no_key(randn, gradients):
    mask = randn(2, 1, 9, 12) > -0.5
    mask[0, 0, 3] = False
    operands = heads(randn, 4, 9), heads(randn, 2, 12), heads(randn, 2, 12)
    check(
        lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True),
        *operands,
        mask,
        gradients=gradients,
    )


@pytest.mark.parametrize(
    ("variant", "diagonal"), [pytest.param("flash", 3, marks=slow), ("efficient", 0), ("cudnn", 0)]
)
def test_each_variant_s_causal_mask(randn, variant, diagonal):
    operands = heads(randn, 2, 9), heads(randn, 2, 12), heads(randn, 2, 12)
    fused = VARIANTS[variant]
    check(lambda *qkv: fused(*qkv, 0.0, True), *operands, oracle=lambda *qkv: definition(*qkv, diagonal=diagonal))


@slow
def test_a_bias_gets_its_gradient(randn):
    def f(q, k, v, bias):
        return aten._scaled_dot_product_efficient_attention(q, k, v, bias.expand(2, 2, 9, 9), True)[0]

    check(f, *(heads(randn, 2, 9) for _ in range(3)), randn(2, 9, 9), oracle=definition)


@pytest.mark.parametrize("variant", VARIANTS)
def test_dropout_has_one_mask_in_both_directions(randn, device, variant):
    """With the identity as its values, attention shows its weights."""
    q, k = (heads(randn, 2, length, width=144) for length in (130, 144))
    v = torch.eye(144, device=device).repeat(2, 2, 1, 1)
    ours, wide = ([x.to(dtype).requires_grad_() for x in (q, k, v)] for dtype in (torch.float32, torch.float64))
    fused, gradient = VARIANTS[variant], randn(2, 2, 130, 144)
    with all_ours():
        found = compiled(lambda *qkv: fused(*qkv, 0.25, False))(*ours)
    assert 0.2 < (found == 0).float().mean() < 0.3
    expected = definition(*wide, kept=(found != 0) / 0.75)
    assert_same(found, expected)
    assert_same(torch.autograd.grad(found, ours, gradient), torch.autograd.grad(expected, wide, gradient.double()))


@pytest.mark.parametrize("p", [-0.1, 1.5])
def test_a_probability_out_of_range_is_named(p):
    with pytest.raises(Exception, match=rf"lies in \[0, 1\], not {p}"):
        compiled(lambda q: VARIANTS["flash"](q, q, q, p, False))(torch.ones(1, 1, 4, 16))


@slow
def test_heads_too_wide_for_the_kernels(randn):
    check(F.scaled_dot_product_attention, *(heads(randn, 1, 5, width=272) for _ in range(3)))


def test_it_runs_as_fused_kernels_with_no_copy_around_them(randn):
    def f(x, w):
        q, k, v = (y.view(2, 9, 2, 16).transpose(1, 2) for y in (x, x.sin(), x.cos()))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(2, 9, 32) @ w

    x, w, gradient = randn(2, 9, 32).requires_grad_(), randn(32, 32), randn(2, 9, 32)
    with kernels() as launched:
        compiled(f)(x, w).backward(gradient)
    ops = [name for each in launched for name in each]
    assert [name for name in ops if "attention" in name] == ["attention", "attention_by_queries", "attention_by_keys"]
    assert "copy" not in ops


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_whichever_pytorch_picks_ours_is_as_exact(backend, dtype):
    *operands, gradient = (torch.randn(2, 200, 3, 64, dtype=dtype, device="cuda").transpose(1, 2) for _ in range(4))

    def outcome(function, dtype):
        inputs = [x.detach().to(dtype).requires_grad_() for x in operands]
        result = function(*inputs)
        return result, *torch.autograd.grad(result, inputs, gradient.to(dtype))

    def fused(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    exact = outcome(lambda *qkv: definition(*qkv, diagonal=0), torch.float64)
    with sdpa_kernel(getattr(SDPBackend, backend)), all_ours():
        for ours, theirs, right in zip(outcome(compiled(fused), dtype), outcome(fused, dtype), exact, strict=True):
            assert (ours - right).norm() < 1.25 * (theirs - right).norm()
            assert ours.dtype == dtype
