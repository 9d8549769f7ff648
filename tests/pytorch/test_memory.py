"""Which tensors share memory, who writes to them, and in what order."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import pentad as pt
from pentad.errors import IndexingError, PentadError
from support.compiling import all_ours, assert_same, check, compiled, kernels


def sharing(tensors):
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return [(storages.index(storage), x.storage_offset()) for storage, x in zip(storages, tensors, strict=True)]


@pytest.mark.parametrize("training", [False, True])
def test_results_share_memory_exactly_as_in_eager_mode(randn, training):
    def f(x):
        y = x * 2
        return x, x.clone(), x.t()[1:], y, x * 2, y[1], y.t().contiguous(), torch.ones_like(x), torch.ones_like(x)

    x = randn(5, 4)[1:].requires_grad_(training)
    found, expected = compiled(f)(x), f(x)
    assert sharing([x, *found]) == sharing([x, *expected])
    assert_same(found, expected)


def test_results_have_eager_mode_s_strides(randn):
    def f(x, w):
        last = x.contiguous(memory_format=torch.channels_last)
        return F.conv2d(x, w), F.conv2d(last, w), x.mT + 1, x.flip(1), x.sum(0).expand(3, -1, -1, -1)

    check(f, randn(2, 4, 5, 6), randn(4, 4, 1, 1), gradients=False)


def test_any_strides_and_addresses_are_read_in_place(randn):
    f, base = compiled(lambda x: (x * 2).sum(0)), randn(9, 16)
    for x in (base[:8, :8], base[1:, 1:9], base[:8, ::2], base[:1, :8].expand(8, 8)):
        assert_same(f(x), x.double().sum(0) * 2)


def test_nothing_is_copied_or_kept(randn):
    f, x = compiled(lambda x: x.exp() + 1), randn(1000)
    first = f(x)
    with kernels() as launched:
        second = f(x + 1)
    assert launched == [("exp", "add")]
    second.resize_(2000).zero_()  # Only PyTorch's own memory can grow.
    assert_same(first, x.double().exp() + 1)


def test_writes_to_arguments(randn):
    def f(a, b, c, d):
        before = c.clone()
        swapped = a.clone()
        a.copy_(b)
        b.copy_(swapped)
        c[1:] = c[:-1].clone()
        d.mul_(2).add_(c)
        return before, d[1]

    ours = [randn(6, 8) for _ in range(4)]
    theirs = [x.clone() for x in ours]
    with all_ours():
        for _ in range(2):
            found, expected = (g(*xs) for g, xs in ((compiled(f), ours), (f, theirs)))
            assert_same([found, ours], [expected, theirs])


def test_a_write_to_an_argument_with_gaps_leaves_the_gaps(randn):
    x = randn(6, 8)
    expected = x.clone()
    expected[1:, ::2] += 1
    compiled(lambda part: part.add_(1))(x[1:, ::2])
    assert_same(x, expected)


@pytest.mark.parametrize("shown", [torch.clone, torch.flatten])
def test_a_later_write_does_not_reach_what_the_backward_pass_reads(randn, shown):
    def f(x, w):
        hidden = (x @ w).softmax(-1)
        return shown(hidden), (hidden @ w).sum()

    x, w = randn(8, 8).requires_grad_(), randn(8, 8).requires_grad_()
    copy, total = compiled(f)(x, w)
    copy.detach().zero_()
    assert_same(torch.autograd.grad(total, [x, w]), torch.autograd.grad(f(x.double(), w.double())[1], [x, w]))


def test_a_write_to_a_saved_result_is_an_error_as_in_eager_mode(randn):
    result = compiled(lambda x, w: (x @ w).softmax(-1))(randn(8, 8).requires_grad_(), randn(8, 8))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.mul_(2).sum().backward()


def test_weights_that_a_fused_optimizer_changed_are_seen(randn, device):
    layer, x = torch.nn.Linear(8, 8, device=device), randn(4, 8)
    fast, optimizer = compiled(layer), torch.optim.AdamW(layer.parameters(), lr=0.5, fused=True)
    for _ in range(3):
        assert_same(found := fast(x), F.linear(x.double(), layer.weight.double(), layer.bias.double()))
        found.square().sum().backward()
        optimizer.step()


def test_an_index_out_of_range_is_an_error(randn, device):
    f = compiled(F.embedding)
    with pytest.raises(IndexingError):
        f(torch.tensor([1, -1], device=device), randn(4, 8))
        pt.device(device).synchronize()


def test_a_caught_error_does_not_return_in_a_later_backward_pass(randn, device):
    def forget_other_tests_errors(_):
        """Autograd's thread hears of them if it has run a user's kernel."""
        with contextlib.suppress(PentadError):
            pt.device(device).synchronize()

    (first := randn(8).requires_grad_()).register_hook(forget_other_tests_errors)
    first.sum().backward()
    sine, x = compiled(torch.sin), randn(8).requires_grad_()
    sine(x).sum().backward()
    with pytest.raises(IndexingError):
        compiled(F.embedding)(torch.tensor([1, -1], device=device), randn(4, 8))
        pt.device(device).synchronize()
    x.register_hook(lambda _: pt.device(device).synchronize())  # Hooks run in autograd's thread.
    sine(x).sum().backward()
    assert_same(x.grad, 2 * x.detach().double().cos())


@pytest.mark.gpu
def test_it_runs_on_the_current_stream_and_the_host_does_not_wait():
    f = compiled(lambda x, w: F.dropout((x @ w).softmax(-1) @ w, 1e-30).sum(0))
    x, w = (torch.randn(256, 256, device="cuda") for _ in range(2))
    expected = (((x + 1).double() @ w.double()).softmax(-1) @ w.double()).sum(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        f(x, w)
        x.add_(0)
        torch.cuda._sleep(500_000_000)
        found = f(x.add_(1), w)
        assert not stream.query()
    stream.synchronize()
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
