"""The timing against SCALE-Sim, Gemmini's RTL and the peak, and a whole model's values. See docs/dlp.md."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from matplotlib.cbook import get_sample_data
from PIL import Image

import pentad as pt

RESNET = "microsoft/resnet-50"
EXAMPLES = Path(__file__).parent.parent.parent / "examples" / "dlp"
# SCALE-Sim 3.0.0's compute cycles on 32 × 32 cells, weight-stationary and output-stationary.
SCALE_SIM = """
Layer, M, N, K
a, 64, 64, 64
b, 256, 256, 256
c, 100, 16, 150
d, 1, 1000, 512
e, 2916, 64, 576
Layer, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides
c as a convolution, 14, 14, 5, 5, 6, 16, 1
e as a convolution, 56, 56, 3, 3, 64, 64, 1
"""
COMPUTE_CYCLES = {
    "systolic-ws-32": [631, 22_399, 969, 48_639, 108_359, 969, 108_359],
    "systolic-os-32": [503, 20_351, 847, 18_367, 117_391, 847, 117_391],
}


@pytest.mark.parametrize("chip", COMPUTE_CYCLES)
def test_the_systolic_presets_agree_with_scale_sim(chip, command):
    layers = command(f"--chip {chip} --json", csv=SCALE_SIM)["layers"]
    assert [layer["matrix_cycles"] for layer in layers] == pytest.approx(COMPUTE_CYCLES[chip], rel=0.02)


def test_the_gemmini_like_chip_agrees_with_the_rtl(command):
    (Path.cwd() / "gemmini.toml").write_bytes((EXAMPLES / "gemmini.toml").read_bytes())
    layers = command("--chip gemmini.toml --json", csv=(EXAMPLES / "gemmini.csv").read_text())["layers"]
    rtl = [3_810, 10_530, 69_653, 32_506, 74_413, 543_240]
    assert [layer["cycles"] for layer in layers] == pytest.approx(rtl, rel=0.15)


@pytest.mark.parametrize(
    ("chip", "dtype", "side"), [("dlp", "float16", 1024), ("dlp-s", "int4", 2048), ("dlp-m", "int8", 2048)]
)
def test_a_large_product_keeps_the_matrix_unit_busy(chip, dtype, side, command):
    report = command(f"--chip {chip} --dtype {dtype} --json", csv=f"large, {side}, {side}, {side}")
    assert 0.85 <= report["utilisation"] <= (report["matrix_cycles"] + 1) / report["cycles"] <= 1


@pytest.mark.hub
def test_resnet_50_on_many_cores_gives_the_top_five_of_transformers():
    photograph = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((224, 224))
    pixels = (np.asarray(photograph, np.float32).transpose(2, 0, 1)[None] - 115) / 58
    with torch.no_grad():
        theirs = transformers.ResNetForImageClassification.from_pretrained(RESNET)(torch.tensor(pixels)).logits[0]
    with pt.device("dlp"), pt.dlp.simulate("dlp-m"):
        logits = pt.jit(pt.models.load(RESNET))(pt.asarray(pixels)).numpy()[0]
    assert np.argsort(-logits)[:5].tolist() == theirs.topk(5).indices.tolist()
    np.testing.assert_allclose(logits, theirs, atol=1e-4)
