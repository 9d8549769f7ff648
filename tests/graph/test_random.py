import math

import numpy as np
import pytest
from scipy import special, stats

import pentad as pt
from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph.random import Threefry
from pentad.tensor import streams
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


def test_draws_under_grad_are_those_of_a_plain_call_and_a_failed_one_draws_nothing(device):
    def loss(x):
        return pt.sum(x * pt.random.uniform((3,)))

    pt.random.seed(5)
    expected = [pt.random.uniform((3,)).numpy() for _ in range(3)]
    pt.random.seed(5)
    with pytest.raises(ZeroDivisionError):
        pt.grad(lambda x: loss(x) + 1 / 0)(pt.ones(3))
    found = [pt.grad(loss)(pt.ones(3)), pt.grad(loss)(pt.ones(3)), pt.random.uniform((3,))]
    np.testing.assert_array_equal([x.numpy() for x in found], expected)


def test_seeding_under_jit_happens_at_every_call_even_before_the_first_draw(device, monkeypatch):
    def draw():
        pt.random.seed(3)
        return pt.random.uniform(5)

    monkeypatch.setattr(streams, "_states", {})
    jitted = pt.jit(draw)
    assert jitted().numpy().tolist() == jitted().numpy().tolist() == draw().numpy().tolist()


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)], ids=str)
def test_small_shapes(device, shape):
    assert pt.random.normal(shape).numpy().shape == shape


@pytest.mark.parametrize(
    "low, high, dtype", [(-3, 4, pt.int64), (-128, 128, pt.int8), (-(2**63), 2**62, pt.int64), (5, 2**64, pt.uint64)]
)
def test_integers_are_the_whole_part_of_a_128_bit_fraction_of_their_range(device, low, high, dtype):
    pt.random.seed(5)
    found = pt.random.integers(low, high, 1000, dtype=dtype)
    counters = pt.arange(1000, dtype=pt.uint64)
    upper, lower = (
        apply(Threefry(), (pt.full(1000, key, dtype=pt.uint64), counters)).numpy().tolist() for key in (5, 2**64 - 6)
    )
    expected = [low + (((a << 64) + b) * (high - low) >> 128) for a, b in zip(upper, lower, strict=True)]
    assert found.dtype is dtype and found.numpy().tolist() == expected


def test_every_permutation_is_as_likely(device):
    pt.random.seed(0)
    draw = pt.jit(lambda: pt.random.permutation(3))
    orders, counts = np.unique([draw().numpy() for _ in range(600)], axis=0, return_counts=True)
    assert np.sort(orders).tolist() == [[0, 1, 2]] * 6 and stats.chisquare(counts).pvalue > 1e-3


def test_categorical_follows_the_softmax(device):
    pt.random.seed(0)
    logits = np.float32([1e4, -np.inf, 1e4 + 1, 1e4 - 2])
    counts = np.bincount(pt.random.categorical(pt.broadcast_to(pt.asarray(logits), (COUNT, 4))).numpy())
    expected = special.softmax(np.delete(logits, 1).astype(float)) * COUNT
    assert counts[1] == 0 and stats.chisquare(np.delete(counts, 1), expected).pvalue > 1e-3


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda: pt.random.integers(3, 3, 1), ArgumentError, "from 3 up to 3"),
        (lambda: pt.random.integers(0, 257, 1, dtype=pt.uint8), ArgumentError, "uint8"),
        (lambda: pt.random.integers(0, 2, 1, dtype=pt.float32), DTypeError, "float32"),
        (lambda: pt.random.permutation(-1), ShapeError, "permutation"),
        (lambda: pt.random.categorical(pt.ones((2, 0))), ShapeError, "at least one logit"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
