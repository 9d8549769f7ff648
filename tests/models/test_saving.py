"""`models.save`: `transformers` reads what it writes, and a save that fails loses nothing."""

import errno
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

import pentad as pt
from pentad import models, nn
from pentad.errors import ModelError
from support import gpt2
from support.pretrained import SMALL, assert_same_state, save_model


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_by_transformers(folder, architecture):
    theirs, report = getattr(transformers, architecture).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()) and theirs.config.architectures == [architecture]
    return theirs


@pytest.mark.parametrize(
    "model_type, architecture, settings",
    [
        ("gpt2", "GPT2LMHeadModel", gpt2.SMALL),
        ("llama", "LlamaForCausalLM", {"tie_word_embeddings": True, "dtype": pt.bfloat16}),
        ("llama", "LlamaModel", {"pad_token_id": 3}),
        ("bert", "BertModel", {}),
        ("bert", "BertForMaskedLM", {}),
        ("bert", "BertForTokenClassification", {"id2label": {0: "a", 1: "b", 2: "c"}}),
        ("resnet", "ResNetForImageClassification", {"num_labels": 9}),
    ],
)
def test_a_new_model_is_drawn_as_transformers_draws_it_and_read_by_it(tmp_path, model_type, architecture, settings):
    pt.random.seed(0)
    model = models.create(model_type, architecture=architecture, **SMALL.get(model_type, {}) | settings)
    models.save(model, tmp_path / "new" / "folder")
    theirs = read_by_transformers(tmp_path / "new" / "folder", architecture)
    assert theirs.dtype == (torch.bfloat16 if "dtype" in settings else torch.float32)
    assert_same_state(model, theirs)
    assert_same_state(models.load(tmp_path / "new" / "folder"), theirs)
    torch.manual_seed(0)
    for name, x in type(theirs)(theirs.config).state_dict().items():
        ours, x = np.float64(model.state_dict()[name].numpy()), x.double().numpy()
        assert abs(ours.std() - x.std()) <= 4 * x.std() / x.size**0.5, name  # Four standard errors.
        assert abs(ours.mean() - x.mean()) <= 6 * x.std() / x.size**0.5, name


def test_a_new_head_is_saved_without_the_old_labels(tmp_path):
    save_model(tmp_path, "BertForSequenceClassification", shard="20kB", id2label={0: "no", 1: "yes"})
    model = models.load(tmp_path, num_labels=4)
    models.save(model, tmp_path)
    theirs = read_by_transformers(tmp_path, "BertForSequenceClassification")
    assert theirs.config.num_labels == 4
    assert_same_state(model, theirs)
    assert_same_state(models.load(tmp_path), theirs)


def test_the_tokenizer_comes_along_even_if_its_folder_is_gone(tmp_path):
    gpt2.save_gpt2(tmp_path / "old")
    model, before = models.load(tmp_path / "old"), contents(tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "moved")
    models.save(model, tmp_path / "new")
    after = contents(tmp_path / "new")
    assert after.keys() == before.keys() and after["tokenizer.json"] == before["tokenizer.json"]
    modes = {(tmp_path / "new" / name).stat().st_mode for name in after}
    assert modes == {(tmp_path / "moved" / "config.json").stat().st_mode}


def test_a_full_disk_changes_nothing_and_other_files_stay(tmp_path):
    gpt2.save_gpt2(folder := tmp_path / "old")
    (folder / "notes.txt").write_text("mine")
    model, before = models.load(folder, dtype=pt.float64), contents(folder)
    for target in (folder, tmp_path / "new"):
        full = mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left"))
        with full, pytest.raises(ModelError, match="No space left"):
            models.save(model, target)
    assert list(tmp_path.iterdir()) == [folder] and contents(folder) == before
    models.save(model, folder)
    assert contents(folder).keys() == before.keys() and contents(folder)["config.json"] != before["config.json"]


def test_what_cannot_be_saved_is_named(tmp_path):
    model = models.create("bert", num_labels=2, **SMALL["bert"])
    (tmp_path / "file").touch()
    for arguments, message in [
        ((model, tmp_path / "file"), "cannot be written"),
        ((model, ""), "name of a folder"),
        ((model.bert, tmp_path), "whole model"),
    ]:
        with pytest.raises(ModelError, match=message):
            models.save(*arguments)
    model.classifier = nn.Linear(24, 3)
    with pytest.raises(ModelError, match=r"classifier\.bias"):
        models.save(model, tmp_path)
    assert contents(tmp_path) == {"file": b""}
