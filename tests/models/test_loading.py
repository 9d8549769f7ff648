"""`models.load`: the forms that a model's folder takes, and a message for each way in which it can be wrong."""

import json

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file, save_file

import pentad as pt
from pentad import models
from pentad.errors import DeviceError, ModelError
from support.gpt2 import edit_config, save_gpt2


def assert_same_state(model, theirs):
    assert list(model.state_dict()) == list(theirs.state_dict())
    for name, expected in theirs.state_dict().items():
        assert_array_equal(model.state_dict()[name].numpy(), expected.float().numpy(), name, strict=True)


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    weights = {name: x.clone() for name, x in load_file(path).items()}
    save_file(change(weights), path, {"format": "pt"})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_weights_of_any_float_dtype_load_as_float32(device, tmp_path, dtype):
    theirs, model = save_gpt2(tmp_path, dtype), pt.models.load(str(tmp_path))
    assert_same_state(model, theirs)
    assert isinstance(model, pt.nn.Module) and not model.training and model.lm_head.weight.device == device


def test_loading_draws_no_random_numbers(device, tmp_path):
    save_gpt2(tmp_path)
    pt.random.seed(0)
    expected = float(pt.random.uniform(()))
    pt.random.seed(0)
    models.load(tmp_path)
    assert float(pt.random.uniform(())) == expected


def test_an_old_file_without_the_prefix_and_with_masks_loads(tmp_path):
    theirs = save_gpt2(tmp_path)
    masks = {"h.0.attn.bias": torch.ones(1, 1, 96, 96, dtype=torch.bool), "h.0.attn.masked_bias": torch.tensor(-1e4)}
    edit_weights(tmp_path, lambda weights: {k.removeprefix("transformer."): v for k, v in weights.items()} | masks)
    assert_same_state(models.load(tmp_path), theirs)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_head_in_the_file_stays_tied_only_if_it_equals_the_table(tmp_path, shift):
    save_gpt2(tmp_path)
    edit_weights(tmp_path, lambda weights: weights | {"lm_head.weight": weights["transformer.wte.weight"] + shift})
    model = models.load(tmp_path)
    assert (model.lm_head.weight is model.transformer.wte.weight) == (shift == 0)
    assert_same_state(model, transformers.GPT2LMHeadModel.from_pretrained(tmp_path))


def test_the_other_names_of_settings_are_read_as_transformers_reads_them(device, tmp_path):
    save_gpt2(tmp_path)
    edit_config(tmp_path, num_attention_heads=2)
    theirs, tokens = transformers.GPT2LMHeadModel.from_pretrained(tmp_path), np.array([[1, 2, 3]])
    assert theirs.config.n_head == 2
    assert_allclose(models.load(tmp_path)(pt.asarray(tokens)), theirs(torch.tensor(tokens)).logits.detach(), atol=1e-4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows_loads(tmp_path, encoding):
    theirs, path = save_gpt2(tmp_path), tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), encoding, newline="\r\n")
    assert_same_state(models.load(tmp_path), theirs)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model_type": "t5"}, "type 't5'"),
        ({"n_head": 5}, "must divide"),
        ({"n_head": None}, "n_head must be a positive integer"),
        ({"n_layer": "2"}, "n_layer must be a positive integer, not '2'"),
        ({"n_layer": 3}, "Missing: transformer.h.2"),
        ({"n_layer": 1}, "Unknown: transformer.h.1"),
        ({"vocab_size": 300}, r"transformer.wte.weight.*\(300, 24\)"),
        ({"layer_norm_epsilon": -1.0}, "layer_norm_epsilon"),
        ({"attn_pdrop": 10}, "attn_pdrop"),
        ({"scale_attn_weights": "false"}, "true or false"),
        ({"activation_function": "swish"}, "gelu_new.*'swish'"),
        ({"tie_word_embeddings": False}, "Missing: lm_head.weight"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, changes, message):
    save_gpt2(tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(ModelError, match=message):
        models.load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("spoil", [None, lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"[1]"])
def test_a_missing_or_damaged_file_is_named(tmp_path, name, spoil):
    save_gpt2(tmp_path)
    path = tmp_path / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    with pytest.raises(ModelError, match=name):
        models.load(tmp_path)


@pytest.mark.parametrize(
    "name", ["./missing", "~nobody-at-all/gpt2", "", "a/b/c", "two words", "x" * 5000, None, __file__]
)
def test_what_is_neither_a_folder_nor_a_name_is_refused_without_the_network(name):
    with pytest.raises(ModelError, match="folder"):
        models.load(name)


def test_a_missing_device_is_named_first():
    with pytest.raises(DeviceError):
        models.load("./missing", device="cuda:99")


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_quantized_weights_are_refused(tmp_path, dtype):
    save_gpt2(tmp_path)
    edit_weights(tmp_path, lambda weights: {name: x.to(getattr(torch, dtype)) for name, x in weights.items()})
    with pytest.raises(ModelError, match=f"{dtype}. Pentad loads floats"):
        models.load(tmp_path)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_the_model_takes_token_ids_from_the_host(device, tmp_path, kind):
    theirs, tokens = save_gpt2(tmp_path), [[1, 2, 3]]
    assert_allclose(models.load(tmp_path)(kind(tokens)), theirs(torch.tensor(tokens)).logits.detach(), atol=1e-4)
