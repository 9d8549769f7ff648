"""Code for each family of processors: it compiles anywhere, calls no library, and is right where it can run."""

import math
import struct

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import DeviceError
from pentad.runtime import cache
from pentad.targets.cpu.codegen import to_llvm
from pentad.targets.cpu.host import cpu_target, host_target
from pentad.targets.llvm import toolchain
from support.kernels import launch, new_cpu, traced
from support.processes import output_of
from support.programs import program
from support.random_kernels import Case

X86 = "x86_64-unknown-linux-gnu"
AVX2 = "+sse4.1,+avx2,+fma,+f16c"
TARGETS = {
    "AVX-512": cpu_target(X86, "x86-64", AVX2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl", 1),
    "AVX2": cpu_target(X86, "x86-64", AVX2, 1),
    "SSE4": cpu_target(X86, "x86-64", "+sse4.1", 1),
    "NEON": cpu_target("aarch64-unknown-linux-gnu", "generic", "+neon", 1),
}
REGISTERS = {"AVX-512": "%zmm", "AVX2": "%ymm", "SSE4": "%xmm", "NEON": ".4s"}
HOST = host_target()
RUNNABLE = [
    name
    for name, target in TARGETS.items()
    if target.triple[:3] == HOST.triple[:3] and set(target.flags.split(",")) <= set(HOST.flags.split(","))
]


@pl.kernel
def assorted(x, half, brain, wide, out):
    """Each line is something that LLVM would call a library for, if it were let."""
    v, w = pl.load(x, 0, (16,)), pl.load(wide, 0, (3,))
    pl.store(half, 0, pl.load(half, 0, (16,)) * v.to(pl.float16))
    pl.store(brain, 0, pl.load(brain, 0, (16,)) + v)
    pl.store(out, (0, 0), pl.exp(v) + pl.sin(v) + pl.log(v) + v**v)
    pl.store(out, (1, 0), pl.fma(v, v, pl.floor(v)) + pl.ceil(v) + pl.sqrt(v) + pl.max(v))
    pl.store(out, (2, 0), w.to(pl.float16) + (w.to(pl.uint64) // 7).to(pl.float32))


def arguments(rng):
    x, half, brain = rng.uniform(1, 3, (3, 13)).astype(np.float32)
    return x, half.astype(np.float16), brain.astype(pl.bfloat16.numpy), rng.uniform(1, 99, 3), np.zeros((3, 13))


def undefined_symbols(elf):
    (sections,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    headers = [struct.unpack_from("<4xI16xQQI", elf, sections + 64 * i) for i in range(count)]
    _, start, size, names = next(header for header in headers if header[0] == 2)
    symbols = struct.iter_unpack("<I2xH16x", elf[start : start + size])
    return {elf[headers[names][1] + name :].partition(b"\0")[0] for name, section in symbols if name and not section}


@pytest.mark.parametrize("name", TARGETS)
def test_code_uses_the_widest_vectors_and_no_library(rng, name):
    target = TARGETS[name]
    source = to_llvm(traced(assorted, target, *arguments(rng)), target)
    assert target.instruction_set == name
    assert REGISTERS[name] in toolchain.to_assembly(source, target)
    for optimize in (True, False):
        assert undefined_symbols(toolchain.to_object(source, target, optimize)) <= {b"memcpy", b"memmove", b"memset"}


def test_a_call_into_libm_would_be_seen():
    source = """
    declare float @sinf(float)
    define float @run(float %x) {
      %y = call float @sinf(float %x)
      ret float %y
    }"""
    assert undefined_symbols(toolchain.to_object(source, TARGETS["NEON"])) == {b"sinf"}


@pytest.fixture(scope="module", params=RUNNABLE)
def processor(request):
    return new_cpu(TARGETS[request.param])


@pytest.mark.optimized
def test_each_family_computes_the_same(processor, rng):
    x, half, brain, wide, _ = given = arguments(rng)
    _, new_half, new_brain, _, out = launch(assorted[1], processor, *given)
    np.testing.assert_array_equal(new_half, half * x.astype(np.float16))
    np.testing.assert_array_equal(new_brain, (brain + x).astype(brain.dtype))
    v = x.astype(np.float64)
    np.testing.assert_allclose(out[0], np.exp(v) + np.sin(v) + np.log(v) + v**v, rtol=1e-6)
    np.testing.assert_allclose(out[1], v * v + np.floor(v) + np.ceil(v) + np.sqrt(v) + v.max(), rtol=1e-6)
    np.testing.assert_array_equal(out[2, :3], wide.astype(np.float16) + (wide // 7).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_each_family_multiplies_extreme_integers_without_saturating(processor, rng, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = (rng.choice([low, high, -1, 1], shape).astype(dtype) for shape in ((20, 44), (44, 35)))
    a[0], a[1], b[:, 0], b[:, 1] = low, high, low, high
    product = pt.matmul(pt.asarray(a, device=processor), pt.asarray(b, device=processor), out_dtype=pt.int32)
    np.testing.assert_array_equal(product.numpy(), (a.astype(np.int64) @ b).astype(np.int32))


def test_unoptimised_code_is_stored_apart_and_gives_the_same_bits(rng, monkeypatch, tmp_path):
    monkeypatch.setenv("PENTAD_CACHE", str(tmp_path))
    given, results = arguments(rng), []
    for value in ("1", ""):
        monkeypatch.setenv("PENTAD_UNOPTIMIZED", value)
        device, before = new_cpu(HOST), cache.counts["compiled"]
        results.append([x.tobytes() for x in launch(assorted[1], device, *given)])
        assert cache.counts["compiled"] > before
    assert results[0] == results[1]


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_each_family_runs_random_programs(processor, tmp_path, seed):
    Case(seed, tmp_path).check(processor)


@pytest.mark.parametrize(("triple", "flags"), [(X86, "+sse2,-sse4.1"), ("riscv64-unknown-linux-gnu", "+v")])
def test_another_processor_is_refused(triple, flags):
    with pytest.raises(DeviceError, match=r"SSE4\.1"):
        cpu_target(triple, "generic", flags, 1)


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name in ("AVX2", "SSE4")])
def test_newer_instructions_can_be_switched_off(name, rng, monkeypatch):
    monkeypatch.setenv("PENTAD_X86", name.lower())
    target = host_target()
    assembly = toolchain.to_assembly(to_llvm(traced(assorted, target, *arguments(rng)), target), target)
    assert "%zmm" not in assembly
    assert [word in assembly for word in ("%ymm", "vfmadd", "vcvtph2ps")] == [name == "AVX2"] * 3
    monkeypatch.setenv("PENTAD_X86", "mmx")
    with pytest.raises(DeviceError, match="PENTAD_X86 must be avx2 or sse4"):
        host_target()


@pytest.mark.parametrize(("listed", "found"), [("fp asimd asimddp", True), ("fp asimd", False)])
def test_arms_dot_product_is_found_where_linux_lists_it(listed, found, monkeypatch):
    monkeypatch.delenv("PENTAD_X86", raising=False)
    monkeypatch.setattr(toolchain, "host", lambda: (TARGETS["NEON"].triple, "generic", {"neon": True}))
    monkeypatch.setattr(
        "pentad.targets.cpu.host._read", lambda path: f"Features\t: {listed}" * (path.name == "cpuinfo")
    )
    assert host_target().has("dot_int8") == found


def test_tiles_that_outgrow_a_workers_memory_are_refused():
    @pl.kernel
    def hoard(x):
        tiles = [pl.load(x, i, (1 << 20,), -math.inf) for i in pl.static_range(5)]
        for i, tile in enumerate(tiles):
            pl.store(x, i + 1, tile)

    with pytest.raises(pl.KernelError, match="Loop over smaller ones"):
        hoard[1](np.zeros(4))


@pytest.mark.parametrize(
    ("base", "flag", "dtype", "instruction"),
    [
        ("NEON", "dotprod", pt.int8, "sdot"),
        ("AVX-512", "avx512vnni", pt.int8, "vpdpbusd"),
        ("AVX2", "avxvnni", pt.int8, "vpdpbusd"),
        ("AVX-512", "avx512bw", pt.int8, "vpmaddwd"),
        ("AVX-512", "avx512bf16", pt.bfloat16, "vdpbf16ps"),
    ],
    ids=str,
)
def test_products_use_the_dot_product_instructions(base, flag, dtype, instruction):
    target = cpu_target(TARGETS[base].triple, TARGETS[base].processor, f"{TARGETS[base].flags},+{flag}", 1)
    x = pt.zeros((64, 64), dtype=dtype, device="cpu")
    (launch,) = program(target, pt.matmul, x, x).schedule.launches
    assert instruction in toolchain.to_assembly(to_llvm(launch.kernel, target), target)


def test_kernels_load_into_an_address_space_that_is_full_of_holes():
    """As a GPU's driver leaves it. A kernel's code and its constants must still land within 2 GB of each other."""
    script = """
import mmap
import pentad as pt
from pentad.targets.llvm import toolchain

load, kept = toolchain.Library.__init__, []

def load_among_holes(self, *arguments):
    for holes in (1, 2, 3):
        near = [mmap.mmap(-1, 4096) for _ in range(3000)]
        kept.extend([near, mmap.mmap(-1, 3 << 30, flags=mmap.MAP_PRIVATE, prot=0)])
        kept.extend(mmap.mmap(-1, 4096) for _ in range(1500))
        for page in near[-40 : -40 + holes]:
            page.close()
        kept.append(dict(vars(self)))
        load(self, *arguments)

x = pt.zeros(100, device="cpu")
toolchain.Library.__init__ = load_among_holes
print(float(pt.exp(x)[0]))
"""
    assert output_of(script) == "1.0\n"


def test_a_broadcast_column_is_stored_by_columns(processor, rng):
    """LLVM aborts if its rows are made first and then transposed."""

    @pl.kernel
    def spread(x, out):
        column = pl.exp(pl.load(x, (0, 0), (32, 1)))
        pl.store(out, (0, 0), pl.broadcast_to(column, (32, 64)))

    x, out = rng.normal(size=(30, 1)).astype(np.float32), pt.zeros((64, 30), device=processor).mT
    spread[1](pt.asarray(x, device=processor), out)
    np.testing.assert_allclose(out.numpy(), np.exp(x).repeat(64, 1), rtol=1e-6)
