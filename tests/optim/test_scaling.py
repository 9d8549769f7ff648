"""Loss scaling against PyTorch's: which steps are skipped, the scale after each, and the weights."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn, optim
from pentad.errors import ArgumentError, DTypeError
from support.comparing import normal
from support.twins import twins


def on_host(*parts):
    return [{name: x.numpy() for name, x in part.state_dict().items()} for part in parts]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
def test_overflows_skip_steps_and_move_the_scale_as_in_pytorch_even_after_clipping(device, rng, compiled):
    ours, theirs = twins(lambda nn: nn.Linear(5, 3), torch.float32)
    opt, peer = optim.AdamW(ours, 0.1), torch.optim.AdamW(theirs.parameters(), 0.1)
    scaler, peer_scaler = optim.GradScaler(growth_interval=2), torch.amp.GradScaler("cpu", growth_interval=2)
    traces = []

    def step(x):
        loss, gradients = scaler.value_and_grad(lambda m: pt.sum(m(x)))(ours)
        traces.append(loss)
        return loss, scaler.update(opt, optim.clip_grad_value(gradients, 1))

    step, skipped = pt.jit(step) if compiled else step, (0, 4, 5, 7)
    for number in range(11):
        x = normal(rng, (4, 5))
        x[0, 0] = 1e36 if number in skipped else 1
        before = on_host(ours, opt)
        loss, stepped = step(pt.asarray(x))
        peer.zero_grad()
        peer_scaler.scale(expected := theirs(torch.tensor(x)).sum()).backward()
        peer_scaler.unscale_(peer)
        torch.nn.utils.clip_grad_value_(theirs.parameters(), 1)
        peer_scaler.step(peer), peer_scaler.update()

        assert (bool(stepped), scaler.get_scale()) == (number not in skipped, peer_scaler.get_scale())
        np.testing.assert_allclose(loss, expected.item(), rtol=1e-4)
        np.testing.assert_allclose(ours.weight, theirs.weight.detach(), atol=1e-6)
        if number in skipped:
            np.testing.assert_equal(on_host(ours, opt), before)
    assert opt.steps == 7 and len(traces) == (1 if compiled else 11)


def test_scaling_rescues_gradients_that_float16_would_lose(device):
    model, x = nn.Linear(2, 1, bias=False), pt.ones((1, 2))

    @pt.autocast(pt.float16)
    def loss(model):
        return 2.0**-30 * pt.sum(model(x), dtype=pt.float32), "aux"

    for enabled, expected in ((False, 0), (True, 2.0**-30)):
        (_, aux), gradients = optim.GradScaler(enabled=enabled).value_and_grad(loss, has_aux=True)(model)
        assert (aux, gradients["weight"].numpy().tolist()) == ("aux", [[expected] * 2])


@pytest.mark.parametrize("scale, gradient", [(2.0**127, 3e38), (2.0**-126, np.nan)])
def test_the_scale_never_reaches_infinity_or_zero(device, scale, gradient):
    scaler = optim.GradScaler(init_scale=scale, growth_interval=1)
    stepped = scaler.update(optim.SGD(nn.PReLU(2)), {"weight": pt.full(2, gradient)})
    assert (bool(stepped), scaler.get_scale()) == (gradient > 0, scale)


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_a_model_on_two_devices_takes_the_steps_of_one_on_one(device):
    def trained(second):
        ours, _ = twins(lambda nn: nn.Sequential(nn.PReLU(2), nn.PReLU(2)))
        ours[0].to("cpu"), ours[1].to(second)
        opt, scaler = optim.SGD(ours, 0.1, 0.5, schedule=optim.linear_schedule(4)), optim.GradScaler(growth_interval=1)
        x = pt.asarray([[-1.0, -2.0]], device="cpu")

        @pt.jit
        def step():
            _, gradients = scaler.value_and_grad(lambda m: pt.sum(m[1](m[0](x).to_device(second))))(ours)
            scaler.update(opt, optim.clip_grad_norm(gradients, 0.5)[0])

        step(), step()
        return [*(p.numpy() for p in ours.parameters()), [opt.steps, scaler.get_scale()]]

    np.testing.assert_allclose(trained(device), trained("cpu"), rtol=1e-6)


def test_misuse_is_named():
    with pytest.raises(ArgumentError, match="backoff_factor"):
        optim.GradScaler(backoff_factor=2)
    with pytest.raises(ArgumentError, match="optimizer and then the gradients"):
        optim.GradScaler().update({}, None)
    with pytest.raises(DTypeError, match="has_aux"):
        optim.GradScaler().value_and_grad(lambda x: (x, x))(1.0)
    with pytest.raises(ArgumentError, match="positive number"):
        optim.GradScaler().load_state_dict({"scale": 0, "growth_tracker": 0})
