"""Schedules against PyTorch's schedulers, inside a step that is compiled once."""

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as peers

import pentad as pt
from pentad import nn, optim
from pentad.errors import ArgumentError, ShapeError


def warm_then_cosine(peer):
    return peers.SequentialLR(peer, [peers.LinearLR(peer, 1 / 4, 1, 3), peers.CosineAnnealingLR(peer, 8)], [4])


CASES = {
    "linear": (optim.linear_schedule(7, 0.2), lambda peer: peers.LinearLR(peer, 1, 0.2, 7)),
    "cosine": (optim.cosine_schedule(11, 0.2), lambda peer: peers.CosineAnnealingLR(peer, 11, 0.1)),
    "steps": (optim.step_schedule(3, 0.5), lambda peer: peers.StepLR(peer, 3, 0.5)),
    "milestones": (optim.step_schedule([2, 7]), lambda peer: peers.MultiStepLR(peer, [2, 7])),
    "warm-up": (optim.warmup_schedule(4, optim.cosine_schedule(8)), warm_then_cosine),
    "a function": (lambda step: 1 / (1 + step), lambda peer: peers.LambdaLR(peer, lambda step: 1 / (1 + step))),
}


@pytest.mark.parametrize("schedule, make_peer", CASES.values(), ids=CASES)
def test_each_steps_rate_is_pytorchs_and_the_step_is_traced_once(device, schedule, make_peer):
    model, traces = nn.PReLU(init=0, dtype=pt.float64), []
    opt, peer = optim.SGD(model, 0.5, schedule=schedule), torch.optim.SGD([torch.zeros(1)], 0.5)
    step, scheduler = pt.jit(lambda: traces.append(opt.update({"weight": -pt.ones(1)}))), make_peer(peer)
    for number in range(12):
        model.weight[...] = 0
        step()
        np.testing.assert_allclose(model.weight, scheduler.get_last_lr(), atol=1e-15)
        assert opt.lr * float(schedule(number)) == pytest.approx(scheduler.get_last_lr()[0])
        peer.step(), scheduler.step()
    assert (len(traces), opt.steps) == (1, 12)


def test_a_schedule_stays_at_its_end():
    assert float(optim.cosine_schedule(5, 0.25)(9)) == float(optim.linear_schedule(5, 0.25)(9)) == 0.25
    assert float(optim.warmup_schedule(5)(9)) == float(optim.warmup_schedule(0)(0)) == 1


def test_misuse_is_named():
    with pytest.raises(ArgumentError, match="cosine_schedule: steps"):
        optim.cosine_schedule(0)
    opt = optim.SGD(nn.PReLU(), schedule=lambda step: step * pt.ones(2))
    with pytest.raises(ShapeError, match="one number"):
        opt.update({"weight": pt.ones(1)})
    assert opt.steps == 0
