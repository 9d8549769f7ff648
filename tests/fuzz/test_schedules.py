"""Graphs that are sure to reach the CPU's main kernels. They need only NumPy, so `tests/on_arm.sh` can run them."""

import pytest

from fuzz.graphs import check

GRAPHS = {
    "a packed product and its epilogue": ("F.relu(x @ y + 1)", "float32", (200, 264), (264, 129)),
    "a product of bytes": ("x @ y", "int8", (70, 130), (130, 65)),
    "a thin product": ("x @ y.mT", "float16", (1, 333), (70, 333)),
    "fused rows": ("F.softmax(F.gelu(x) * y, 1)", "float32", (9, 131), (131,)),
    "long rows": ("F.log_softmax(x + y, 1)", "bfloat16", (3, 8200), (8200,)),
    "a convolution": ("F.conv2d(x, y, stride=1, padding=1, groups=1)", "float32", (2, 16, 14, 13), (24, 16, 3, 3)),
}


@pytest.mark.optimized
@pytest.mark.parametrize("name", GRAPHS)
def test_it_agrees_with_the_oracle(name, monkeypatch):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    expression, dtype, *shapes = GRAPHS[name]
    inputs = ", ".join(f"pt.asarray(numbers({i}, {shape}, {dtype!r}, 'short'))" for i, shape in enumerate(shapes))
    check(f"def inputs(): return [{inputs}]\ndef program(x, y): return [{expression}]")
