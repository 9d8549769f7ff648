"""Data and pipeline parallelism, and checkpoints: against one process that has the whole batch and model."""

import json
import runpy
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn, optim, parallel
from pentad.errors import ArgumentError, CheckpointError, ParallelError, ShapeError
from pentad.nn.functional import cross_entropy, mse_loss
from pentad.saving import file
from support.jobs import ROOT

WIDTH = 6


def network(layers=3):
    pt.random.seed(1)
    return nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(layers)))


def batch_for(mesh, rng):
    return tuple(pt.asarray(x) for x in rng.normal(size=(2, 8 * mesh.size, WIDTH)).astype(np.float32))


def loss_of(model, x, y):
    return mse_loss(model(x), y)


whole_gradients = pt.jit(pt.value_and_grad(loss_of))


def assert_close(found, expected):
    """`found` may be of a part of the model."""
    assert found
    for name, x in found.items():
        assert_allclose(x.numpy(), expected[name].numpy(), rtol=1e-4, atol=2e-6, err_msg=name)


def stepper(model, optimizer, mesh=None, **options):
    @pt.jit
    def step(*batch):
        gradients = pt.grad(loss_of)(model, *(parallel.split_batch(batch, mesh) if mesh else batch))
        optimizer.update(parallel.average_gradients(gradients, mesh, **options) if mesh else gradients)

    return step


def moments_of(optimizer):
    return sum(x.size for name, x in optimizer.state_dict().items() if name.endswith("exp_avg"))


# Data


@pytest.mark.parametrize("is_sharded", [False, True])
def test_data_parallel_steps(mesh, rng, is_sharded):
    ours, whole = network(), network()
    optimizer = optim.Adam(ours, 0.01)
    if is_sharded:
        parallel.shard_optimizer(optimizer, mesh)
    steps = stepper(ours, optimizer, mesh, bucket_bytes=160), stepper(whole, optim.Adam(whole, 0.01))
    for _ in range(4):
        batch, before = batch_for(mesh, rng), ours.state_dict()
        kept = {name: x.numpy() for name, x in before.items()}
        for step in steps:
            step(*batch)
        np.testing.assert_equal({name: x.numpy() for name, x in before.items()}, kept)
    assert_close(ours.state_dict(), whole.state_dict())
    weights = mesh.data.all_gather(ours[0][0].weight[None]).numpy()
    assert (weights == weights[0]).all()
    total = 3 * (WIDTH + 1) * WIDTH
    if is_sharded:
        assert sum(mesh.data._values("sizes", moments_of(optimizer))) == total
    assert moments_of(optimizer) <= (total / mesh.size + WIDTH**2 if is_sharded else total)


def test_buckets_start_before_the_backward_pass_ends(mesh, rng):
    model = network()
    step = stepper(model, optim.SGD(model, 0.1), mesh, bucket_bytes=160)
    step(*batch_for(mesh, rng))
    ((compiled,),) = step._traces.values()
    vertices = compiled._executable._graph.vertices
    kinds = [vertex.kind.name for vertex in vertices]
    products = [
        i for i, v in enumerate(vertices) if v.program and any(x.op.label() == "matmul" for x in v.program.nodes)
    ]
    issues = [i for i, kind in enumerate(kinds) if kind == "Issue"]
    assert len(issues) == 3 and issues[1] < products[-1] < kinds.index("Wait")
    # And the weights are updated where they lie.
    places = [x._data.address for x in model.parameters()]
    step(*batch_for(mesh, rng))
    assert [x._data.address for x in model.parameters()] == places


def test_gradients_in_another_order_are_refused(mesh):
    gradients = [pt.zeros((2, 3)), pt.zeros((3, 2))]
    with pytest.raises(ParallelError, match="disagree"):
        parallel.average_gradients(gradients[:: 1 if mesh.rank else -1], mesh)
    gradients = {"a": pt.zeros((2, 3)), "b": pt.zeros((2, 3))}
    with pytest.raises(ParallelError, match="disagree"):
        parallel.average_gradients({name: gradients[name] for name in ("ab" if mesh.rank else "ba")}, mesh)


def test_replicas_from_different_seeds_are_refused(mesh, rng):
    pt.random.seed(mesh.rank)
    model, batch = nn.Sequential(nn.Linear(WIDTH, WIDTH)), batch_for(mesh, rng)
    pt.random.seed(0)
    with pytest.raises(ParallelError, match=r"`0\.weight` differs among the ranks along the data axis"):
        stepper(model, optim.SGD(model, 0.1), mesh)(*batch)
    gradients = {name: x + mesh.rank for name, x in whole_gradients(model, *batch)[1].items()}
    with pytest.raises(ParallelError, match="same seed"):
        parallel.average_gradients(gradients, mesh)
    model.load_state_dict({name: mesh.data.broadcast(x) for name, x in model.state_dict().items()})
    assert parallel.average_gradients(gradients, mesh).keys() == gradients.keys()


def labelled_batch(mesh, rng, ignored):
    labels = rng.integers(WIDTH, size=8 * mesh.size)
    labels[ignored] = -100
    return batch_for(mesh, rng)[0], pt.asarray(labels)


@pytest.mark.parametrize("run", [pt.jit, lambda f: f])
def test_a_mean_of_means_over_different_counts_is_refused(mesh, rng, run):
    def gradients(x, y):
        return pt.grad(lambda m: cross_entropy(m(x), y))(model)

    model, even = network(1), labelled_batch(mesh, rng, slice(0, None, 8))
    step = run(lambda x, y: parallel.average_gradients(gradients(*parallel.split_batch((x, y), mesh)), mesh))
    compiled = pt.jit(gradients)
    expected = compiled(*even)
    if mesh.rank == 0:  # A gradient that one rank takes for itself does not count.
        gradients(*parallel.split_batch(even, mesh))
    assert_close(parallel.average_gradients(compiled(*even), mesh), expected)
    assert_close(step(*even), expected)
    with pytest.raises(ParallelError, match=r'ranks count different numbers of labels.*reduction="sum"'):
        step(*labelled_batch(mesh, rng, slice(5)))
        mesh.device.synchronize()


def test_a_sum_over_the_mean_count_gives_the_whole_batchs_gradient(mesh, rng):
    @pt.jit
    def step(x, y):
        count = mesh.data.all_reduce(pt.sum(y != -100, dtype=pt.float32), "mean")
        gradients = pt.grad(lambda m: cross_entropy(m(x), y, reduction="sum") / count)(model)
        return parallel.average_gradients(gradients, mesh)

    model, (x, y) = network(1), labelled_batch(mesh, rng, slice(5))
    found = step(*parallel.split_batch((x, y), mesh))
    assert_close(found, pt.jit(pt.grad(lambda m: cross_entropy(m(x), y)))(model))


def test_local_steps(mesh, rng):
    model = network()
    states = [{name: rng.normal(size=x.shape) for name, x in model.state_dict().items()} for _ in range(mesh.size)]
    model.load_state_dict(states[mesh.rank])
    parallel.average_parameters(model, mesh)
    for name, x in model.state_dict().items():
        assert_allclose(x.numpy(), np.mean([state[name] for state in states], 0), atol=1e-6)


def test_synchronised_batch_norm(mesh, rng):
    """The ranks have 1, 2, 3... rows, far from 0."""
    edges = np.cumsum(range(mesh.size + 1))
    x, seed = rng.normal(size=(2, edges[-1], 3, 5)).astype(np.float32) + np.float32([100, 0]).reshape(2, 1, 1, 1)
    own, layer = slice(*edges[mesh.rank : mesh.rank + 2]), parallel.sync_batch_norm(nn.BatchNorm1d(3), mesh)

    @pt.jit
    def run(x, seed):
        y, pullback = pt.vjp(lambda layer, x: layer(x), layer, x)
        gradients, of_input = pullback(seed)
        return y, of_input, mesh.data.all_reduce(gradients["weight"])

    def mean(x):
        return x.mean((0, 2), keepdims=True, dtype=float)

    deviation = np.sqrt(mean((x - mean(x)) ** 2) + 1e-5)
    y = (x - mean(x)) / deviation
    expected = y[own], ((seed - mean(seed) - y * mean(seed * y)) / deviation)[own], (seed * y).sum((0, 2))
    for found, each in zip(run(pt.asarray(x[own]), pt.asarray(seed[own])), expected, strict=True):
        assert_allclose(found.numpy(), each, atol=2e-4)
    assert_allclose(layer.running_mean.numpy(), 0.1 * mean(x).ravel(), rtol=1e-5)
    assert_allclose(layer.running_var.numpy(), 0.9 + 0.1 * x.var((0, 2), ddof=1, dtype=float), rtol=1e-4)


@pytest.mark.parametrize("rows", [1, 7, 12])
def test_inference_splits_any_batch(mesh, rng, rows):
    x, seen = rng.normal(size=(rows, 3)).astype(np.float32), []
    result = parallel.map_batch(lambda x: seen.append(len(x)) or {"twice": 2 * x}, mesh)(pt.asarray(x))
    assert_array_equal(result["twice"].numpy(), 2 * x)
    assert seen == [-(-rows // mesh.size)]
    with pytest.raises(ShapeError, match="cannot share a batch of 7"):
        parallel.split_batch(np.zeros((7, 3)), mesh)


# Pipelines


@pytest.fixture
def stages(mesh):
    return parallel.Mesh(pipeline=mesh.size)


@pytest.mark.parametrize("run, micro_batches", [(pt.jit, 1), (pt.jit, 4), (lambda f: f, 4)])
def test_a_pipeline(stages, rng, run, micro_batches):
    whole, (x, y), rank = network(stages.size), batch_for(stages, rng), stages.rank
    stage = network(stages.size)[rank : rank + 1]
    pipeline = parallel.Pipeline(stage, stages, micro_batches)
    loss, gradients = run(lambda x, y: pipeline.value_and_grad(mse_loss, x, y))(x, y)
    expected, expected_gradients = whole_gradients(whole, x, y)
    assert_allclose(float(loss), float(expected), rtol=1e-5)
    assert_close(gradients, expected_gradients)

    output = run(pipeline)(x)
    assert (output is None) == (rank < stages.size - 1)
    if output is not None:
        assert_allclose(float(np.mean((output.numpy() - y.numpy()) ** 2)), float(expected), rtol=1e-5)
    norm = np.linalg.norm(np.concatenate([each.numpy().ravel() for each in expected_gradients.values()]))
    assert_allclose(float(pt.jit(parallel.clip_grad_norm)(stage, gradients, 0.1)[1]), norm, rtol=1e-5)


def test_a_pipeline_alternates_and_keeps_few_activations(stages):
    """By the allocator's peak, with micro-batches of one size."""
    stage, peaks, rows = network(stages.size)[stages.rank : stages.rank + 1], [], 20_000
    for count in (stages.size + 1, 4 * stages.size):
        pipeline, x = parallel.Pipeline(stage, stages, count), pt.asarray(np.ones((count * rows, WIDTH), np.float32))
        step = pt.jit(lambda x: pipeline.value_and_grad(mse_loss, x, x))
        stages.device.release_memory()
        before = stages.device.memory_stats().allocated
        step(x)
        peaks.append((stages.device.memory_stats().peak - before) / (4 * rows * WIDTH))
    assert peaks[1] < peaks[0] + 2, peaks


@pytest.mark.parametrize("run", [pt.jit, lambda f: f])
def test_noise_in_one_stage_leaves_the_ranks_drawing_the_same_batches(stages, rng, run):
    class Noisy(nn.Module):
        def forward(self, x):
            return x + pt.random.normal(x.shape) if stages.rank == 1 else x

    pt.random.seed(2)
    stage = nn.Sequential({f"linear{stages.rank}": nn.Linear(WIDTH, WIDTH), "noise": Noisy()})
    pipeline, batch = parallel.Pipeline(stage, stages, 1), batch_for(stages, rng)
    step = run(lambda x, y: pipeline.value_and_grad(mse_loss, x, y))
    assert float(step(*batch)[0]) != float(step(*batch)[0])
    run(pipeline)(batch[0])
    drawn = stages.world.all_gather(pt.random.uniform((64,))).numpy().reshape(stages.size, -1)
    assert (drawn == drawn[0]).all()


def test_stages_must_agree(stages):
    with pytest.raises(ArgumentError, match="each have a `weight`"):
        parallel.Pipeline(nn.Linear(WIDTH, WIDTH), stages, 2)
    with pytest.raises(ParallelError, match="rank 1: Pipeline of 3 micro-batches"):
        parallel.Pipeline(nn.Linear(WIDTH, WIDTH), stages, 2 + stages.rank)


def test_an_overflow_in_one_stage_skips_the_step_of_all(stages):
    stage = network(stages.size)[stages.rank : stages.rank + 1]
    parallel.Pipeline(stage, stages, 1)
    gradients = {name: x + (np.inf if stages.rank == 1 else 0) for name, x in stage.named_parameters()}
    optimizer = optim.SGD(stage, 0.1)
    assert not pt.jit(optim.GradScaler().update)(optimizer, gradients) and optimizer.steps == 0


def test_a_weight_that_the_ends_of_a_sequential_share_stays_tied(stages, rng, folder):
    def tied_network():
        model = network(stages.size)
        model[-1][0].weight = model[0][0].weight
        return model

    whole, (x, y), own = tied_network(), batch_for(stages, rng), slice(stages.rank, stages.rank + 1)
    with pytest.raises(ArgumentError, match=r"each have a `0\.0\.weight`"):
        parallel.Pipeline(tied_network()[own], stages, 1)
    stage = tied_network()[own][:]  # A slice of a slice still knows the whole.
    pipeline = parallel.Pipeline(stage, stages, 1, tied=["0.0.weight"])
    assert_close(pt.jit(lambda x, y: pipeline.value_and_grad(mse_loss, x, y))(x, y)[1], whole_gradients(whole, x, y)[1])
    parallel.save_checkpoint(folder / "run", stages, model=stage)
    pt.load_checkpoint(folder / "run", model=tied_network())


def test_a_frozen_stage_counts_and_skips_steps_with_the_others(stages):
    stage = network(stages.size)[stages.rank : stages.rank + 1]
    parallel.Pipeline(stage, stages, 1)
    for parameter in stage.parameters():
        parameter.requires_grad = stages.rank > 0
    optimizer, scaler = optim.SGD(stage, 0.1), optim.GradScaler(init_scale=8)
    update = pt.jit(scaler.update)
    for added in (0, np.inf):
        update(optimizer, {name: x + added for name, x in stage.named_parameters() if x.requires_grad})
    assert (optimizer.steps, scaler.get_scale()) == (1, 4)


# Checkpoints


def arrays(*parts):
    return [{name: x.numpy() for name, x in part.state_dict().items()} for part in parts]


def test_a_checkpoint_moves_between_meshes_and_one_process(mesh, stages, rng, folder):
    """From sharded state, through a pipeline and through split layers, to one process."""
    model, whole, path = network(stages.size), network(stages.size), folder / "run"
    optimizer, whole_optimizer, batch = optim.Adam(model, 0.01), optim.Adam(whole, 0.01), batch_for(mesh, rng)
    parallel.shard_optimizer(optimizer, mesh)
    stepper(model, optimizer, mesh)(*batch)
    parallel.save_checkpoint(path, mesh, model=model, optimizer=optimizer, step=1)
    following = pt.random.uniform((64,)).numpy()
    assert pt.load_checkpoint(path, model=whole, optimizer=whole_optimizer) == {"step": 1}
    expected = arrays(whole, whole_optimizer)
    np.testing.assert_equal(expected[0], arrays(model)[0])
    np.testing.assert_equal({name: expected[1][name] for name in optimizer.state_dict()}, arrays(optimizer)[0])

    split = parallel.Mesh(tensor=mesh.size)
    layers = [(parallel.ColumnParallelLinear, parallel.RowParallelLinear)[i % 2] for i in range(mesh.size)]
    stage = network(stages.size)[stages.rank : stages.rank + 1]
    parallel.Pipeline(stage, stages, 1)
    for other, part in (
        (stages, stage),
        (split, nn.Sequential(*(nn.Sequential(f(WIDTH, WIDTH, split)) for f in layers))),
    ):
        parts = {"model": part, "optimizer": optim.Adam(part)}
        assert parallel.load_checkpoint(path, other, **parts) == {"step": 1}
        parallel.save_checkpoint(path, other, **parts, step=1)
        with pytest.raises(CheckpointError, match=r"Use parallel\.save_checkpoint"):
            pt.save_checkpoint(path, **parts)
    assert_array_equal(pt.random.uniform((64,)).numpy(), following)
    assert len(list(folder.iterdir())) == 2

    parts = {"model": (last := network(stages.size)), "optimizer": optim.Adam(last)}
    pt.load_checkpoint(path, **parts)
    np.testing.assert_equal(arrays(*parts.values()), expected)


def test_a_save_that_fails_on_one_rank_leaves_the_last_checkpoint(mesh, folder, monkeypatch):
    split, path = parallel.Mesh(tensor=mesh.size), folder / "run"
    layer = parallel.ColumnParallelLinear(WIDTH, WIDTH, split)
    parallel.save_checkpoint(path, split, model=layer, step=1)
    with pytest.raises(CheckpointError, match="it is a folder"):
        parallel.save_checkpoint(folder, split, model=layer)
    if mesh.rank == 1:
        monkeypatch.setattr(file, "save_file", mock.Mock(side_effect=OSError(28, "No space left on device")))
    with pytest.raises(CheckpointError, match="No space left"):
        parallel.save_checkpoint(path, split, model=layer, step=2)
    assert parallel.load_checkpoint(path, split, model=layer) == {"step": 1} and len(list(folder.iterdir())) == 2


def test_on_the_same_mesh_each_rank_resumes_its_own_dropout(mesh, folder):
    ones = pt.ones((1, 64))
    nn.functional.dropout(ones)
    parallel.save_checkpoint(folder / "run", mesh)
    mask = nn.functional.dropout(ones).numpy()
    parallel.load_checkpoint(folder / "run", mesh)
    assert_array_equal(nn.functional.dropout(ones).numpy(), mask)


def test_the_checkpoint_of_one_process_loads_into_split_layers(mesh, folder):
    whole, split = nn.Linear(WIDTH, WIDTH), parallel.Mesh(tensor=mesh.size)
    pt.save_checkpoint(path := folder / f"whole-{mesh.rank}", model=whole)
    parallel.load_checkpoint(path, split, model=(layer := parallel.ColumnParallelLinear(WIDTH, WIDTH, split)))
    assert_array_equal(split.tensor.all_gather(layer.weight).numpy(), whole.weight.numpy())


@pytest.mark.parametrize(
    "fault, message",
    [("absent", "There is no file"), ("changed", "damaged"), ("newer", "version 2 of the sharded"), ("wider", "shape")],
)
def test_a_faulty_checkpoint_stops_all_ranks_and_changes_nothing(mesh, folder, fault, message):
    split, path = parallel.Mesh(tensor=mesh.size), folder / "run"
    parallel.save_checkpoint(path, split, model=parallel.ColumnParallelLinear(WIDTH, WIDTH, split))
    if mesh.rank == 0:
        (shard,) = folder.glob("*/rank-00001.safetensors")
        if fault == "absent":
            shard.unlink()
        elif fault == "changed":
            shard.write_bytes(shard.read_bytes()[:-4] + b"1234")
        elif fault == "newer":
            contents = json.dumps(file.read(path)[0]).replace('"version": 1', '"version": 2')
            file.write(path, json.loads(contents), {})
    mesh.world.barrier()
    layer = parallel.ColumnParallelLinear(WIDTH + (fault == "wider"), WIDTH, split)
    before = arrays(layer)
    with pytest.raises(CheckpointError, match=message):
        parallel.load_checkpoint(path, split, model=layer)
    np.testing.assert_equal(arrays(layer), before)


# The examples


def test_the_parameter_server_learns(mesh):
    explained = runpy.run_path(str(ROOT / "examples" / "parameter_server.py"))["main"]()
    assert explained > 0.9 if mesh.rank == 0 else explained is None
