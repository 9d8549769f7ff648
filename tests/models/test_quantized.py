"""int8 weights: the product is exact for the rounded weights, and decoding reads them as they are."""

from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pentad as pt
from pentad.library.gemm import thin
from pentad.models import loading
from pentad.models.generation import generate
from pentad.models.quantized import Int8Linear
from support.gpt2 import greedy, save_gpt2
from support.pretrained import save_model


@pytest.mark.parametrize("rows", [1, 5, 17])
def test_the_product_is_that_of_the_rounded_weights(device, rng, rows):
    weight = rng.standard_normal((11, 270), np.float32) * np.logspace(-3, 3, 11, dtype=np.float32)[:, None]
    weight[4] = 0
    x, bias = rng.standard_normal((rows, 270), np.float32), weight[:, 0].copy()
    layer = Int8Linear(pt.asarray(weight), pt.asarray(bias))
    rounded, largest = layer.weight.numpy() * np.float64(layer.scale.numpy())[:, None], np.abs(weight).max(1)
    assert np.all(np.abs(rounded - weight).max(1) <= largest / 254 * 1.0001)
    unit = np.where(largest, largest, 1)
    assert_allclose(layer(pt.asarray(x)).numpy() / unit, (x @ rounded.T + bias) / unit, rtol=0, atol=1e-5)


@pytest.mark.parametrize("save", [save_gpt2, lambda folder: save_model(folder, "LlamaForCausalLM")])
def test_decoding_reads_int8_and_gives_the_tokens_of_the_rounded_weights(device, tmp_path, save):
    theirs, model = save(tmp_path), loading.load_decoder(tmp_path, device, None, int8=True)
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Int8Linear)}
    for name, layer in layers.items():
        rounded, twin = torch.tensor(layer.weight.numpy() * layer.scale.numpy()[:, None]), theirs.get_submodule(name)
        rounded = (rounded if isinstance(twin, torch.nn.Linear) else rounded.T).double()
        assert (rounded - twin.weight).abs().max() < twin.weight.abs().max() / 250
        twin.weight = torch.nn.Parameter(rounded)
    with mock.patch.object(thin, "schedule", wraps=thin.schedule) as spy:
        assert list(generate(model, [5], 20)) == greedy(theirs, [5], 20)
    factors = [call.args[1].b for call in spy.call_args_list]
    assert factors and all(b.dtype is pt.int8 and b.strides[0] == 1 for b in factors)
