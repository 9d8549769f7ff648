"""An exported model gives, in ONNX Runtime, the numbers of the model itself, at other sizes than the example's too."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import pentad as pt
from pentad import models, nn
from pentad.errors import ArgumentError, ModelError, TraceError
from pentad.nn import functional as F
from pentad.onnx.exporting import writing
from pentad.onnx.patterns import fused
from pentad.onnx.reading import read
from pentad.tensor.tree import leaves_of

RANDOM = np.random.default_rng(0)
BATCH, BOTH = {0: "batch"}, {0: "batch", 1: "length"}


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def assert_gives(session, inputs, expected):
    feed = {each.name: x for each, x in zip(session.get_inputs(), inputs, strict=True)}
    for i, (got, wanted) in enumerate(zip(session.run(None, feed), expected, strict=True)):
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-5, strict=True, err_msg=f"output {i}")


def assert_runs(model, path, *cases, in_pentad=False):
    """Each case is a tuple of inputs."""
    for inputs in cases:
        expected = [x.numpy() for x in leaves_of(pt.jit(model)(*map(pt.asarray, inputs))) if x is not None]
        for load in (runtime, pt.onnx.load) if in_pentad else (runtime,):
            assert_gives(load(path), inputs, expected)


def ops(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def initializers(path):
    return {tensor.name for tensor in onnx.load(path).graph.initializer}


def mlp():
    return nn.Sequential(nn.Linear(6, 300), nn.ReLU(), nn.Dropout(0.5), nn.Linear(300, 3)).eval()


def test_an_mlp_is_gemms_of_its_own_weights(path):
    model = mlp()
    pt.onnx.export(model, normal(1, 6), path, input_names=["x"], output_names=["y"], dynamic_axes={"x": BATCH})
    assert ops(path) == {"Gemm": 2, "Relu": 1}
    assert initializers(path) == set(model.state_dict())
    assert [(x.name, x.shape) for x in pt.onnx.load(path).get_outputs()] == [("y", ["batch", 3])]
    assert_runs(model, path, (normal(1, 6),), (normal(37, 6),), in_pentad=True)


def test_a_function_takes_keywords_and_keeps_the_names_of_its_modules_weights(path):
    model = mlp()

    def function(x, *, times, shift):
        return {"same": x, "changed": model(x) * times + shift}

    pt.onnx.export(function, (normal(2, 6), {"times": 3, "shift": normal(3)}), path, dynamic_axes={"input_0": [0]})
    assert initializers(path) > set(model.state_dict())
    assert_runs(lambda x, shift: function(x, times=3, shift=shift), path, (normal(5, 6), normal(3)))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        self.first = nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs))
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs, affine=False))

    def forward(self, x):
        return F.relu(self.first(x) + self.shortcut(x))


def with_drawn_state(model):
    """As they start, norms do nothing, and a mistake in them would not show."""
    state = {name: x for name, x in model.state_dict().items() if x.ndim == 1}
    model.load_state_dict({name: np.abs(normal(*x.shape)) / 2 + 0.5 for name, x in state.items()}, strict=False)
    return model.eval()


def test_a_residual_network_takes_other_batches_and_images(path):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    model = with_drawn_state(nn.Sequential(Block(1, 4), nn.MaxPool2d(3, 2, 1), Block(4, 8), *head))
    pt.onnx.export(model, normal(1, 1, 28, 28), path, dynamic_axes={"input": {0: "n", 2: "height", 3: "width"}})
    layers = {"Conv": 4, "BatchNormalization": 4, "MaxPool": 1, "GlobalAveragePool": 1, "Gemm": 1}
    assert ops(path) == layers | {"Add": 2, "Relu": 2, "Reshape": 1}
    assert_runs(model, path, (normal(3, 1, 45, 6),), in_pentad=True)


def test_gpt2_takes_every_length_up_to_its_last_position(path):
    model = with_drawn_state(models.create("gpt2", n_layer=2, n_embd=16, n_head=2, vocab_size=50, n_positions=12))
    pt.onnx.export(model, RANDOM.integers(50, size=(1, 12)), path, input_names=["ids"], dynamic_axes={"ids": BOTH})
    assert (ops(path)["LayerNormalization"], ops(path)["Gelu"], ops(path)["Expand"]) == (5, 2, 0)
    assert initializers(path) > set(model.state_dict()) - {"lm_head.weight"}
    assert [node.op for node in fused(read(onnx.load(path), None)).nodes].count("pentad.Attention") == 2
    assert_runs(model, path, (RANDOM.integers(50, size=(3, 9)),), in_pentad=True)
    ids = RANDOM.integers(50, size=(1, 12))  # No token sees a later one, so a shorter text gives the same logits.
    assert_gives(runtime(path), (ids[:, :1],), [runtime(path).run(None, {"ids": ids})[0][:, :1]])


SMALL = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 4}


def test_bert_takes_other_lengths_and_padding(path):
    model = with_drawn_state(models.create("bert", max_position_embeddings=20, **SMALL))

    def case(*shape):
        return RANDOM.integers(50, size=shape), np.tril(np.ones(shape, np.int64), 3), RANDOM.integers(2, size=shape)

    axes = dict.fromkeys(["ids", "mask", "types"], BOTH)
    pt.onnx.export(model, case(1, 8), path, input_names=list(axes), dynamic_axes=axes)
    assert_runs(model, path, case(3, 20))


def test_llama_takes_other_lengths(path):
    model = with_drawn_state(models.create("llama", num_key_value_heads=2, initializer_range=0.3, **SMALL))
    pt.onnx.export(model, RANDOM.integers(50, size=(2, 4)), path, dynamic_axes={"input": BOTH})
    assert_runs(model, path, (RANDOM.integers(50, size=(3, 23)),))


def test_resnet_takes_other_batches(path):
    model = with_drawn_state(models.create("resnet", embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1]))
    pt.onnx.export(model, normal(1, 3, 32, 32), path, dynamic_axes={"input": BATCH})
    assert ops(path)["Conv"] == ops(path)["BatchNormalization"] == 9
    assert_runs(model, path, (normal(3, 3, 32, 32),))


def test_attention_takes_other_numbers_of_queries_and_keys(path):
    model = with_drawn_state(nn.MultiheadAttention(8, 2, batch_first=True))

    def case(batch, queries, keys):
        hidden = np.arange(keys) > RANDOM.integers(keys, size=(batch, 1))
        return normal(batch, queries, 8), normal(batch, keys, 8), normal(batch, keys, 8), hidden

    axes = {"q": BOTH} | {name: {0: "batch", 1: "keys"} for name in ("k", "v", "hidden")}
    pt.onnx.export(model, case(2, 4, 4), path, input_names=list(axes), dynamic_axes=axes)
    assert_runs(model, path, case(3, 6, 17))


def test_an_lstm_takes_other_batches_but_not_other_lengths(path):
    model = nn.LSTM(3, 4, batch_first=True)
    with pytest.raises(TraceError, match=r"'length' cannot be dynamic.*loops over(?s:.*)test_export.py"):
        pt.onnx.export(model, normal(2, 3, 3), path, dynamic_axes={"input": BOTH})
    assert not path.exists()
    pt.onnx.export(model, normal(2, 3, 3), path, dynamic_axes={"input": BATCH})
    assert_runs(model, path, (normal(9, 3, 3),))


def arithmetic(x):
    y, whole = x[:, ::-1] * 3, pt.astype(x * 9, pt.int32)
    named = [getattr(pt, name)(x) for name in ("expm1", "trunc", "round", "sign", "signbit", "asinh", "cos")]
    named += [getattr(pt, name)(x, y) for name in ("atan2", "hypot", "logaddexp", "copysign", "maximum")]
    of_integers = whole // -4, whole % 5, whole**3, whole & 6, pt.astype(whole, pt.int8) * 50
    of_bools = pt.where(x > 0, y < 0, y != x), (x > 0) + (y > 0)
    return (
        named,
        of_integers,
        of_bools,
        x // y,
        x % y,
        pt.log1p(abs(x)),
        pt.log2(abs(x)) ** 2,
        F.mish(x),
        F.log_softmax(x, 0),
    )


def sliding(x):
    image, weight = pt.stack([x, -x])[None], pt.reshape(pt.arange(18.0) / 18, (2, 1, 3, 3))
    spread = F.conv_transpose2d(image, weight, weight[0, 0, 0, :2], 2, 1, 1, groups=2)
    patches = pt.reshape(F.max_pool2d(image, 3, 2, 1), (2, -1))
    return (
        spread,
        pt.mean(patches, axis=1),
        pt.sum(pt.reshape(F.avg_pool2d(spread, 3, 3, 1), (2, -1)), axis=1),
        F.group_norm(image, 2),
    )


def control(x):
    chosen = pt.cond(pt.sum(x) > 0, lambda: x * x.shape[1], lambda: -x)
    _, halved = pt.while_loop(lambda state: state[0] < len(x), lambda s: (s[0] + 1, s[1] / 2 + x), (pt.asarray(0), x))
    return chosen, halved, pt.scan(lambda h, row: (pt.tanh(h + row), h * x[0]), x[0], x, reverse=True)


@pytest.mark.parametrize("function", [arithmetic, sliding, control])
def test_ops_follow_the_sizes(function, path):
    pt.onnx.export(function, normal(4, 6), path, dynamic_axes={"input": BOTH})
    assert_runs(function, path, (normal(11, 17),))


def statistics(x, xp=pt):
    n = x.shape[1]
    sizes = x * n**-0.5, x / (n * len(x)), xp.full((len(x), 2 * n + 1), n), xp.arange(n, 3 * n, 2)
    reduced = xp.mean(x), xp.var(x, axis=1, correction=1), xp.argmax(x, axis=1), xp.any(x > 2, axis=0), xp.prod(x)
    return sizes, reduced, xp.cumulative_sum(x, axis=0), xp.sort(x)


def indexing(x, xp=pt):
    written, order = x + 1, xp.argsort(x[0])
    written[:, ::2] = x[:, :1]
    written[0, order] = x[-1]
    views = x[:, -1], x[:, 1::3], x[:, :-1], xp.concat([x, x[:, 1:]], axis=1), xp.reshape(x.T, (-1,)), xp.tril(x)
    return views, written, x[:, order], xp.tile(x, (2, 1)), xp.pad(x, ((0, 1), (2, 0))), xp.searchsorted(x[0] * 0, x)


@pytest.mark.parametrize("function", [statistics, indexing])
def test_array_functions_give_what_numpy_does(function, path):
    pt.onnx.export(function, normal(4, 6), path, dynamic_axes={"input": BOTH})
    for x in (normal(11, 17), normal(1, 2), normal(40, 3)):
        assert_gives(runtime(path), (x,), leaves_of(function(x, np)))


def test_functions_that_onnx_lacks_keep_their_special_values(path):
    def function(x):
        of_two = [getattr(pt, name)(x[:, None], x) for name in ("atan2", "logaddexp", "remainder", "floor_divide")]
        return of_two, pt.hypot(x[:, None], x[:-1])[:-1], pt.expm1(x) / x, pt.log1p(x) / x

    x = np.array([0.0, -0.0, 1e-10, -0.5, 3, 1e30, np.inf, -np.inf, np.nan], np.float32)
    pt.onnx.export(function, x, path)
    assert_runs(function, path, (x,))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * 2 if len(x) == 1 else x * 3, "differs at batch = 1"),
        (lambda x: pt.tanh(x) if len(x) > 1000 else x + 1, "tanh is not the same at all sizes"),
        (lambda x: x[:3], "slice is not the same at all sizes"),
        (lambda x: (x + pt.ones((600, 1))[: len(x)]) * (1 + (len(x) == 600)), "differs at batch = 600"),
        (lambda x: x * np.sin(len(x)), "value that is no simple formula"),
        (lambda x: x + pt.asarray(np.arange(len(x)))[:, None], "made on the host"),
        (lambda x: F.max_pool1d(x.T, len(x)), "taps"),
    ],
)
def test_what_does_not_follow_the_sizes_is_refused_with_its_line(function, message, path):
    with pytest.raises(TraceError, match=rf"{message}(?s:.*)test_export.py"):
        pt.onnx.export(function, normal(4, 6), path, dynamic_axes={"input": BATCH})
    assert not path.exists()


def test_axes_that_must_be_equal_need_one_name_or_none(path):
    with pytest.raises(TraceError, match=r"same name.*cannot broadcast"):
        pt.onnx.export(pt.add, (normal(4), normal(4)), path, dynamic_axes={"input_0": {0: "a"}, "input_1": [0]})
    pt.onnx.export(pt.add, (normal(4, 4), normal(4, 4)), path, dynamic_axes={"input_0": [0, 1], "input_1": [0, 1]})
    assert_runs(pt.add, path, (normal(3, 5), normal(3, 5)))


@pytest.mark.parametrize(("make", "message"), [(nn.Dropout, "random numbers"), (lambda: nn.BatchNorm1d(6), "assigns")])
def test_a_model_in_training_is_refused_and_unchanged(make, message, path):
    state = (model := make()).state_dict()
    with pytest.raises(TraceError, match=rf"{message}.*call eval\(\)"):
        pt.onnx.export(model, normal(4, 6), path)
    assert all(pt.all(x == state[name]) for name, x in model.state_dict().items())


def test_all_unsupported_ops_are_named_and_the_old_file_stays(path):
    path.write_bytes(b"old")
    with pytest.raises(ModelError, match=r"(?s)nextafter.*test_export.py.*running_product"):
        pt.onnx.export(lambda x: pt.cumulative_prod(pt.nextafter(x, -x)), normal(4), path)
    with pytest.raises(ModelError, match="nothing was written"):  # ONNX has no convolution of bfloat16.
        pt.onnx.export(lambda x: F.conv1d(x, x), pt.ones((1, 1, 3), dtype=pt.bfloat16), path)
    assert [x.read_bytes() for x in path.parent.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_names": ["a", "b"]}, "2 input_names"),
        ({"input_names": "x"}, "a list of names"),
        ({"input_names": ["x"], "output_names": ["x"]}, "given to two"),
        ({"dynamic_axes": {"x": [0]}}, "names 'x'"),
        ({"dynamic_axes": {"input": [2]}}, "has 2 axes"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, "need one size"),
    ],
)
def test_wrong_arguments_are_named(options, message, path):
    with pytest.raises(ArgumentError, match=message):
        pt.onnx.export(mlp(), normal(4, 6), path, **options)


def test_large_weights_go_into_a_file_beside_the_model(path, monkeypatch):
    monkeypatch.setattr(writing, "LARGEST_FILE", 1000)
    for model in (mlp(), mlp()):
        pt.onnx.export(model, normal(1, 6), path)
        assert path.stat().st_size < 2000
        assert len(list(path.parent.iterdir())) == 2
        assert_runs(model, path, (normal(1, 6),), in_pentad=True)
