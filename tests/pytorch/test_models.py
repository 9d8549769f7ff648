"""Hugging Face's models, small and with random weights, forward and backward, with no op left to PyTorch."""

import copy

import pytest
import torch
import transformers

from support.compiling import all_ours, assert_same, compiled, slow

LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32, "vocab_size": 100}
MODELS = {
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**LAYERS, bos_token_id=0, eos_token_id=0)),
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**LAYERS, intermediate_size=128)),
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**LAYERS, intermediate_size=128, num_key_value_heads=1)
    ),
}


def check_step(model, fast, **inputs):
    """The gradients count as one vector, since some are zero but for rounding. The oracle runs on the CPU."""
    wide = copy.deepcopy(model).double().cpu()
    expected = wide(**{name: (x.double() if x.is_floating_point() else x).cpu() for name, x in inputs.items()})
    with all_ours():
        found = fast(**inputs)
        ours, theirs = (
            torch.cat([g.flatten().cpu() for g in torch.autograd.grad(result.loss, list(m.parameters()))])
            for result, m in ((found, model), (expected, wide))
        )
    assert_same([found.loss, found.logits, *model.buffers()], [expected.loss, expected.logits, *wide.buffers()])
    assert (ours - theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize(
    ("name", "varies"),
    [
        ("gpt2", False),
        ("bert", False),
        pytest.param("gpt2", True, marks=slow),
        pytest.param("llama", False, marks=slow),
    ],
)
def test_a_transformer_with_padding(name, varies, device):
    model = MODELS[name]().to(device).eval()
    fast = compiled(model, fullgraph=False, dynamic=varies)
    for length in (12, 15) if varies else (12,):
        ids = torch.randint(100, (3, length), device=device)
        mask = torch.arange(length, device=device) < torch.tensor([[length], [7], [9]], device=device)
        check_step(model, fast, input_ids=ids, attention_mask=mask.long(), labels=torch.where(mask, ids, -100))


def test_a_resnet_in_training(randn, device):
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[64], depths=[1], num_labels=5)
    model = transformers.ResNetForImageClassification(config).to(device)
    check_step(model, compiled(model), pixel_values=randn(2, 3, 32, 32), labels=torch.tensor([1, 3], device=device))


@pytest.mark.parametrize("norm_first", [pytest.param(False, marks=slow), True])
def test_the_layers_that_pytorch_runs_whole_in_inference(randn, device, norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = torch.nn.TransformerEncoderLayer(32, 2, 128, 0, activation, batch_first=True, norm_first=norm_first)
    for parameter in layer.eval().parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    x, padding = randn(3, 12, 32), torch.arange(12, device=device) >= torch.tensor([[12], [7], [9]], device=device)
    later = torch.ones(12, 12, dtype=torch.bool, device=device).triu(1) if norm_first else None

    def f(layer, x):
        return layer(x, later, padding), layer.self_attn(x, x, x, padding, attn_mask=later)

    # With gradients on, PyTorch goes op by op. On a GPU, its whole layer would approximate GELU.
    expected = f(copy.deepcopy(layer.to(device)).double(), x.double())
    with torch.no_grad(), all_ours():
        assert_same(compiled(f)(layer, x), expected)
