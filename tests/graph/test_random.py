import math

import numpy as np
import pytest

import pentad as pt
from pentad.graph.random import Threefry
from pentad.tensor.handle import apply
from support.comparing import FLOATS, wide

COUNT = 100_003


def distance(sample, distribution):
    """Kolmogorov and Smirnov's statistic, scaled so that it passes 2 once in about 1,500 samples."""
    return np.abs(distribution(np.sort(sample)) - (np.arange(sample.size) + 0.5) / sample.size).max() * sample.size**0.5


def test_threefry_gives_the_known_answers_of_random123(device):
    keys = pt.asarray(np.array([0, 2**64 - 1, 0x03707344_13198A2E], np.uint64))
    counters = pt.asarray(np.array([0, 2**64 - 1, 0x85A308D3_243F6A88], np.uint64))
    expected = [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]
    assert apply(Threefry(), (keys, counters)).numpy().tolist() == expected


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_distributions(device, dtype):
    pt.random.seed(1)
    even, bell = pt.random.uniform(COUNT, dtype=dtype), pt.random.normal(COUNT, dtype=dtype)
    assert even.dtype is bell.dtype is dtype
    even, bell = wide(even.numpy()), wide(bell.numpy())
    assert 0 <= even.min() < even.max() < 1
    step = 2.0**-8 if dtype is pt.bfloat16 else 0  # Each of its 256 values stands for the interval above it.
    assert distance(even + step * np.random.default_rng(0).random(COUNT), lambda x: x) < 2
    assert distance(bell, np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)) < 2
    correlations = np.corrcoef([even[1:], even[:-1], bell[1:], bell[:-1]]) - np.eye(4)
    assert np.abs(correlations).max() < 4 / math.sqrt(COUNT)


def test_a_seed_gives_the_same_numbers_eagerly_under_jit_and_on_every_device(device):
    def draw(device=None):
        return pt.random.uniform((3, 5), device=device)

    runs = []
    for function in (draw, pt.jit(draw), lambda: draw("cpu")):
        pt.random.seed(np.int64(7))
        runs.append(np.stack([function().numpy() for _ in range(3)]))
    assert runs[0].tolist() == runs[1].tolist() == runs[2].tolist()
    assert len(np.unique(runs[0])) == 45
    pt.random.seed(8)
    assert not np.isin(draw().numpy(), runs[0]).any()


def test_seeding_under_jit_happens_at_every_call_even_before_the_first_draw(device, monkeypatch):
    def draw():
        pt.random.seed(3)
        return pt.random.uniform(5)

    monkeypatch.setattr(pt.random, "_states", {})
    jitted = pt.jit(draw)
    assert jitted().numpy().tolist() == jitted().numpy().tolist() == draw().numpy().tolist()


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)], ids=str)
def test_small_shapes(device, shape):
    assert pt.random.normal(shape).numpy().shape == shape
