"""`pentad bench scaling`, and the model behind its predictions."""

import json

import pytest

from pentad.bench.prediction import GPT3, SEQUENCES_A_RANK, Gpt, Layout, Network, layouts, state_bytes, step_seconds
from support.commands import fail, succeed

INSTANT = Network(8, 1e12, 1e12, 0)


def test_it_measures_the_ranks_that_exist_and_labels_the_rest():
    options = ["--size", "tiny", "--ranks", "2", "--split", "data", "--rounds", "1", "--device", "cpu", "--json"]
    result = json.loads(succeed("bench", "scaling", *options)[0])
    measured, predicted = result["rows"][:4], result["rows"][4:]
    assert [(x["source"], x["library"], x["ranks"]) for x in measured] == [
        ("measured", *each) for each in [("Pentad", 1), ("Pentad", 2), ("PyTorch", 1), ("PyTorch DDP (gloo)", 2)]
    ]
    assert measured[3]["speedup"] == pytest.approx(measured[3]["tokens_per_second"] / measured[2]["tokens_per_second"])
    rate = measured[0]["tokens_per_second"] * Gpt(**result["model"]).flops_a_token
    assert result["prediction"]["tflops"] == pytest.approx(rate / 1e12)
    assert {x["source"] for x in predicted} == {"predicted"}
    assert all(round(x["speedup"], 6) <= x["ranks"] for x in predicted)  # With all traffic hidden, the two are equal.
    assert len({(x["ranks"], x["split"]) for x in predicted}) == 8 * 4
    assert "There is no split 'rows'" in fail("bench", "scaling", "--split", "rows")


def test_the_counts_are_those_published_for_gpt_3():
    """Brown et al. give 175 billion weights, and 3.14e23 FLOPs for 300 billion tokens, without attention."""
    assert GPT3.weights == pytest.approx(175e9, rel=0.005)
    assert GPT3.flops_a_token * 300e9 == pytest.approx(3.14e23, rel=0.02)
    assert state_bytes(GPT3, Layout(4, 8, 8)) == 16 * GPT3.weights / 64


def test_each_split_pays_its_own_price():
    def seconds(layout, network):
        return step_seconds(GPT3, layout, 1e14, network)

    ideal, activations = SEQUENCES_A_RANK * 2048 * GPT3.flops_a_token / 1e14, 2048 * 12288 * 4
    assert seconds(Layout(16, 8), INSTANT) == pytest.approx(ideal)
    assert seconds(Layout(pipeline=8), INSTANT) == pytest.approx(ideal * (1 + 7 / 16))  # The bubble is (p - 1) / m.
    slow = Network(8, 100, 1, 0)
    # In a ring of n, each rank sends 2 (n - 1) / n of the bytes. A host's 8 ports share them.
    assert seconds(Layout(tensor=8), slow) == pytest.approx(ideal + 16 * 96 * 4 * activations * 14 / 8 / 100e9)
    assert seconds(Layout(16), slow) == pytest.approx(ideal + 4 * GPT3.weights * 30 / 16 / 8e9 - ideal / 3)


@pytest.mark.parametrize("gpus_a_host", [1, 4, 6, 8, 72])
def test_layouts_use_every_rank_and_divide_the_model(gpus_a_host):
    for ranks in (8, 64, 1024):
        for _, layout in layouts(GPT3, Network(gpus_a_host, 1, 1, 1), ranks):
            assert layout.ranks == ranks and GPT3.heads % layout.tensor == GPT3.layers % layout.pipeline == 0
