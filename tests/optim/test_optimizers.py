"""The optimizers against PyTorch's, and whole training steps under `jit`."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn, optim
from pentad.errors import ArgumentError, IndexingError, ShapeError, TraceError
from pentad.runtime import cache
from pentad.targets import get_device
from support.programs import program
from support.twins import twins

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.05}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}),
    ("Adam", {"lr": 0.05, "betas": (0.9, 0.5), "weight_decay": 0.3, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.05, "betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.3}),
    ("AdamW", {"betas": (0.0, 0.0), "weight_decay": 0}),
]


def step_both(update, peer, model, gradients):
    """`model` is PyTorch's. A parameter without a gradient takes no step."""
    update({name: pt.asarray(g) for name, g in gradients.items()})
    for name, parameter in model.named_parameters():
        parameter.grad = torch.tensor(gradients[name], dtype=parameter.dtype) if name in gradients else None
    peer.step()


def random_gradients(rng, model):
    return {name: rng.standard_normal(p.shape, np.float32) for name, p in model.named_parameters()}


def assert_same_state(ours, theirs, atol=1e-6):
    for name, expected in theirs.state_dict().items():
        assert_allclose(ours.state_dict()[name], expected, rtol=1e-6, atol=atol, err_msg=name)


def on_host(model):
    return {name: x.numpy() for name, x in model.state_dict().items()}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("name, settings", SETTINGS)
def test_steps_match_pytorch_through_new_rates_and_freezing(device, rng, name, settings, compiled):
    ours, theirs = twins(lambda nn: nn.Linear(5, 3))
    opt, peer = getattr(optim, name)(ours, **settings), getattr(torch.optim, name)(theirs.parameters(), **settings)
    update = pt.jit(opt.update) if compiled else opt.update
    for number in range(8):
        gradients = random_gradients(rng, ours)
        if number == 5:
            opt.lr = peer.param_groups[0]["lr"] = 0.25
        ours.bias.requires_grad = number not in (0, 3)
        update({name: pt.asarray(g) for name, g in gradients.items()})
        for key, parameter in theirs.named_parameters():
            frozen = key == "bias" and not ours.bias.requires_grad
            parameter.grad = None if frozen else torch.tensor(gradients[key]).double()
        peer.step()
        assert_same_state(ours, theirs)


def test_a_gradient_whose_square_overflows_gives_no_nan(device):
    ours, theirs = twins(lambda nn: nn.Linear(3, 1, bias=False), torch.float32)
    opt, peer = optim.AdamW(ours), torch.optim.AdamW(theirs.parameters())
    for _ in range(3):
        step_both(opt.update, peer, theirs, {"weight": np.array([[1e30, 1e20, 0]], np.float32)})
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("dtype", [pt.float16, pt.bfloat16])
def test_moments_of_16_bit_weights_do_not_vanish(device, dtype):
    model = nn.LayerNorm(3, bias=False, dtype=dtype)
    optim.AdamW(model, lr=0.25, weight_decay=0).update({"weight": pt.full(3, 1e-4, dtype=dtype)})
    assert model.weight.dtype == dtype
    assert_array_equal(model.weight.numpy().astype(np.float32), [0.75] * 3)


def test_a_compiled_step_keeps_its_moments_when_the_model_is_converted_and_back(device, rng):
    ours, theirs = twins(lambda nn: nn.Linear(5, 3))
    opt, peer = optim.AdamW(ours, lr=0.1), torch.optim.AdamW(theirs.parameters(), lr=0.1)
    update = pt.jit(opt.update)
    for dtype in (pt.float32, pt.float64, pt.float32, pt.float64):
        ours.to(dtype)
        step_both(update, peer, theirs, random_gradients(rng, ours))
    assert_same_state(ours, theirs)


def test_a_compiled_step_trains_a_replaced_layer_from_fresh_moments(device):
    model = nn.Sequential(nn.LayerNorm(1))
    opt = optim.SGD(model, lr=1, momentum=0.5)
    step = pt.jit(lambda: opt.update(pt.grad(lambda m: pt.sum(m[0].bias))(model)))
    old = model[0]
    step(), step()
    model[0] = nn.LayerNorm(1)
    step()
    assert (float(old.bias), float(model[0].bias)) == (-2.5, -1)


@pytest.mark.parametrize(
    "bad, error, message",
    [
        ({"other": np.ones(1)}, ArgumentError, "`other`"),
        ({"bias": np.ones(1)}, ShapeError, r"`bias`.*\(3,\)"),
        ({"bias": None}, ArgumentError, "`bias` is NoneType"),
    ],
)
def test_bad_gradients_are_named_before_anything_changes(device, bad, error, message):
    model = nn.Linear(2, 3)
    before = on_host(model)
    with pytest.raises(error, match=message):
        given = {name: g if g is None else pt.asarray(g) for name, g in bad.items()}
        optim.AdamW(model).update({"weight": pt.ones((3, 2))} | given)
    np.testing.assert_equal(on_host(model), before)


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda m: optim.SGD(m.parameters()), ArgumentError, "the model itself"),
        (lambda m: optim.SGD(m, lr=-1), ArgumentError, "lr"),
        (lambda m: optim.SGD(m, lr=float("nan")), ArgumentError, "lr"),
        (lambda m: optim.AdamW(m, betas=(0.9, 1)), ArgumentError, r"betas\[1\]"),
        (lambda m: optim.AdamW(m, betas=0.9), ArgumentError, "pair"),
        (lambda m: optim.SGD(m, nesterov=True), ArgumentError, "Nesterov"),
        (lambda m: optim.SGD(m, schedule=0.5), ArgumentError, "function of the step"),
        (lambda m: optim.SGD(m, param_groups=[m.bias]), ArgumentError, '"params"'),
        (lambda m: optim.SGD(m, param_groups=[{"params": "bais"}]), ArgumentError, "`bais`"),
        (lambda m: optim.SGD(m, param_groups=[{"params": m, "eps": 1}]), ArgumentError, "no setting 'eps'"),
        (lambda m: optim.SGD(m, param_groups=[{"params": m, "lr": -1}]), ArgumentError, "lr"),
        (lambda m: optim.SGD(m, param_groups=[{"params": nn.Linear(1, 1)}]), ArgumentError, "not this model's"),
        (lambda m: optim.SGD(m, param_groups=[{"params": m}, {"params": m.bias}]), ArgumentError, "more than one"),
        (lambda m: pt.jit(lambda opt: opt.steps)(optim.SGD(m)), TraceError, "fixed at tracing"),
        (lambda m: optim.SGD(m).update((1, {})), ArgumentError, "tuple"),
        (lambda m: pt.jit(lambda opt: opt.lr)(optim.SGD(m)), TraceError, "learning rate"),
        (lambda m: pt.jit(lambda opt: setattr(opt, "lr", 1))(optim.SGD(m)), TraceError, "learning rate"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(nn.Linear(1, 1))


def two_layers(nn):
    return nn.Sequential(nn.Linear(5, 3), nn.Linear(3, 2))


def test_groups_have_their_own_settings_which_a_compiled_step_follows(device, rng):
    ours, theirs = twins(two_layers)
    own = {"lr": 0.3, "betas": (0.5, 0.6)}, {"weight_decay": 0}
    opt = optim.AdamW(ours, 0.1, param_groups=[{"params": ["1"]} | own[0], {"params": [ours[0].bias]} | own[1]])
    members = theirs[1].parameters(), theirs[0].bias, theirs[0].weight
    peer = torch.optim.AdamW([{"params": x} | settings for x, settings in zip(members, [*own, {}], strict=True)], 0.1)
    update = pt.jit(opt.update)
    for number in range(6):
        if number == 2:
            opt.lr = peer.param_groups[1]["lr"] = peer.param_groups[2]["lr"] = 0.02
        if number == 4:
            for group in (*opt.param_groups, *peer.param_groups):
                group["lr"] *= 0.5
                group["eps"] = 0.5
        gradients = random_gradients(rng, ours)
        if number == 3:
            del gradients["1.weight"]
        step_both(update, peer, theirs, gradients)
        assert_same_state(ours, theirs)
    assert (opt.steps, opt.lr) == (6, 0.01)


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("name, settings", [SETTINGS[2], SETTINGS[4]])
def test_a_state_dict_takes_a_compiled_step_back_or_a_new_one_forward(device, rng, name, settings, steps_before):
    model = two_layers(nn)
    batches = [{k: pt.asarray(g) for k, g in random_gradients(rng, model).items()} for _ in range(4)]
    opt, other = (getattr(optim, name)(model, **x, schedule=optim.linear_schedule(5)) for x in (settings, {}))
    update, ends = pt.jit(opt.update), []
    for gradients in batches[:steps_before]:
        update({k: g for k, g in gradients.items() if k != "1.bias"})
    weights, state = model.state_dict(), opt.state_dict()
    for loading, step in ((None, update), (opt, update), (other, pt.jit(other.update))):
        model.load_state_dict(weights)
        if loading:
            loading.load_state_dict(state)
        for gradients in batches[2:]:
            step(gradients)
        ends.append(on_host(model))
    np.testing.assert_equal(ends[1:], ends[:1] * 2)


@pytest.mark.parametrize(
    "spoil, error, message",
    [
        (lambda state: state.pop("state.bias.exp_avg"), ArgumentError, "Missing: state.bias.exp_avg"),
        (lambda state: state.update({"param_groups.1.lr": 1}), ArgumentError, "Unknown: param_groups.1.lr"),
        (lambda state: state.update({"state.bias.exp_avg": [1, 2]}), ShapeError, "state.bias.exp_avg"),
        (lambda state: state.update({"state.bias.step": -1}), ArgumentError, "state.bias.step"),
    ],
)
def test_a_state_that_does_not_fit_is_named_and_changes_nothing(rng, spoil, error, message):
    model = nn.Linear(2, 3)
    opt = optim.Adam(model)
    opt.update({name: pt.asarray(g) for name, g in random_gradients(rng, model).items()})
    before = on_host(opt)
    spoil(state := {name: x / 2 if "amsgrad" not in name else x for name, x in before.items()})
    with pytest.raises(error, match=message):
        opt.load_state_dict(state)
    np.testing.assert_equal(on_host(opt), before)


def test_steps_inside_a_scan_are_those_of_a_python_loop(device, rng):
    (ours, theirs), gradients = twins(lambda nn: nn.PReLU(3)), rng.standard_normal((4, 3), np.float32)
    opt, peer = optim.Adam(ours, 0.1), torch.optim.Adam(theirs.parameters(), 0.1)
    pt.scan(lambda _, gradient: (None, opt.update({"weight": gradient})), None, pt.asarray(gradients))
    for gradient in gradients:
        step_both(lambda _: None, peer, theirs, {"weight": gradient})
    assert_same_state(ours, theirs)
    assert opt.steps == 4


def test_a_step_takes_one_kernel_for_each_parameter():
    def launches(layers):
        model = nn.Sequential(*(nn.Linear(4, 4, device="cpu") for _ in range(layers)))
        return len(program(get_device("cpu").target, optim.AdamW(model).update, model.state_dict()).schedule.launches)

    assert launches(7) - launches(2) == 10


# Whole steps


def network(nn):
    features = nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(16, 3))


def training_step(model):
    opt = optim.AdamW(model, lr=1e-3)

    @pt.jit
    def step(x, y):
        loss, grads = pt.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)
        opt.update(grads)
        return loss

    return step, opt


def batch(rng, size=9):
    return rng.standard_normal((size, 1, 6, 6), np.float32), rng.integers(3, size=size)


def test_a_training_step_matches_pytorch_and_is_planned_once(device, rng):
    ours, theirs = twins(network)
    (step, opt), peer, plans = training_step(ours), torch.optim.AdamW(theirs.parameters(), lr=1e-3), []
    for number in range(6):
        x, y = batch(rng)
        loss = step(pt.asarray(x), pt.asarray(y))
        peer.zero_grad()
        expected = torch.nn.functional.cross_entropy(theirs(torch.tensor(x).double()), torch.tensor(y))
        expected.backward()
        peer.step()
        assert_allclose(loss, expected.item(), rtol=1e-5)
        opt.lr = peer.param_groups[0]["lr"] = float(np.float32(0.01) / (number + 1))
        plans.append(cache.counts["planned"])
    assert_same_state(ours, theirs, atol=1e-5)
    assert len(set(plans)) == 1


def test_a_rate_may_come_from_numpy():
    assert optim.SGD(nn.Linear(1, 1), lr=np.float32(0.5)).lr == 0.5


def test_training_gives_the_same_bits_on_each_run(device):
    def run():
        pt.random.seed(3)
        rng, model = np.random.default_rng(3), network(nn).append(nn.Dropout(0.1))
        step, _ = training_step(model)
        losses = [step(*map(pt.asarray, batch(rng, 1031))) for _ in range(4)]
        return [x.numpy().tobytes() for x in (*losses, *model.state_dict().values())]

    assert run() == run() == run()


@pytest.mark.parametrize("labels, error", [([0] * 8, ShapeError), ([0] * 8 + [3], IndexingError)])
def test_on_the_cpu_a_step_with_bad_labels_leaves_weights_and_moments_alone(monkeypatch, labels, error):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")

    def run(fails):
        rng, (model, _) = np.random.default_rng(0), twins(network)
        step, _ = training_step(model)
        for _ in range(3):
            x, y = map(pt.asarray, batch(rng))
            if fails:
                with pytest.raises(error):
                    step(x, pt.asarray(labels))
            step(x, y)
        return [p.numpy() for p in model.parameters()]

    np.testing.assert_equal(run(True), run(False))


def test_a_model_without_parameters_is_refused(device):
    model = nn.Module()
    model.weight = pt.ones(2)
    with pytest.raises(ArgumentError, match=r"no parameters to train\. Wrap its tensors in nn\.Parameter"):
        optim.AdamW(model)


def test_a_group_reads_like_pytorchs_and_takes_a_tensor_as_its_rate():
    ours, theirs = twins(lambda nn: nn.Linear(5, 3))
    (group,), (peer,) = optim.SGD(ours, 0.5).param_groups, torch.optim.SGD(theirs.parameters(), 0.5).param_groups
    group["lr"], peer["lr"] = pt.asarray(0.25), 0.25
    assert "lr" in group and "betas" not in group and group.get("betas") is None
    assert dict(group) == dict(group.items()) == {name: peer[name] for name in group}
