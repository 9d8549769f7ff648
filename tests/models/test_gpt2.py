"""GPT-2 with random weights against `transformers` in float64: logits, gradients and the key-value cache."""

import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import pentad as pt
from pentad import models, nn, optim
from pentad.errors import IndexingError, ModelError, ShapeError
from pentad.models.decoder import Cache
from pentad.models.generation import generate
from support.gpt2 import greedy, save_gpt2
from support.pretrained import assert_close

REAL_WIDTH = {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_head": 12}


def next_token_loss(model, tokens):
    return nn.functional.cross_entropy(pt.permute_dims(model(tokens[:, :-1]), (0, 2, 1)), tokens[:, 1:])


def assert_same_gradients(model, theirs, tokens, mode=pt.jit):
    loss, gradients = mode(pt.value_and_grad(next_token_loss))(model, pt.asarray(tokens))
    given = torch.tensor(tokens)
    expected = torch.nn.functional.cross_entropy(theirs(given[:, :-1]).logits.mT, given[:, 1:])
    expected.backward()
    assert_close(loss, expected)
    assert list(gradients) == list(dict(theirs.named_parameters()))
    for name, parameter in theirs.named_parameters():
        assert_close(gradients[name], parameter.grad, name)


@pytest.fixture
def pair(device, tmp_path):
    theirs = save_gpt2(tmp_path)
    return models.load(tmp_path), theirs


@pytest.mark.parametrize("shape", [(1, 1), (3, 13), (1, 96)])
def test_logits_match(pair, rng, shape):
    (model, theirs), tokens = pair, rng.integers(257, size=shape)
    expected = theirs(torch.tensor(tokens)).logits
    assert_close(model(pt.asarray(tokens)), expected)
    assert_close(pt.jit(model)(pt.asarray(tokens)), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"activation_function": "gelu", "n_inner": 17, "layer_norm_epsilon": 0.1},
        {"activation_function": "relu", "scale_attn_weights": False, "tie_word_embeddings": False},
        {"activation_function": "gelu_pytorch_tanh", "scale_attn_by_inverse_layer_idx": True},
    ],
)
def test_logits_follow_the_configuration(device, tmp_path, rng, settings):
    theirs, tokens = save_gpt2(tmp_path, **settings), rng.integers(257, size=(3, 13))
    assert_close(pt.jit(models.load(tmp_path))(pt.asarray(tokens)), theirs(torch.tensor(tokens)).logits)


@pytest.mark.parametrize("mode", [pt.jit, lambda function: function], ids=["jit", "eager"])
def test_gradients_match_with_the_tied_table_once(pair, rng, mode):
    assert_same_gradients(*pair, rng.integers(257, size=(3, 14)), mode)


def test_logits_gradients_and_tokens_match_at_gpt2s_real_width(device, tmp_path, rng):
    theirs, tokens = save_gpt2(tmp_path, **REAL_WIDTH, n_layer=1), rng.integers(50257, size=(2, 38))
    model, prompt = models.load(tmp_path), tokens[0, :5].tolist()
    assert_close(pt.jit(model)(pt.asarray(tokens)), theirs(torch.tensor(tokens)).logits)
    assert list(generate(model, prompt, 4)) == greedy(theirs, prompt, 4)
    assert_same_gradients(model, theirs, tokens)


def test_decoding_with_the_cache_matches_the_full_forward_pass(pair, rng):
    (model, theirs), tokens = pair, rng.integers(257, size=(2, 12))
    expected, cache = theirs(torch.tensor(tokens)).logits, Cache(model, 12, batch=2)
    step, buffers = pt.jit(model._next_logits), [x._data.address for layer in cache.layers for x in layer]
    for start, stop in [(0, 5), (5, 6), (6, 11), (11, 12)]:
        assert_close(step(pt.asarray(tokens[:, start:stop]), cache), expected[:, stop - 1])
    assert [x._data.address for layer in cache.layers for x in layer] == buffers


def test_a_loaded_model_trains_with_dropout_and_stays_tied(pair, rng):
    (model, _), tokens = pair, pt.asarray(rng.integers(257, size=(3, 14)))
    pt.random.seed(0)
    opt, evaluate = optim.AdamW(model, lr=0.01), pt.jit(next_token_loss)
    step = pt.jit(lambda: opt.update(pt.grad(next_token_loss)(model, tokens)))
    before = float(evaluate(model, tokens))
    assert float(evaluate(model, tokens)) == before != float(evaluate(model.train(), tokens))
    for _ in range(30):
        step()
    assert float(evaluate(model.eval(), tokens)) < before / 2
    assert model.lm_head.weight is model.transformer.wte.weight


def test_bad_tokens_are_named(pair):
    for shape in [(5,), (1, 97)]:
        with pytest.raises(ShapeError, match="at most 96"):
            pair[0](pt.zeros(shape, dtype=pt.int64))
    for token in (257, -1):
        with pytest.raises(IndexingError):
            pair[0](pt.asarray([[token]])).numpy()


def test_a_new_model_has_the_names_and_distributions_of_transformers(device):
    settings = {"vocab_size": 300, "n_positions": 200, "n_embd": 96, "n_layer": 2, "n_head": 3}
    pt.random.seed(0)
    ours, theirs = models.create("gpt2", **settings), transformers.GPT2LMHeadModel(transformers.GPT2Config(**settings))
    assert ours.training and ours.lm_head.weight is ours.transformer.wte.weight
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for x, y in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        assert_allclose([x.numpy().mean(), x.numpy().std()], [y.mean(), y.std()], rtol=0.05, atol=1e-3)
    for attempt, message in [({"layers": 2}, "no setting layers"), ({"n_head": 5}, "must divide")]:
        with pytest.raises(ModelError, match=message):
            models.create("gpt2", **attempt)
