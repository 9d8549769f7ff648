"""A schedule shares its arena among temporaries that are never alive together, and plans run it."""

import itertools

import numpy as np
import pytest

from pentad import lang as pl
from pentad.lang.specialize import tile_template
from pentad.runtime.launch import ARENA, Launch, Schedule
from pentad.runtime.view import Scalar, View
from support.launching import Bench


def using(*views, programs=1):
    return Launch(None, (programs, 1, 1), views)


@pytest.mark.parametrize("seed", range(5))
def test_temporaries_that_are_alive_together_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    views = [View.empty((size,), pl.int8) for size in rng.choice([0, 1, 256, 257, 3000], 60).tolist()]
    used = [rng.integers(i, i + 10, 3).tolist() for i in range(50)]
    schedule = Schedule([using(*(views[i] for i in three)) for three in used], [])
    lives = {i: [now for now, three in enumerate(used) if i in three] for i in itertools.chain(*used)}
    for now in range(len(used)):
        taken = np.zeros(schedule.arena_bytes, bool)
        for view in (views[i] for i, life in lives.items() if life[0] <= now <= life[-1]):
            entry, start = schedule.word(view)
            assert entry == ARENA and start % 256 == 0 and start + view.size <= len(taken)
            assert not taken[start : start + view.size].any()
            taken[start : start + view.size] = True


def test_a_chain_needs_room_for_two_and_an_empty_launch_for_none():
    views = [View.empty((1024,), pl.int8) for _ in range(20)]
    launches = [using(*pair) for pair in itertools.pairwise(views)]
    assert Schedule([*launches, using(*views, programs=0)], []).arena_bytes == 2048


@tile_template
def add(x, number, out):
    start = pl.program_id(0) * 64
    assert number >= 0, "a negative number"
    pl.store(out, start, pl.load(x, start, (64,)) + number)


def chain(bench, links, size):
    """A plan that adds a number `links` times, reversing the order each time."""
    views, number = [View.empty((size,), pl.int32) for _ in range(links + 1)], Scalar(pl.int32)
    launches = [
        add.bind(bench.target, pl.cdiv(size, 64), x.slice([size - 1], [size], [-1]), number, out)
        for x, out in itertools.pairwise(views)
    ]
    return bench.device.plan(Schedule(launches, [views[0].source, views[-1].source, number]))


def run(bench, plan, x, number):
    source, result, out = bench.device.allocate(x.nbytes), bench.device.allocate(x.nbytes), np.empty_like(x)
    bench.device.queue.upload(source.address, x)
    plan.run([source.address, result.address, pl.int32.encode(number)])
    bench.device.queue.download(out, result.address)
    return out, source, result


@pytest.mark.parametrize("links", [1, 5])
def test_a_plan_follows_new_addresses_numbers_and_a_moved_arena(device, rng, links):
    bench, kept = Bench(device), []
    plan = chain(bench, links, 997)
    for number in (1, 2, 2):
        kept.append(run(bench, plan, x := rng.integers(0, 99, 997, np.int32), number))
        np.testing.assert_array_equal(kept[-1][0], x[::-1] + links * number)
        bench.device.queue.arena(number << 24)


def test_a_plan_runs_again_after_a_failed_check(device):
    bench, x = Bench(device), np.zeros(3, np.int32)
    plan = chain(bench, 3, 3)
    with pytest.raises(pl.KernelError, match="a negative number"):
        run(bench, plan, x, -1)
    assert run(bench, plan, x, 2)[0].tolist() == [6, 6, 6]
