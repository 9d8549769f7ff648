"""Varying lengths, random numbers, autocast, optimizers, and ops that are left to PyTorch."""

import copy
import pkgutil
import tomllib
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

from support.compiling import all_ours, assert_same, compiled, kernels, slow


def test_the_entry_point_leads_to_the_back_end():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    found = pkgutil.resolve_name(project["entry-points"]["torch_dynamo_backends"]["pentad"])
    assert found is torch._dynamo.lookup_backend("pentad")


def test_a_mode_is_refused():
    with pytest.raises(BackendCompilerFailed, match="takes no mode"):
        compiled(lambda x: x + 1, mode="max-autotune")(torch.ones(2))


def test_one_graph_takes_every_length(randn):
    def f(x, w, skipped):
        places = torch.arange(x.shape[1], device=x.device)[:, None] / x.shape[1]
        y = ((x + places) @ w).tanh()[:, skipped:]
        return y.transpose(0, 1), y.flatten(0, 1).var(0), x.shape[0] * y.shape[1]

    fast, w = compiled(f, dynamic=True), randn(8, 8).requires_grad_()
    counters.clear()
    for batch, length, skipped in ((3, 7, 2), (5, 12, 3), (3, 7, 4), (3, 7, 2)):
        x = randn(batch, length, 8)
        with all_ours():
            (*found, count), (*expected, right) = fast(x, w, skipped), f(x.double(), w.double(), skipped)
            assert count == right
            assert_same(found, expected)
            assert_same(*(torch.autograd.grad(a.sum() + b.square().sum(), w) for a, b in (found, expected)))
    assert counters["stats"]["unique_graphs"] == 1


def test_a_scalar_on_the_host_is_read_at_each_call(randn):
    fast, x = compiled(lambda x, scale, shift: x * (scale + 1) + shift), randn(5)
    with all_ours():
        for number in (0.5, -2.0, 3.0):
            assert_same(fast(x, torch.tensor(number), number), x.double() * (number + 1) + number)


@pytest.mark.parametrize("again", [False, True])
def test_dropout_follows_the_seed_and_keeps_its_mask(device, again):
    def dropped(x):
        return F.dropout(x, 0.25).square(), F.dropout(x, 0.25)

    fast = compiled(lambda x: checkpoint(dropped, x, use_reentrant=False) if again else dropped(x))
    x = torch.ones(20000, device=device, requires_grad=True)
    with all_ours():
        torch.manual_seed(1)
        (a, b), (later, _) = fast(x), fast(x)
        torch.manual_seed(1)
        assert torch.equal(fast(x)[0], a)
        assert_same(torch.autograd.grad(a.sum() + b.sum(), x), 2 * a + b)
    assert_same(b.unique(), torch.tensor([0, 1 / 0.75]))
    for other in (b, later):  # The masks are independent.
        assert abs(((a == 0) & (other == 0)).float().mean() - 0.25**2) < 0.01


def test_random_tensors_have_their_distributions(device):
    def f(x):
        even, coins = torch.empty_like(x).uniform_(2, 4), torch.empty_like(x).bernoulli_(0.2)
        dice, order = torch.randint(1, 7, x.shape, device=x.device), torch.randperm(len(x), device=x.device)
        steps = order.diff(prepend=order[-1:]).abs() / len(x)
        return torch.randn_like(x), torch.rand(x.shape, device=x.device), even, coins, x.normal_(3, 2), dice, steps

    with all_ours():
        drawn = torch.stack(compiled(f)(torch.ones(40000, device=device))).cpu()
    torch.testing.assert_close(drawn.mean(1), torch.tensor([0, 0.5, 3, 0.2, 3, 3.5, 1 / 3]), rtol=0, atol=0.04)
    torch.testing.assert_close(
        drawn.var(1), torch.tensor([1, 1 / 12, 1 / 3, 0.16, 4, 35 / 12, 1 / 18]), rtol=0.04, atol=0
    )


@pytest.mark.parametrize("attends", [False, pytest.param(True, marks=slow)])
def test_autocast_is_as_exact_as_eager_mode_s(randn, device, attends):
    model = torch.nn.TransformerEncoderLayer(32, 2, 64, 0.0, "gelu", batch_first=True, device=device)
    model = model if attends else torch.nn.Sequential(model.norm1, model.linear1, torch.nn.GELU(), model.linear2)
    x, target = randn(4, 16, 32), randn(4, 16, 32)

    def gradient(function, layer, x):
        with torch.autocast(device, torch.bfloat16):
            loss = F.mse_loss(function(x), target.to(x.dtype))
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(layer.parameters()))])

    exact = gradient(wide := copy.deepcopy(model).double(), wide, x.double())
    with all_ours():
        ours, theirs = ((gradient(function, model, x) - exact).norm() for function in (compiled(model), model))
    assert theirs / 4 < ours < 1.5 * theirs


@pytest.mark.gpu
def test_tf32_is_used_only_when_asked_for():
    a, b = torch.randn(2, 512, 512, device="cuda")
    exact, errors = a.double() @ b.double(), []
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        errors.append((compiled(torch.mm)(a, b) - exact).norm() / exact.norm())
    assert 1e-4 < errors[0] < 1e-3
    assert errors[1] < 1e-6


@pytest.mark.parametrize(
    ("kind", "options"),
    [(torch.optim.AdamW, {"foreach": True}), (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "foreach": False})],
)
def test_a_compiled_optimizer_step(randn, kind, options):
    ours = [randn(6, 5), randn(7)]
    wide = [x.double() for x in ours]
    step, exact = compiled(kind(ours, 0.1, **options).step, fullgraph=False), kind(wide, 0.1, **options).step
    for _ in range(3):
        for x, y in zip(ours, wide, strict=True):
            x.grad = torch.randn_like(x)
            y.grad = x.grad.double()
        with all_ours(), kernels() as launched:
            step()
        exact()
        assert_same(ours, wide)
    assert launched


def test_ops_that_we_lack_are_named_once_and_the_rest_stays_ours(randn):
    def f(x, w):
        y = torch.lgamma((x @ w).abs() + 1)
        x.add_(1)
        return (torch.lgamma(y + 2).t() @ w).kthvalue(2).values * 2, y

    x, w = randn(8, 8), randn(8, 8)
    wide = x.double()
    with pytest.warns(UserWarning, match="Pentad leaves") as caught, kernels() as launched:
        found = compiled(f)(x, w)
    assert [str(warning.message) for warning in caught if "Pentad" in str(warning.message)] == [
        "Pentad leaves these ops to PyTorch: aten.kthvalue.default, aten.lgamma.default."
    ]
    assert sum("matmul" in ops for ops in launched) == 2
    assert_same([found, x], [f(wide, w.double()), wide])


def test_pytorch_s_ops_get_the_layouts_that_they_expect(randn):
    def f(x, w):
        return torch.cummax(F.conv2d(x, w).relu().flatten(2), -1).values, torch.erfinv(F.conv2d(x, -w).tanh() / 2)

    x, w = randn(2, 4, 5, 6).requires_grad_(), randn(4, 4, 1, 1).requires_grad_()
    with pytest.warns(UserWarning, match="Pentad leaves"):
        found, expected = compiled(f)(x, w), f(x.double(), w.double())
        assert_same(found, expected)
        assert_same(*(torch.autograd.grad(a.sum() + b.sum(), [x, w]) for a, b in (found, expected)))


def test_a_size_that_depends_on_the_data(randn):
    fast = compiled(lambda x: (x[x > 0] * 2).exp())
    with pytest.warns(UserWarning, match="aten.index"):
        for x in (randn(20), randn(20), -randn(20).abs()):
            assert_same(fast(x), (x.double()[x > 0] * 2).exp())


def test_the_branches_of_a_cond_are_ours(randn):
    fast = compiled(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    x = randn(8).abs()
    with pytest.warns(UserWarning, match="cond"), kernels() as launched:
        assert_same([fast(x), fast(-x)], [x.double().sin(), x.double().cos()])
    assert {("sin",), ("cos",)} <= set(launched)
