"""The kernel language, used as `from pentad import lang as pl`.

`@pl.kernel` writes a program that works on whole tiles, and `@pl.thread_kernel` one GPU thread, as in CUDA C.
Both run on every device. docs/kernels.md is the guide.

launcher, call, shortcut                   `kernel[grid](...)`, and what a warm launch looks up
borrowed, captures                         other libraries' arrays; the names that a kernel reads
signature, specialize                      what a kernel is compiled for, and its IR for that
frontend, syntax, expressions              compile a function by running it
flow, mutation, context                    branches and loops on run-time values; the kernel at hand
array, scalars, atomics, random, printing  the operations of both levels
tiles, reductions, shapes, accelerator     those of the tile level
threads, warps, ptx                        those of the thread level
fragments, pipeline, runs, hopper          its Tensor Cores and asynchronous copies
autotune, trials, emulation                choosing a configuration; running on the emulator
"""

from pentad.errors import KernelError
from pentad.ir.builder import Value, where
from pentad.ir.types import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from pentad.ir.types import bool_ as bool
from pentad.lang.array import Array
from pentad.lang.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_exch,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xor,
)
from pentad.lang.autotune import Config, autotune
from pentad.lang.emulation import emulate
from pentad.lang.fragments import fragment, mma_sync
from pentad.lang.frontend import function, static_range
from pentad.lang.launcher import const, kernel, thread_kernel
from pentad.lang.pipeline import memcpy_async, pipeline_commit, pipeline_wait_prior
from pentad.lang.ptx import inline_ptx
from pentad.lang.random import rand, randint, randn
from pentad.lang.reductions import argmax, argmin, associative_scan, cumprod, cumsum, max, min, reduce, sum
from pentad.lang.scalars import abs_ as abs
from pentad.lang.scalars import (
    cdiv,
    ceil,
    cos,
    erf,
    exp,
    expm1,
    floor,
    fma,
    log,
    log1p,
    maximum,
    minimum,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from pentad.lang.shapes import broadcast_to, flip, permute, reshape, take_along_axis, trans
from pentad.lang.threads import (
    block_dim,
    block_idx,
    constant,
    grid_dim,
    load_vector,
    local,
    shared,
    store_vector,
    sync_threads,
    thread_fence,
    thread_idx,
)
from pentad.lang.tiles import arange, dot, full, gather, load, num_programs, program_id, scatter, store, zeros
from pentad.lang.warps import (
    all_sync,
    any_sync,
    ballot_sync,
    ffs,
    lane_id,
    popc,
    shfl_down_sync,
    shfl_sync,
    shfl_up_sync,
    shfl_xor_sync,
    sync_warp,
    warp_size,
)

__all__ = [
    "Array",
    "Config",
    "KernelError",
    "Value",
    "abs",
    "all_sync",
    "any_sync",
    "arange",
    "argmax",
    "argmin",
    "associative_scan",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exch",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "autotune",
    "ballot_sync",
    "bfloat16",
    "block_dim",
    "block_idx",
    "bool",
    "broadcast_to",
    "cdiv",
    "ceil",
    "const",
    "constant",
    "cos",
    "cumprod",
    "cumsum",
    "dot",
    "emulate",
    "erf",
    "exp",
    "expm1",
    "ffs",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "fma",
    "fragment",
    "full",
    "function",
    "gather",
    "grid_dim",
    "inline_ptx",
    "int8",
    "int16",
    "int32",
    "int64",
    "kernel",
    "lane_id",
    "load",
    "load_vector",
    "local",
    "log",
    "log1p",
    "max",
    "maximum",
    "memcpy_async",
    "min",
    "minimum",
    "mma_sync",
    "num_programs",
    "permute",
    "pipeline_commit",
    "pipeline_wait_prior",
    "popc",
    "program_id",
    "rand",
    "randint",
    "randn",
    "reduce",
    "reshape",
    "rsqrt",
    "scatter",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "sigmoid",
    "sin",
    "sqrt",
    "static_range",
    "store",
    "store_vector",
    "sum",
    "sync_threads",
    "sync_warp",
    "take_along_axis",
    "tanh",
    "thread_fence",
    "thread_idx",
    "thread_kernel",
    "trans",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "warp_size",
    "where",
    "zeros",
]
