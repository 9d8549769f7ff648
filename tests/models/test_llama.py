"""Llama with random weights against `transformers` in float64."""

import json

import numpy as np
import pytest
import torch
import transformers

import pentad as pt
from pentad import models
from pentad.errors import ModelError, ShapeError
from pentad.models.decoder import Cache
from pentad.models.generation import generate
from support.gpt2 import edit_config, greedy, save_gpt2
from support.pretrained import assert_close, assert_same_logits_and_gradients, assert_same_state, save_model

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
BIASES = {"attention_bias": True, "mlp_bias": True}
INDEX = "model.safetensors.index.json"


def test_logits_and_gradients_match_with_grouped_heads_and_a_tied_table(device, tmp_path, rng):
    theirs = save_model(tmp_path, "LlamaForCausalLM", tie_word_embeddings=True, pad_token_id=3, **BIASES)
    tokens = rng.integers(8, size=(3, 13))
    assert_same_logits_and_gradients(models.load(tmp_path), theirs, rng, tokens)


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_parameters": None, "rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 3.0}},
        {"rope_parameters": LLAMA3 | {"rope_theta": 50.0, "original_max_position_embeddings": 40}},
        {"rope_theta": 30.0, "rope_scaling": LLAMA3},
        {"rms_norm_eps": 0.1},
    ],
)
def test_logits_follow_the_configuration(device, tmp_path, rng, settings):
    save_model(tmp_path, "LlamaForCausalLM", **BIASES)
    edit_config(tmp_path, **settings)
    theirs, tokens = transformers.LlamaForCausalLM.from_pretrained(tmp_path).double(), rng.integers(257, size=(3, 13))
    assert_close(pt.jit(models.load(tmp_path))(pt.asarray(tokens)), theirs(torch.tensor(tokens)).logits)


def test_the_base_model_gives_the_hidden_states(device, tmp_path, rng):
    theirs, tokens = save_model(tmp_path, "LlamaForCausalLM", **BIASES), rng.integers(257, size=(3, 13))
    model = models.load(tmp_path, architecture="LlamaModel")
    assert_close(pt.jit(model)(pt.asarray(tokens)), theirs.model(torch.tensor(tokens)).last_hidden_state)


def test_decoding_writes_the_cache_in_place_and_gives_the_same_tokens(device, tmp_path, rng):
    theirs, tokens = save_model(tmp_path, "LlamaForCausalLM"), rng.integers(257, size=(1, 7))
    model = models.load(tmp_path)
    expected, cache = theirs(torch.tensor(tokens)).logits, Cache(model, 64)
    step, buffers = pt.jit(model._next_logits), [x._data.address for layer in cache.layers for x in layer]
    for start, stop in [(0, 5), (5, 6), (6, 7)]:
        assert_close(step(pt.asarray(tokens[:, start:stop]), cache), expected[:, stop - 1])
    assert [x._data.address for layer in cache.layers for x in layer] == buffers
    prompt = tokens[0, :5].tolist()
    assert list(generate(model, prompt, 59)) == greedy(theirs, prompt, 59)


def test_in_bfloat16_it_is_about_as_exact_as_transformers(device, tmp_path, rng):
    theirs, tokens = save_model(tmp_path, "LlamaForCausalLM"), torch.tensor(rng.integers(257, size=(1, 8)))
    exact = theirs(tokens).logits.detach().numpy()
    peer = transformers.LlamaForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)(tokens).logits
    ours = pt.jit(models.load(tmp_path, dtype=pt.bfloat16))(pt.asarray(tokens.numpy()))
    assert ours.dtype is pt.bfloat16
    error, peers_error = (np.linalg.norm(x - exact) for x in (np.float64(ours.numpy()), peer.double().detach().numpy()))
    assert error < 1.5 * peers_error


def test_shards_load_and_their_faults_are_named(tmp_path):
    theirs = save_model(tmp_path, "LlamaForCausalLM", shard="20kB")
    assert_same_state(models.load(tmp_path), theirs)
    places = json.loads((tmp_path / INDEX).read_text())["weight_map"]
    for place, message in [
        ("../other.safetensors", "in the same folder"),
        ("lost.safetensors", "has no lost.safetensors"),
        (places["lm_head.weight"], "does not hold it"),
    ]:
        (tmp_path / INDEX).write_text(json.dumps({"weight_map": places | {"model.embed_tokens.weight": place}}))
        with pytest.raises(ModelError, match=message):
            models.load(tmp_path)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"rope_scaling": {"rope_type": "yarn", "factor": 2.0}}, "rope_type.*'yarn'"),
        ({"rope_scaling": {"type": "linear"}}, "factor must be a positive number"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"sliding_window": 8}, "sliding_window"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"architectures": ["LlamaForQuestionAnswering"]}, "LlamaForQuestionAnswering"),
        ({"num_key_value_heads": 4}, "must divide"),
        ({"head_dim": 7}, "even"),
        ({"attention_bias": True}, "Missing: model.layers.0.self_attn.q_proj.bias"),
    ],
)
def test_a_setting_that_would_not_be_honoured_is_named(tmp_path, changes, message):
    save_model(tmp_path, "LlamaForCausalLM")
    edit_config(tmp_path, **changes)
    with pytest.raises(ModelError, match=message):
        models.load(tmp_path)


@pytest.mark.parametrize(
    "save", [save_gpt2, lambda folder: save_model(folder, "LlamaForCausalLM")], ids=["gpt2", "llama"]
)
def test_a_mask_hides_padding_at_either_end(save, device, tmp_path, rng):
    theirs, tokens, places = save(tmp_path), rng.integers(257, size=(3, 13)), np.arange(13)
    mask, model = (places >= [[0], [4], [2]]) & (places < [[9], [13], [11]]), models.load(tmp_path)
    found = pt.jit(model)(tokens, attention_mask=mask.astype(np.int64)).numpy()
    assert_close(found[mask], theirs(torch.tensor(tokens), attention_mask=torch.tensor(mask)).logits[mask])
    assert np.isfinite(found).all()
    with pytest.raises(ShapeError, match=r"attention_mask in the shape of the token ids, \(3, 13\)"):
        model(tokens, mask[:1])
