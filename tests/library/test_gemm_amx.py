"""The schedules for Intel's matrix unit. A processor without one runs them on its vectors."""

import numpy as np
import pytest
import torch.nn.functional as T

import pentad as pt
from pentad.library.conv import unfolded
from pentad.library.conv.windows import Windows
from pentad.library.gemm import gemm, streamed, words
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.runtime.view import View
from pentad.targets import get_device
from pentad.targets.cpu.codegen import to_llvm
from pentad.targets.cpu.host import cpu_target
from pentad.targets.llvm import toolchain
from support.comparing import as_torch, normal, wide
from support.launching import Bench

AMX = "+sse4.1,+avx2,+fma,+f16c," + ",".join(f"+avx512{x}" for x in ("f", "bw", "dq", "vl", "vnni", "bf16"))
AMX += ",+amx-tile,+amx-bf16,+amx-int8"


@pytest.fixture
def bench(monkeypatch):
    if not get_device("cpu").target.has("dot_tiles"):
        of = words.Types.of
        monkeypatch.setattr(words.Types, "of", lambda *x: of(*x)._replace(in_tiles=True))
    return Bench("cpu")


def factor(rng, shape, dtype):
    return rng.integers(-128, 128, shape, np.int8) if dtype is pt.int8 else normal(rng, shape, dtype)


def assert_sums(found, exact, dtype):
    np.testing.assert_allclose(found, exact, rtol=0, atol=0 if dtype is pt.int8 else 1e-6 * abs(exact).max())


@pytest.mark.parametrize(("dtype", "sums"), [(pt.int8, pt.int32), (pt.bfloat16, pt.float32)], ids=str)
@pytest.mark.parametrize("is_packed_ahead", [False, True])
def test_products_with_ragged_edges(bench, rng, dtype, sums, is_packed_ahead):
    for m, n, k in [(70, 45, 2348), (33, 64, 20)]:
        a, b, out = factor(rng, (m, k), dtype), factor(rng, (k, n), dtype), bench.poisoned((m, n), sums)
        operands = bench.put(a), bench.put(b), Fused.store(out)
        bench.run(
            streamed.schedule(bench.target, Product(*operands)) if is_packed_ahead else gemm(bench.target, *operands)
        )
        assert_sums(bench.get(out), wide(a).astype(float) @ wide(b), dtype)


@pytest.mark.parametrize(("dtype", "sums"), [(pt.int8, pt.int32), (pt.bfloat16, pt.float32)], ids=str)
def test_a_convolution(bench, rng, dtype, sums):
    x, w, out = (
        factor(rng, (2, 7, 6, 12), dtype),
        factor(rng, (3, 3, 12, 40), dtype),
        bench.poisoned((2, 7, 6, 40), sums),
    )
    windows = Windows((3, 3), (1, 1), (1, 1), (1, 1))
    bench.run(unfolded.schedule(bench.target, bench.put(x), bench.put(w), windows, Fused.store(out)))
    exact = T.conv2d(as_torch(x).double().permute(0, 3, 1, 2), as_torch(w).double().permute(3, 2, 0, 1), padding=1)
    assert_sums(bench.get(out), exact.permute(0, 2, 3, 1).numpy(), dtype)


@pytest.mark.parametrize(
    ("dtype", "sums", "name"), [(pt.int8, pt.int32, "tdpbssd"), (pt.bfloat16, pt.float32, "tdpbf16ps")]
)
def test_the_instructions_are_there(dtype, sums, name):
    target, x = cpu_target("x86_64-unknown-linux-gnu", "sapphirerapids", AMX, 2), View.empty((256, 256), dtype)
    (launch,) = gemm(target, x, x, Fused.store(View.empty((256, 256), sums)))
    assembly = toolchain.to_assembly(to_llvm(launch.kernel, target), target)
    assert all(word in assembly for word in ("ldtilecfg", name, "tilerelease"))


def test_what_the_unit_cannot_multiply_keeps_the_blocks_of_vectors():
    target = cpu_target("x86_64-unknown-linux-gnu", "sapphirerapids", AMX, 2)
    dtypes = pt.int8, pt.int16, pt.float16, pt.bfloat16, pt.float32
    assert [dtype for dtype in dtypes if words.Types.of(target, dtype).in_tiles] == [pt.int8, pt.bfloat16]
