"""Describes a processor as a `Target`: this machine's, or any other that LLVM knows."""

import math
import os
from collections.abc import Collection
from pathlib import Path

from pentad.errors import DeviceError
from pentad.runtime.target import Target
from pentad.targets.cpu import amx
from pentad.targets.llvm import toolchain

_DOT_PRODUCTS = {"avx512bf16": ["dot_bfloat16"], "avx512vnni": ["dot_int8", "dot_unsigned"]}
_GENERATIONS = {"sse4": ["sse4.1"], "avx2": ["sse4.1", "avx2", "fma", "f16c"]}


def cpu_target(
    triple: str,
    processor: str,
    flags: str,
    workers: int,
    near_bytes: int = 32 << 10,
    far_bytes: int = 512 << 10,
) -> Target:
    """`flags` lists LLVM's features, each with + or -."""
    present = {flag[1:] for flag in flags.split(",") if flag.startswith("+")}
    name, vector_bytes, registers, features = _vector_unit(triple, present)
    return Target(
        triple,
        processor,
        flags,
        name,
        frozenset({"vectors", "bounds", *features}),
        units=workers,
        tile_elements=2048,
        row_elements=4096,
        dot_tile=(48, 64, 64),
        vector_bytes=vector_bytes,
        vector_registers=registers,
        near_bytes=near_bytes,
        far_bytes=far_bytes,
    )


def _vector_unit(triple: str, present: Collection[str]) -> tuple[str, int, int, list[str]]:
    if triple.startswith(("aarch64", "arm64")):
        return "NEON", 16, 32, ["fma", "convert_float16", "nan_minmax", *["dot_int8"] * ("dotprod" in present)]
    if not triple.startswith("x86_64") or "sse4.1" not in present:
        raise DeviceError(f"The cpu device needs 64-bit Arm, or x86-64 with SSE4.1. This is {triple}.")
    features = [ours for theirs, ours in (("fma", "fma"), ("f16c", "convert_float16")) if theirs in present]
    features.append("dot_int16")
    if all(f"avx512{part}" in present for part in ("f", "bw", "dq", "vl")):
        features += [name for theirs, ours in _DOT_PRODUCTS.items() if theirs in present for name in ours]
        features += ["dot_tiles"] * all(f"amx-{part}" in present for part in ("tile", "bf16", "int8"))
        return "AVX-512", 64, 32, features
    if "avx2" in present:
        return "AVX2", 32, 16, features + _DOT_PRODUCTS["avx512vnni"] * ("avxvnni" in present)
    return "SSE4", 16, 16, features


def host_target() -> Target:
    """PENTAD_X86 leaves out the newer instructions, so that an older processor's code can be tried on this one."""
    triple, processor, features = toolchain.host()
    if triple.startswith("aarch64") and "asimddp" in _read(Path("/proc/cpuinfo")).split():
        features["dotprod"] = True  # LLVM does not report it.
    if asked := os.environ.get("PENTAD_X86"):
        if asked not in _GENERATIONS or not all(map(features.get, _GENERATIONS[asked])):
            raise DeviceError(f"PENTAD_X86 must be avx2 or sse4, and one that this processor has, not {asked!r}.")
        processor, features = "x86-64", dict.fromkeys(_GENERATIONS[asked], True)
    if features.get("amx-tile"):
        features["amx-tile"] = amx.is_permitted()
    flags = ",".join(("+" if on else "-") + name for name, on in sorted(features.items()))
    return cpu_target(triple, processor, flags, worker_count(), *_cache_sizes())


def host_name() -> str:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0]} ({toolchain.host()[1]})" if names else toolchain.host()[1]


def worker_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """PENTAD_THREADS, else the cores that this process may use, within its container's quota."""
    if asked := os.environ.get("PENTAD_THREADS"):
        if not asked.isdecimal() or not 1 <= int(asked) <= 1024:
            raise DeviceError(f"PENTAD_THREADS must be a whole number from 1 to 1024, not {asked!r}.")
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    version_1 = f"{_read(cgroup / 'cpu/cpu.cfs_quota_us')} {_read(cgroup / 'cpu/cpu.cfs_period_us')}"
    match (_read(cgroup / "cpu.max") or version_1).split():
        case [quota, period] if quota.isdecimal():
            return max(1, min(cores, math.ceil(int(quota) / int(period))))
    return cores


def _cache_sizes() -> list[int]:
    """The first- and second-level data caches, or nothing where the system does not say."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if _read(folder / "type") != "Instruction" and (size := _read(folder / "size")).endswith("K"):
            sizes[_read(folder / "level")] = int(size[:-1]) << 10
    return [sizes["1"], sizes["2"]] if {"1", "2"} <= sizes.keys() else []


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
