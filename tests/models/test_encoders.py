"""BERT and ResNet with random weights against `transformers` in float64, and new heads on them."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import pentad as pt
from pentad import models
from pentad.errors import ModelError, ShapeError
from support.gpt2 import edit_config
from support.pretrained import assert_close, assert_same_logits_and_gradients, assert_same_state, save_model


@pytest.fixture
def texts(rng):
    """Token ids, among them the padding's; a mask; and the tokens' types."""
    mask = np.int64(np.arange(13) < [[13], [4], [9]])
    return rng.integers(8, size=(3, 13)), mask, rng.integers(2, size=(3, 13))


@pytest.mark.parametrize("head", ["MaskedLM", "SequenceClassification", "TokenClassification"])
def test_berts_logits_and_gradients_match(device, tmp_path, rng, texts, head):
    theirs = save_model(tmp_path, f"BertFor{head}", num_labels=5)
    assert_same_logits_and_gradients(models.load(tmp_path), theirs, rng, *texts)


def test_bert_without_a_head_gives_features_and_needs_no_mask(device, tmp_path, texts):
    theirs, model = save_model(tmp_path, "BertModel", layer_norm_eps=0.1), models.load(tmp_path)
    found, expected = pt.jit(model)(pt.asarray(texts[0])), theirs(torch.tensor(texts[0]))
    assert_close(found.last_hidden_state, expected.last_hidden_state)
    assert_close(found.pooler_output, expected.pooler_output)
    with pytest.raises(ShapeError, match="attention_mask"):
        model(texts[0], texts[1][:1])


def test_a_file_from_berts_pretraining_loads(tmp_path):
    theirs, path = save_model(tmp_path, "BertForMaskedLM"), tmp_path / "model.safetensors"
    weights = {name.replace("Norm.weight", "Norm.gamma"): x for name, x in load_file(path).items()}
    spare = dict.fromkeys(["bert.pooler.dense.bias", "cls.seq_relationship.bias"], np.zeros(2, np.float32))
    save_file(weights | spare | {"bert.embeddings.position_ids": np.arange(96)}, path)
    assert_same_state(models.load(tmp_path), theirs)


def test_resnets_logits_gradients_and_statistics_match_in_training(device, tmp_path, rng):
    theirs = save_model(tmp_path, "ResNetForImageClassification", num_labels=5, hidden_sizes=[16], depths=[1]).train()
    model, images = models.load(tmp_path).train(), np.float64(rng.standard_normal((3, 3, 20, 18), np.float32))
    assert_same_logits_and_gradients(model, theirs, rng, images)
    for name, expected in theirs.named_buffers():
        assert_close(model.state_dict()[name], expected, name)


@pytest.mark.parametrize(
    "settings",
    [
        {"depths": [1, 2]},
        {"downsample_in_bottleneck": True, "downsample_in_first_stage": True},
        {"layer_type": "basic", "hidden_act": "silu"},
    ],
)
def test_resnets_features_follow_the_configuration(device, tmp_path, rng, settings):
    theirs, images = save_model(tmp_path, "ResNetModel", **settings), rng.standard_normal((3, 3, 20, 18), np.float32)
    found, expected = pt.jit(models.load(tmp_path))(pt.asarray(images)), theirs(torch.tensor(images).double())
    assert_close(found.last_hidden_state, expected.last_hidden_state)
    assert_close(found.pooler_output, expected.pooler_output)


@pytest.mark.parametrize(
    "saved, asked, new",
    [
        ("BertForMaskedLM", None, ["bert.pooler.dense.weight", "classifier.weight"]),
        ("BertForSequenceClassification", None, ["classifier.weight"]),
        ("BertModel", "BertForTokenClassification", ["classifier.weight"]),
        ("ResNetForImageClassification", None, ["classifier.1.weight"]),
    ],
)
def test_a_number_of_labels_gives_a_new_head_on_the_old_body(device, tmp_path, saved, asked, new):
    old = save_model(tmp_path, saved, num_labels=3).state_dict()
    state = models.load(tmp_path, architecture=asked, num_labels=3).state_dict()
    for name, x in state.items():
        before = old.get(name, old.get(name.removeprefix("bert.")))
        if name in new:
            assert x.numpy().std() > 0.01 and (before is None or not np.allclose(x, before))
        elif name.replace("bias", "weight") not in new:
            assert np.array_equal(x, before), name
    assert len(state[new[-1]]) == 3


def test_no_weight_is_drawn_unless_labels_are_asked_for(tmp_path):
    save_model(tmp_path, "BertForMaskedLM")
    assert models.load(tmp_path, architecture="BertModel").pooler is None
    for options, message in [
        ({"architecture": "BertForSequenceClassification"}, "Give num_labels"),
        ({"architecture": "BertForMaskedLM", "num_labels": 2}, "no classifier"),
        ({"architecture": "ResNetModel"}, "ResNetModel"),
        ({"num_labels": 0}, "positive"),
        ({"dtype": pt.int8}, "int8"),
    ]:
        with pytest.raises(ModelError, match=message):
            models.load(tmp_path, **options)
    edit_config(tmp_path, num_hidden_layers=3)
    with pytest.raises(ModelError, match=r"Missing: bert\.encoder\.layer\.2"):
        models.load(tmp_path, num_labels=2)


@pytest.mark.parametrize(
    "architecture, name, value",
    [
        ("BertModel", "position_embedding_type", "relative_key"),
        ("BertModel", "is_decoder", True),
        ("BertModel", "pruned_heads", {"0": [1]}),
        ("ResNetModel", "layer_type", "preactivation"),
        ("ResNetModel", "depths", [1]),
        ("ResNetModel", "depths", []),
    ],
)
def test_a_setting_that_would_not_be_honoured_is_named(tmp_path, architecture, name, value):
    save_model(tmp_path, architecture)
    edit_config(tmp_path, **{name: value})
    with pytest.raises(ModelError, match=name):
        models.load(tmp_path)
