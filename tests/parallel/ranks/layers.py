"""Tensor parallelism: each split layer against the whole one, from the same seed."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn, parallel
from pentad.errors import ArgumentError, CheckpointError, IndexingError, ParallelError, ShapeError
from pentad.nn import functional
from pentad.nn.shards import placement


@pytest.fixture
def mesh(mesh):
    return parallel.Mesh(tensor=mesh.size)


def own_part(parameter, whole):
    shard = placement(parameter).shard
    return shard.of(whole.numpy(), np.reshape) if shard else whole.numpy()


def assert_same(make_split, make_whole, loss_of_split, loss_of_whole, x):
    """The first weights to the bit, and then the loss, the result, and the gradients of the weights and the input."""
    found = []
    for make, loss in ((make_split, loss_of_split), (make_whole, loss_of_whole)):
        pt.random.seed(3)
        model = make()
        argnums = (0, 1) if x.dtype.kind == "f" else (0,)
        found.append((model, *pt.jit(pt.value_and_grad(loss, argnums, has_aux=True))(model, pt.asarray(x))))
    (split, values, gradients), (whole, expected, expected_gradients) = found
    for ours, theirs in zip([*values, *gradients[1:]], [*expected, *expected_gradients[1:]], strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-4, atol=1e-5)
    assert gradients[0].keys() == expected_gradients[0].keys()
    for name, parameter in split.named_parameters():
        assert_array_equal(parameter.numpy(), own_part(parameter, whole.state_dict()[name]))
        assert_allclose(gradients[0][name].numpy(), own_part(parameter, expected_gradients[0][name]), 1e-4, 1e-5)


def squares(model, x):
    return pt.sum((y := model(x)) * y), y


def test_linear_layers(mesh, rng):
    """The widths are uneven, so the last rank has fewer."""

    def split():
        return nn.Sequential(
            parallel.ColumnParallelLinear(5, 11, mesh),
            parallel.RowParallelLinear(11, 5, mesh),
            parallel.ColumnParallelLinear(5, 11, mesh, gather_output=True),
            parallel.RowParallelLinear(11, 5, mesh, input_is_parallel=False),
        )

    def whole():
        return nn.Sequential(nn.Linear(5, 11), nn.Linear(11, 5), nn.Linear(5, 11), nn.Linear(11, 5))

    assert_same(split, whole, squares, squares, rng.normal(size=(6, 5)).astype(np.float32))


def test_convolutions(mesh, rng):
    def split():
        return nn.Sequential(
            parallel.ColumnParallelConv2d(5, 5, 3, mesh, padding=1),
            parallel.RowParallelConv2d(5, 5, 3, mesh, padding=1),
            parallel.ColumnParallelConv2d(5, 5, 3, mesh, padding=1, gather_output=True),
            parallel.RowParallelConv2d(5, 5, 3, mesh, padding=1, input_is_parallel=False),
        )

    def whole():
        return nn.Sequential(*(nn.Conv2d(5, 5, 3, padding=1) for _ in range(4)))

    assert_same(split, whole, squares, squares, rng.normal(size=(2, 5, 4, 4)).astype(np.float32))


def test_attention(mesh, rng):
    heads = 2 * mesh.size
    assert_same(
        lambda: parallel.ParallelSelfAttention(4 * heads, heads, mesh),
        lambda: nn.MultiheadAttention(4 * heads, heads, batch_first=True),
        lambda model, x: squares(lambda x: model(x), x),
        lambda model, x: squares(lambda x: model(x, x, x, need_weights=False)[0], x),
        rng.normal(size=(2, 5, 4 * heads)).astype(np.float32),
    )


def test_an_embedding(mesh, rng):
    numbers = rng.integers(11, size=(4, 9))
    assert_same(
        lambda: parallel.VocabParallelEmbedding(11, 4, mesh, padding_idx=9),
        lambda: nn.Embedding(11, 4, padding_idx=9),
        squares,
        squares,
        numbers,
    )
    with pytest.raises(IndexingError):  # No rank has that row, and all say so.
        parallel.VocabParallelEmbedding(11, 4, mesh)(pt.asarray(numbers + 2)).numpy()


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_cross_entropy(mesh, rng, smoothing):
    logits, labels = 30 * rng.normal(size=(6, 11)) + 1e3, np.array([0, 10, -100, 5, 7, 8])
    logits[1, :8] = logits[1, :8] if smoothing else -np.inf  # All of a rank's classes are ruled out.
    logits = logits.astype(np.float32)
    own = slice(mesh.rank * -(-11 // mesh.size), (mesh.rank + 1) * -(-11 // mesh.size))

    def loss(x):
        return parallel.vocab_parallel_cross_entropy(x, pt.asarray(labels), 11, mesh, label_smoothing=smoothing)

    value, gradient = pt.jit(pt.value_and_grad(loss))(pt.asarray(logits[:, own].copy()))
    wide, counted = logits.astype(float), (labels >= 0)[:, None]
    logs = wide - np.logaddexp.reduce(wide, 1, keepdims=True)
    aimed = counted * ((1 - smoothing) * (labels[:, None] == np.arange(11)) + smoothing / 11)
    assert_allclose(float(value), -(aimed * np.where(aimed, logs, 0)).sum() / 5, rtol=1e-5)
    assert_allclose(gradient.numpy(), (counted * np.exp(logs) - aimed)[:, own] / 5, atol=1e-6)


def test_a_rank_never_holds_the_whole(mesh):
    for make in (
        lambda: parallel.ColumnParallelLinear(512, 2048 * mesh.size, mesh, bias=False),
        lambda: parallel.RowParallelLinear(2048 * mesh.size, 512, mesh, bias=False),
        lambda: parallel.VocabParallelEmbedding(2048 * mesh.size, 512, mesh),
    ):
        layer, held, peak = measured(mesh.device, make)
        assert 4 * layer.weight.size == 4 << 20 <= held <= peak < 1.01 * (4 << 20)


GPT = {"vocab_size": 1536, "n_positions": 8, "n_embd": 192, "n_head": 12}


def measured(device, make):
    """What it makes, the bytes that this takes, and the most that it took on the way."""
    gc.collect()
    device.release_memory()
    before, made = device.memory_stats().allocated, make()
    gc.collect()
    return made, device.memory_stats().allocated - before, device.memory_stats().peak - before


@pytest.mark.parametrize("axis", ["tensor", "pipeline"])
def test_a_gpt_is_created_and_loaded_in_parts(mesh, folder, axis):
    def create(mesh):
        pt.random.seed(0)
        return pt.models.create("gpt2", mesh=mesh, n_layer=layers, **GPT)

    mesh, layers = parallel.Mesh(**{axis: mesh.size}), mesh.size
    whole, size, _ = measured(mesh.device, lambda: create(None))
    if mesh.rank == 0:
        pt.models.save(whole, folder)
    mesh.world.barrier()
    for make in (lambda: create(mesh), lambda: pt.models.load(folder, mesh=mesh)):
        part, held, peak = measured(mesh.device, make)
        for name, parameter in part.named_parameters():
            assert_array_equal(parameter.numpy(), own_part(parameter, whole.state_dict()[name]))
        if axis == "tensor":
            print(f"\nOf {mesh.size} ranks, one holds {held / size:.1%} of a GPT, and {peak / size:.1%} at its peak")
            assert held < 1.05 * size / mesh.size and peak < 1.5 * size / mesh.size
        else:
            assert len(part.transformer.h) == 1 and peak < 0.9 * size


def test_split_heads_drop_apart_and_the_rest_together(mesh):
    with parallel.layers.own_dropout(mesh.tensor):
        inside = functional.dropout(pt.ones((1, 64)))
    outside = functional.dropout(pt.ones((1, 64)))
    kinds = [len({row.tobytes() for row in mesh.world.all_gather(x).numpy()}) for x in (inside, outside)]
    assert kinds == [mesh.size, 1]


def test_dropout_over_uneven_widths_leaves_the_ranks_in_step(mesh):
    functional.dropout(pt.ones((1, 64 if mesh.rank else 32)))
    masks = [mesh.world.all_gather(functional.dropout(pt.ones((1, 64)))).numpy() for _ in range(2)]
    assert all((each == each[0]).all() for each in masks) and (masks[0] != masks[1]).any()


def around(mesh, between, joined=False):
    width = 4 * mesh.size
    column = parallel.ColumnParallelLinear(5, width, mesh, gather_output=joined)
    row = parallel.RowParallelLinear(width, 5, mesh, input_is_parallel=not joined)
    return nn.Sequential(nn.LayerNorm(5), column, between(width if joined else 4), row)


def total(model, x):
    return pt.sum(model(x))


@pytest.mark.parametrize("run", [pt.jit, lambda f: f])
@pytest.mark.parametrize("between", [nn.LayerNorm, nn.BatchNorm1d, nn.PReLU])
def test_a_whole_parameter_between_split_layers_is_refused(mesh, run, between):
    with pytest.raises(ParallelError, match=r"`2\.(weight|bias)` is not split.*gather_output=True"):
        run(pt.grad(total))(around(mesh, between), pt.ones((6, 5)))


@pytest.mark.parametrize("run", [pt.jit, lambda f: pt.grad(lambda x: pt.sum(f(x)))])
def test_a_function_that_mixes_split_features_is_refused(mesh, run):
    def by_head(x, heads):
        return pt.reshape(functional.softmax(pt.reshape(x, (6, 2, heads, -1)), -1), x.shape)

    def through(between):
        return run(lambda x: row(between(functional.gelu(column(x)))))(pt.ones((6, 2, 5)))

    _, column, _, row = around(mesh, nn.Identity)
    for mixes in (
        lambda x: functional.softmax(x, -1),
        lambda x: functional.layer_norm(x, 4),
        lambda x: x - pt.mean(x.mT, axis=1)[..., None],
    ):
        with pytest.raises(ParallelError, match=r"(?s)only this rank's features.*layers\.py"):
            through(mixes)
    for is_right in (
        lambda x: functional.softmax(x, 1),
        lambda x: by_head(x, 2),
        lambda x: by_head(x, 1),
        lambda x: x - mesh.tensor.all_reduce(pt.mean(x, axis=-1, keepdims=True), "mean"),
    ):
        assert np.isfinite(through(is_right).numpy()).all()
    first = parallel.ColumnParallelConv2d(1, 2 * mesh.size, 1, mesh)
    second = parallel.RowParallelConv2d(2 * mesh.size, 1, 1, mesh)
    with pytest.raises(ParallelError, match="only this rank's features"):
        run(lambda x: second(functional.softmax(first(x), 1)))(pt.ones((2, 1, 3, 3)))


@pytest.mark.parametrize("run", [pt.jit, lambda f: f])
def test_it_is_refused_in_a_models_gradient_too(mesh, run):
    with pytest.raises(ParallelError, match="only this rank's features"):
        run(pt.grad(total))(around(mesh, lambda _: nn.Softmax(-1)), pt.ones((6, 5)))


def test_a_ranks_only_feature_may_be_spread_along_a_softmax(mesh):
    """As with one head on each rank, and a bias or a temperature for each head."""
    temperature, row = parallel.ColumnParallelLinear(5, mesh.size, mesh), around(mesh, nn.Identity)[3]
    found = pt.jit(lambda x: row(functional.softmax(x[:, :4] * temperature(x), -1)))(pt.ones((6, 5)))
    assert_allclose(found.numpy(), row(pt.full((6, 4), 0.25)).numpy(), atol=1e-6)


def test_an_earlier_steps_loss_over_split_classes_is_no_mistake(mesh):
    classes, tokens = 3 * mesh.size, pt.asarray([0, 2, 1])
    table = parallel.VocabParallelEmbedding(classes, 4, mesh)

    def loss(table):
        logits = functional.linear(parallel.layers.fanned_out(table(tokens), mesh.tensor), table.weight)
        return parallel.vocab_parallel_cross_entropy(logits, tokens, classes, mesh)

    @pt.jit
    def before_and_after():
        first, gradients = pt.value_and_grad(loss)(table)
        table.weight[...] = table.weight - 0.01 * gradients["weight"]
        return first, loss(table)

    before, after = map(float, before_and_after())
    assert after < before


def test_a_norm_between_joined_layers_follows_the_whole_model(mesh, rng):
    def whole():
        return nn.Sequential(nn.LayerNorm(5), nn.Linear(5, width), nn.LayerNorm(width), nn.Linear(width, 5))

    def loss(model, x):  # The first norm is in one body with the collective that follows it.
        return squares(lambda x: model[2:](pt.checkpoint(model[:2])(x)), x)

    width, x = 4 * mesh.size, rng.normal(size=(6, 5)).astype(np.float32)
    assert_same(lambda: around(mesh, nn.LayerNorm, joined=True), whole, loss, squares, x)


def test_statistics_between_split_layers_are_not_saved_as_one_ranks(mesh, folder):
    model = around(mesh, lambda width: nn.BatchNorm1d(width, affine=False))
    parallel.save_checkpoint(folder / "run", mesh, model=model, step=1)
    model[2].running_mean[...] = mesh.rank
    with pytest.raises(CheckpointError, match=r"`model\.2\.running_mean` differs"):
        parallel.save_checkpoint(folder / "run", mesh, model=model, step=2)
    assert parallel.load_checkpoint(folder / "run", mesh, model=model) == {"step": 1}


def test_whole_weights_from_different_seeds_are_refused(mesh):
    pt.random.seed(mesh.rank)
    model = around(mesh, nn.Identity)
    pt.random.seed(0)
    with pytest.raises(ParallelError, match=r"`3\.bias` differs among the ranks along the tensor axis"):
        pt.jit(pt.grad(total))(model, pt.ones((6, 5)))


def test_bad_arguments(mesh):
    with pytest.raises(ArgumentError, match="too few to split"):
        parallel.ColumnParallelLinear(4, 1, mesh)
    with pytest.raises(ArgumentError, match="share evenly"):
        parallel.ParallelSelfAttention(14, 7, mesh)
    with pytest.raises(ShapeError, match="this rank's of 11 classes"):
        parallel.vocab_parallel_cross_entropy(pt.zeros((2, 11)), pt.asarray([0, 1]), 11, mesh)
    with pytest.raises(ArgumentError, match="split over ranks"):
        nn.init.orthogonal_(parallel.ColumnParallelLinear(5, 11, mesh).weight)
