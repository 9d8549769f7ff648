"""Generating tokens: greedy ones equal those of `transformers`, drawn ones follow the softmax."""

import numpy as np
import pytest
import torch
import transformers

import pentad as pt
from pentad import models
from pentad.errors import ArgumentError
from pentad.models import files
from pentad.models.generation import _highest, choose, generate
from pentad.runtime import cache
from support.gpt2 import greedy, save_gpt2

HUB_NAME = "openai-community/gpt2"
PROMPTS = ["The capital of France is", "def fibonacci(n):\n    ", "Größe, naïveté, 東京 and 🙂 are", "A"]


@pytest.fixture
def pair(device, tmp_path):
    theirs = save_gpt2(tmp_path)
    return models.load(tmp_path), theirs


@pytest.mark.parametrize("length, count", [(1, 20), (7, 0), (7, 1), (7, 89)])
def test_greedy_tokens_match_up_to_the_last_position(pair, rng, length, count):
    (model, theirs), prompt = pair, rng.integers(257, size=length).tolist()
    assert list(generate(model, prompt, count)) == greedy(theirs, prompt, count)


def test_two_streams_of_one_model_do_not_disturb_each_other(pair):
    (model, theirs), prompts = pair, ([5], [200])
    found = zip(*(generate(model, prompt, 9) for prompt in prompts), strict=True)
    assert np.transpose(list(found)).tolist() == [greedy(theirs, prompt, 9) for prompt in prompts]


@pytest.mark.parametrize("temperature", [0.0, 0.8])
def test_no_token_after_the_first_compiles_or_plans(pair, temperature):
    stream = generate(pair[0], [1, 2, 3, 4, 5, 6, 7], 89, temperature)
    next(stream)
    before = dict(cache.counts)
    assert len(list(stream)) == 88
    assert dict(cache.counts) == before


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_drawn_tokens_follow_the_softmax(device, tmp_path, rng, temperature):
    theirs = save_gpt2(tmp_path, vocab_size=7, n_positions=2048, n_layer=1, bos_token_id=0, eos_token_id=0)
    theirs.transformer.ln_f.weight.data.zero_()  # Then every position has the same logits.
    theirs.transformer.ln_f.bias.data *= 1.5
    theirs.save_pretrained(tmp_path)
    pt.random.seed(0)
    counts = np.bincount(list(generate(models.load(tmp_path), [0], 2047, temperature)), minlength=7)
    expected = 2047 * torch.softmax(theirs(torch.tensor([[0]])).logits[0, 0] / temperature, 0).detach().numpy()

    def chi_squared(expected):
        return np.sum((counts - expected) ** 2 / expected)

    assert chi_squared(expected) < 22.5  # Exceeded once in a thousand, with six degrees of freedom.
    assert chi_squared(2047 * expected**temperature / np.sum(expected**temperature)) > 22.5  # At temperature 1.


@pytest.mark.parametrize("top_k, top_p", [(3, 1.0), (None, 0.8), (5, 0.8), (99, 1e-60)])
def test_top_k_and_top_p_draw_from_the_distribution_of_transformers(device, top_k, top_p):
    logits, draws = torch.tensor([[0.3, 2.0, -1.0, 1.1, 0.9, 1.5, 0.0, 0.6]]), 4000
    scores = transformers.TopKLogitsWarper(top_k or 8)(None, logits / 2)
    expected = draws * transformers.TopPLogitsWarper(top_p)(None, scores).softmax(1)[0].numpy()
    pt.random.seed(0)
    drawn = pt.jit(choose)(pt.asarray(logits.repeat(draws, 1).numpy()), 2.0, top_k, top_p)
    counts = np.bincount(drawn.numpy()[:, 0], minlength=8)
    assert np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected))


def test_the_cutoff_tells_apart_the_close_scores_of_a_real_vocabulary(device, rng):
    scores = 3 * torch.tensor(rng.standard_normal((2, 50257), np.float32))
    scores -= scores.amax(1, keepdim=True)
    kept = pt.jit(_highest)(scores.numpy(), scores.softmax(1).numpy(), 0.9).numpy()
    np.testing.assert_array_equal(kept, transformers.TopPLogitsWarper(0.9)(None, scores.double()))


def test_a_seed_repeats_the_draws_and_a_tiny_temperature_is_greedy(pair):
    def draw(seed, temperature):
        pt.random.seed(seed)
        return list(generate(pair[0], [3], 20, temperature))

    assert draw(1, 1.0) == draw(1, 1.0) != draw(2, 1.0)
    assert draw(1, 1e-20) == draw(1, 1e-300) == greedy(pair[1], [3], 20)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([1] * 90, 7), "limit of 96"),
        (([], 1), "one token"),
        (([1], 1, -1.0), "-1"),
        (([1], 1, np.nan), "nan"),
        (([1], 1, 1.0, 0), "top-k"),
        (([1], 1, 1.0, None, 0.0), "top-p"),
    ],
)
def test_bad_requests_are_named_before_the_first_token(pair, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        generate(pair[0], *arguments)


@pytest.mark.hub
def test_the_published_gpt2_gives_the_tokens_of_transformers(device):
    """If each token is their likeliest after those before it, they would write the same text. That takes one pass."""
    model, tokenizer = models.load(HUB_NAME), files.read_tokenizer(HUB_NAME)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(HUB_NAME)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(HUB_NAME)
    for prompt in PROMPTS:
        ids = tokenizer.encode(prompt).ids
        assert ids == their_tokenizer(prompt).input_ids
        tokens = list(generate(model, ids, 32))
        with torch.inference_mode():
            assert tokens == theirs(torch.tensor([ids + tokens[:-1]])).logits[0, -32:].argmax(1).tolist(), prompt
