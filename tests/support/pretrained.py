"""Folders with a small Llama, BERT or ResNet of random weights, as `transformers` saves them, and comparisons."""

import numpy as np
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt

_TEXT = {"vocab_size": 257, "hidden_size": 24, "intermediate_size": 40, "max_position_embeddings": 96}
SMALL = {
    "llama": _TEXT | {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 8},
    "bert": _TEXT | {"num_hidden_layers": 2, "num_attention_heads": 3},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
}


def save_model(folder, architecture, shard="1GB", **settings):
    """Returns the model, in float64."""
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**SMALL[kind.config_class.model_type] | settings))
    for name, x in model.state_dict().items():  # As initialised, biases are 0 and attention is uniform.
        if name.endswith("running_var"):
            x.uniform_(0.5, 1.5)
        elif x.is_floating_point():
            x.normal_(float(x.ndim == 1 and "weight" in name), 1.5 * x[0].numel() ** -0.5 if x.ndim > 1 else 0.3)
    model.save_pretrained(folder, max_shard_size=shard)
    return model.double().eval()


def assert_close(ours, theirs, name=""):
    """Within float32's rounding of the largest element. Products in TF32 or float16 would be far outside."""
    theirs = theirs.detach().numpy()
    assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max(), err_msg=name)


def assert_same_state(model, theirs):
    assert list(model.state_dict()) == list(theirs.state_dict())
    for name, expected in theirs.state_dict().items():
        assert_array_equal(model.state_dict()[name].numpy().astype(np.float64), expected.double().numpy(), name)


def assert_same_logits_and_gradients(model, theirs, rng, *inputs):
    """The gradients are those of a random mixture of the logits."""
    expected = theirs(*map(torch.tensor, inputs)).logits
    mixture = rng.standard_normal(expected.shape, np.float32)
    (expected * torch.tensor(mixture)).sum().backward()

    def mixed(model, mixture, *inputs):
        logits = model(*inputs)
        return pt.sum(logits * mixture), logits

    gradients, logits = pt.jit(pt.grad(mixed, has_aux=True))(model, *map(pt.asarray, (mixture, *inputs)))
    assert_close(logits, expected)
    wanted = {name: x.grad for name, x in theirs.named_parameters()}
    assert list(gradients) == list(wanted)
    for name, gradient in wanted.items():
        if name.endswith("key.bias"):  # It shifts a whole row of scores, so its gradient is zero but for rounding.
            assert abs(gradients[name]).numpy().max() < 2e-5 * float(wanted[name.replace("key", "query")].abs().max())
        else:
            assert_close(gradients[name], gradient, name)
