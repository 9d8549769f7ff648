"""`pl.autotune` picks the fastest configuration, touches no array of the user's, and remembers."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import lang as pl
from pentad.errors import TraceError

TILES = [pl.Config({"TILE": 32}), pl.Config({"TILE": 128}, num_warps=2), pl.Config({"TILE": 1000}, num_warps=8)]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PENTAD_CACHE", str(tmp_path))


@pl.kernel
def increment(x, TILE: pl.const):
    at = pl.program_id(0) * TILE
    pl.store(x, at, pl.load(x, at, (TILE,)) + 1)


class Grid:
    """Notes each configuration that it is asked about."""

    def __init__(self):
        self.seen = set()

    def __call__(self, meta):
        self.seen.add(meta["TILE"])
        return (pl.cdiv(meta["x"].shape[0], meta["TILE"]),)


@pytest.mark.every_device
@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_an_increment_in_place_happens_once(device, rng, wrap):
    tuned, numbers = pl.autotune(TILES)(increment), rng.integers(0, 100, 777)
    x = pt.asarray(numbers)

    def twice_then_increment(x):
        x *= 2
        tuned[Grid()](x)

    wrap(twice_then_increment)(x)
    np.testing.assert_array_equal(x.numpy(), 2 * numbers + 1)


def test_foreign_arrays_of_any_strides_are_written_once(device):
    x = torch.zeros(300, 2, device=device)
    pl.autotune(TILES)(increment)[Grid()](x[:, 1])
    assert x.sum(0).tolist() == [0, 300]
    y = np.zeros(300)
    pl.autotune(TILES)(increment)[Grid()](y[::-3])
    assert y.sum() == y[::-3].sum() == 100


def test_the_choice_is_remembered_on_disk_for_each_shape(device):
    grids = [Grid() for _ in range(3)]
    for grid, size in zip(grids, (500, 500, 600), strict=True):
        (tuned := pl.autotune(TILES)(increment))[grid](pt.zeros(size))
        assert tuned.best_config.kwargs["TILE"] in grid.seen
    assert [len(grid.seen) for grid in grids] == [3, 1, 3]


def test_a_key_says_which_arguments_count(device):
    tuned, later = pl.autotune(TILES, key=[])(increment), Grid()
    tuned[Grid()](pt.zeros(500))
    tuned[later](pt.zeros(600))
    assert len(later.seen) == 1


@pl.thread_kernel
def dawdle(x, ROUNDS: pl.const):
    value = x[pl.thread_idx.x]
    for _ in range(ROUNDS):
        value = pl.sin(value)
    x[pl.thread_idx.x] = value


def test_the_one_with_far_less_work_wins(device):
    tuned = pl.autotune([pl.Config({"ROUNDS": n}) for n in (300_000, 1, 200_000)])(dawdle)
    tuned[1, 32](pt.ones(32))
    assert tuned.best_config.kwargs == {"ROUNDS": 1}


@pl.thread_kernel
def append(count, out, LIMIT: pl.const):
    place = pl.atomic_add(count, 0, 1)
    assert place < LIMIT
    out[place] = 1
    if place == 0:
        print("first")


def test_each_trial_finds_the_arrays_as_given_prints_nothing_and_may_fail(device, capsys):
    count, out = pt.zeros(1, dtype=pt.int32), pt.zeros(32)
    (tuned := pl.autotune([pl.Config({"LIMIT": n}) for n in (5, 32)])(append))[1, 32](count, out)
    assert (int(count[0]), float(pt.sum(out)), tuned.best_config.kwargs) == (32, 32, {"LIMIT": 32})
    assert capsys.readouterr().out == "first\n"


@pytest.mark.every_device
def test_a_configuration_that_does_not_compile_is_passed_over_and_a_profile_sees_one_launch(device):
    tuned, x = pl.autotune([pl.Config({"TILE": n}) for n in (0, 8, 16)])(increment), pt.asarray([0] * 8)
    with pt.profile() as profile:
        tuned[1](x)
    assert float(pt.sum(x)) == 8 and [(row.name, row.calls) for row in profile.report().kernels] == [("increment", 1)]


def test_explain_tunes_nothing():
    grid = Grid()
    assert "increment" in str(pt.explain(pl.autotune(TILES)(increment)[grid], pt.zeros(64), target="sm_80"))
    assert grid.seen == {32}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: pl.autotune([]), "one or more configurations"),
        (lambda x: pl.autotune([{"TILE": 4}]), "pl.Config"),
        (lambda x: pl.Config(128), "takes a dictionary"),
        (lambda x: pl.autotune(TILES)(print), "goes above @pl.kernel"),
        (lambda x: pl.autotune([pl.Config({"BLOCK": 4})])(increment), "names `BLOCK`"),
        (lambda x: pl.autotune(TILES, key=["n"])(increment), "names `n`"),
        (lambda x: pl.autotune(TILES)(increment)[1](x, TILE=4), "chooses `TILE`"),
        (lambda x: pl.autotune([pl.Config({"TILE": n}) for n in (0, -1)])(increment)[1](x), "No configuration works"),
    ],
)
def test_a_fault_is_named(fault, message):
    with pytest.raises(pl.KernelError, match=message):
        fault(x := np.zeros(4))
    assert not x.any()


def test_foreign_arrays_are_refused_under_jit():
    with pytest.raises(TraceError, match="must be launched on tensors"):
        pt.jit(lambda: pl.autotune(TILES)(increment)[1](np.zeros(4)))()
