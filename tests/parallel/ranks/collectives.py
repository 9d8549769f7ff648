"""The collectives and their derivatives, against NumPy on all ranks' data."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import parallel
from pentad.errors import ArgumentError, DTypeError, ParallelError, ShapeError, TraceError
from pentad.parallel import nccl
from support.nccl import NcclOnHost

MODES = pytest.mark.parametrize("run", [lambda f: f, pt.jit], ids=["eager", "jit"])


def cases(group):
    """Each collective, and what gives every rank's result from every rank's operand."""
    n, rank = group.size, group.rank
    return {
        "sum": (group.all_reduce, lambda xs: [xs.sum(0)] * n),
        "mean": (lambda x: group.all_reduce(x, "mean"), lambda xs: [xs.mean(0)] * n),
        "gather": (lambda x: group.all_gather(x, 1), lambda xs: [np.concatenate(xs, 1)] * n),
        "scatter": (lambda x: group.reduce_scatter(x, axis=-1), lambda xs: np.split(xs.sum(0), n, -1)),
        "all_to_all": (
            lambda x: group.all_to_all(x, 1, 0),
            lambda xs: [np.concatenate(part) for part in np.split(xs, n, 2)],
        ),
        "broadcast": (lambda x: group.broadcast(x, n - 1), lambda xs: [xs[-1]] * n),
        "ring": (lambda x: group.send_recv(x, (rank + 1) % n, (rank - 1) % n), lambda xs: np.roll(xs, 1, 0)),
    }


def operands(rng, mesh):
    return rng.normal(size=(mesh.size, 2, 2 * mesh.size)).astype(np.float32)


def close(found, expected):
    assert found.shape == np.shape(expected)
    assert_allclose(found.numpy(), expected, atol=1e-5, rtol=1e-5)


@MODES
def test_values_and_gradients(mesh, rng, run):
    """A gradient is that of the sum of all ranks' losses. Each op is linear, so its matrix gives that."""
    for ours, theirs in cases(mesh.world).values():
        xs = operands(rng, mesh)
        ys = np.array(theirs(xs))
        seeds = rng.normal(size=ys.shape).astype(np.float32)
        matrix = np.array([np.ravel(theirs(unit.reshape(xs.shape))) for unit in np.eye(xs.size)])

        def both(x, seed):
            y, pullback = pt.vjp(ours, x)
            return y, *pullback(seed)

        y, gradient = run(both)(pt.asarray(xs[mesh.rank]), pt.asarray(seeds[mesh.rank]))
        close(y, ys[mesh.rank])
        close(gradient, (matrix @ seeds.ravel()).reshape(xs.shape)[mesh.rank])


def test_the_calls_to_nccl(mesh, rng, monkeypatch):
    """With a stand-in for the library, since it needs a GPU for each rank."""
    channel, queue = mesh.world._channel, mesh.device.queue
    monkeypatch.setattr(nccl, "_library", lambda: NcclOnHost(channel.comm.Dup()))
    monkeypatch.setattr(queue, "enter", tuple, raising=False)
    monkeypatch.setattr(queue, "stream", 7, raising=False)
    group = parallel.Group(mesh.device, nccl.NcclChannel(channel.job, channel.comm.Dup(), channel.ranks, mesh.device))
    for ours, theirs in cases(group).values():
        xs = operands(rng, mesh)
        close(ours(pt.asarray(xs[mesh.rank])), theirs(xs)[mesh.rank])
    assert int(group.all_reduce(pt.asarray(1 << 40))) == mesh.size << 40
    with pytest.raises(ParallelError, match="disagree"):
        group.all_reduce(pt.asarray(np.zeros(mesh.rank, np.float32)))


def test_forward_mode_and_second_derivatives(mesh, rng):
    xs, vs = operands(rng, mesh), operands(rng, mesh)

    @pt.jit
    def product(x, v):
        return pt.jvp(pt.grad(lambda x: pt.sum(mesh.world.all_reduce(x) ** 3)), (x,), (v,))

    gradient, curvature = product(pt.asarray(xs[mesh.rank]), pt.asarray(vs[mesh.rank]))
    close(gradient, 3 * mesh.size * xs.sum(0) ** 2)
    close(curvature, 6 * mesh.size * xs.sum(0) * vs.sum(0))


def test_in_loops_branches_and_vmap(mesh, rng):
    group, xs = mesh.world, operands(rng, mesh)

    @pt.jit
    def run(x, holds):
        def looped(x):
            return pt.scan(lambda c, _: (group.all_reduce(c) + x, None), x, length=2)[0]

        y, pullback = pt.vjp(looped, x)
        return y, *pullback(x), pt.cond(holds, group.all_reduce, lambda x: x, x), pt.vmap(group.all_gather)(x)

    for holds in (True, False):
        y, gradient, chosen, mapped = run(pt.asarray(xs[mesh.rank]), pt.asarray(holds))
        close(y, (mesh.size + 1) * xs.sum(0) + xs[mesh.rank])
        close(gradient, y.numpy())  # The map is symmetric.
        close(chosen, xs.sum(0) if holds else xs[mesh.rank])
        close(mapped, np.concatenate(xs, 1))


def test_other_dtypes_and_shapes(mesh, rng):
    group = mesh.world
    numbers = rng.integers(-40, 40, (mesh.size, 4))
    for xs in (numbers.astype(np.int8), numbers << 40, numbers.astype(np.float16), numbers + 1j * numbers[::-1]):
        total = group.all_reduce(pt.asarray(xs[mesh.rank])).numpy()
        assert total.dtype == xs.dtype
        assert_array_equal(total, xs.sum(0))
    assert_array_equal(group.all_gather(pt.asarray(numbers[mesh.rank] > 0)).numpy(), numbers.ravel() > 0)
    assert float(group.all_reduce(pt.asarray(60000, dtype=pt.float16), "mean")) == 60000  # The sum would overflow.
    assert group.all_reduce(pt.asarray(np.zeros((0, 3), np.float32))).shape == (0, 3)
    xs = operands(rng, mesh)
    close(group.all_reduce(pt.asarray(xs[mesh.rank]).T[::-1]), xs.sum(0).T[::-1])
    xs[-1, 0, 0] = np.nan
    assert_array_equal(group.all_reduce(pt.asarray(xs[mesh.rank]), "max").numpy(), xs.max(0))


def test_large_operands_and_a_late_rank(mesh, rng):
    xs = rng.normal(size=(mesh.size, 300_001)).astype(np.float32)
    time.sleep(0.05 * mesh.rank)
    close(mesh.world.all_reduce(pt.asarray(xs[mesh.rank])), xs.sum(0))


def test_an_operand_that_is_under_way_is_not_overwritten(mesh, rng):
    xs = rng.normal(size=(mesh.size, 300_001)).astype(np.float32)
    state = pt.asarray(xs[mesh.rank])

    @pt.jit
    def step():
        total = mesh.world.all_reduce(state)
        state[...] = state + 1
        return total

    kept = []
    for _ in range(3):
        time.sleep(0.02 * mesh.rank)
        kept.append(step())
    for i, total in enumerate(kept):
        close(total, (xs + i).sum(0))


def test_a_sum_takes_the_memory_of_its_operand_only_if_nothing_else_needs_that(mesh, rng):
    xs = rng.normal(size=(mesh.size, 300_001)).astype(np.float32)
    x, group = pt.asarray(xs[mesh.rank]), mesh.world
    total, twice, again = pt.jit(lambda x: (group.all_reduce(y := 2 * x), y, group.all_reduce(x)))(x)
    for found, expected in ((total, 2 * xs.sum(0)), (twice, 2 * xs[mesh.rank]), (again, xs.sum(0)), (x, xs[mesh.rank])):
        close(found, expected)
    mesh.device.release_memory()
    before = mesh.device.memory_stats().allocated
    close(pt.jit(lambda x: group.all_reduce(2 * x))(x), 2 * xs.sum(0))
    assert mesh.device != "cpu" or mesh.device.memory_stats().peak - before < 1.5 * xs[0].nbytes


@MODES
def test_a_gradient_comes_back_through_a_send(mesh, rng, run):
    group, x = mesh.world, operands(rng, mesh)[0]

    def loss(x):
        if group.rank == 0:
            group.send(x * x, 1)
        return pt.sum(x * group.recv(x.shape, 0)) if group.rank == 1 else pt.asarray(0.0)

    gradient = run(pt.grad(loss))(pt.asarray(x + group.rank))
    close(gradient, {0: 2 * x * (x + 1), 1: x * x}.get(group.rank, 0 * x))


def test_a_result_that_one_rank_ignores_is_still_computed(mesh):
    @pt.jit
    def run(x):
        first = mesh.world.all_reduce(x)
        return first if mesh.rank == 0 else x, mesh.world.all_reduce(x)

    close(run(pt.asarray(np.float32([1, 2])))[1], [mesh.size, 2 * mesh.size])


@MODES
def test_ranks_that_disagree_get_an_error_and_can_go_on(mesh, run):
    group, is_odd = mesh.world, mesh.rank == 1
    x, other = pt.asarray(np.ones((2, 3), np.float32)), pt.asarray(np.ones((3, 2), np.float32))
    with pytest.raises(ParallelError, match=r"(?s)rank 0: all_reduce \(sum\) of float32\[2, 3\].*rank 1:.*\[3, 2\]"):
        run(group.all_reduce)(other if is_odd else x)
    with pytest.raises(ParallelError, match=r"rank 1: all_reduce \(sum\) of int32"):
        run(group.all_reduce)(pt.asarray(np.ones((2, 3), np.int32)) if is_odd else x)
    with pytest.raises(ParallelError, match="rank 1: all_gather"):
        run(group.all_gather if is_odd else group.all_reduce)(x)
    with pytest.raises(ParallelError, match=r"rank 1: broadcast \(root 1\)"):
        run(lambda x: group.broadcast(x, int(is_odd)))(x)
    if mesh.rank < 2:
        with pytest.raises(ParallelError, match=r"rank 1 sends nothing and expects float32\[3, 2\]"):
            run(lambda x: group.recv((3, 2), 0) if is_odd else group.send(x, 1))(x)
    with pytest.raises(ParallelError, match="rank 1: Mesh"):
        parallel.Mesh(tensor=mesh.size) if is_odd else parallel.Mesh()
    close(group.all_reduce(x), np.full((2, 3), mesh.size))


def test_bad_arguments(mesh):
    group, x = mesh.world, pt.asarray(np.ones((2, 7), np.float32))
    for error, text, call in [
        (ArgumentError, "op is one of", lambda: group.all_reduce(x, "product")),
        (DTypeError, "no mean of int64", lambda: group.all_reduce(pt.asarray([1]), "mean")),
        (ShapeError, "evenly among", lambda: group.reduce_scatter(x, axis=1)),
        (ArgumentError, "group's ranks are 0 to", lambda: group.broadcast(x, mesh.size)),
        (ArgumentError, "this rank itself", lambda: group.send(x, mesh.rank)),
        (TraceError, "barrier cannot be under", pt.jit(group.barrier)),
        (TraceError, "cannot map over what is sent", lambda: pt.vmap(lambda x: group.send_recv(x, 0, 0))(x)),
        (ArgumentError, "mpiexec -n 35", lambda: parallel.Mesh(5, 7)),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_the_mesh_shares_the_cores_and_the_random_state(mesh):
    pt.random.seed(mesh.rank)
    drawn = pt.random.uniform((64,))
    with pytest.warns(UserWarning, match="drawn different random numbers"):
        parallel.Mesh()
    masks = mesh.world.all_gather(pt.nn.functional.dropout(drawn * 0 + 1)[None]).numpy()
    assert len({mask.tobytes() for mask in masks}) == mesh.size
    draws = mesh.world.all_gather(pt.random.uniform((64,))[None]).numpy()
    assert len({each.tobytes() for each in draws}) == 1
