"""`dot_words` on Intel's matrix unit, AMX. It has eight registers, each of 16 rows of 16 words.

    sums     0 1     left factor   4     right factor   6 7
             2 3                   5

One instruction adds the product of two registers to a third. They load from memory and store to it, so a product
starts and ends with its sums in a buffer, and only a deep one is worth that.
"""

import ctypes
import itertools
import sys

from pentad.ir import Instruction, Kernel
from pentad.runtime.target import Target
from pentad.targets.cpu.memory import Region
from pentad.targets.cpu.vectors import Index, as_reg, chunks
from pentad.targets.llvm.writer import Reg, Writer, literal, sequence

SIDE = 16
_REGISTERS, _ROW_BYTES = 8, 64
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def is_permitted() -> bool:
    """Asks Linux, which otherwise kills a process at its first use of the registers."""
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0


def takes(target: Target, dot: Instruction) -> bool:
    if not (dot.op == "dot_words" and target.has("dot_tiles")):
        return False
    fits = set(dot.result.shape) <= {SIDE, 2 * SIDE} and dot.operands[0].shape[1] % SIDE == 0
    return fits and (dot.result.dtype.is_float or dot["count"] == 4)


def is_used(target: Target, kernel: Kernel) -> bool:
    return any(takes(target, instruction) for instruction in kernel.body.walk())


def configure(w: Writer) -> None:
    """The 64 bytes hold the palette, then each register's bytes a row in 16 bits, and then its rows."""
    rows = [SIDE] * _REGISTERS + [0] * 8
    layout = sequence([1, *[0] * 15, *[_ROW_BYTES, 0] * _REGISTERS, *[0] * 16, *rows], "i8")
    address = w.stack(layout.type, _ROW_BYTES)
    w.line(f"store {layout}, {address}")
    w.call("llvm.x86.ldtilecfg", "void", [address])


def release(w: Writer) -> None:
    """Otherwise the system would save 8 kB of registers whenever it switches threads."""
    w.call("llvm.x86.tilerelease", "void")


def multiply(w: Writer, dot: Instruction, a: Region, b: Region, sums: Region) -> None:
    """Adds to `sums`. The rows of each region lie along memory."""
    rows, columns = (range(size // SIDE) for size in dot.result.shape)
    name = "tdpbf16ps" if dot.result.dtype.is_float else "tdpbusd" if dot["unsigned"] else "tdpbssd"

    def register(number: int) -> Reg:
        return literal(number, "i8")

    def move(instruction: str, number: int, region: Region, *corner: Index) -> None:
        pitch = w.binary("mul", as_reg(region.strides[0]), region.dtype.itemsize)
        w.call(f"llvm.x86.{instruction}", "void", [register(number), region.address(corner), pitch])

    def step(k: Index, _: int) -> None:
        for i, j in itertools.product(rows, columns):
            if j == 0:
                move("tileloadd64", 4 + i, a, i * SIDE, k)
            if i == 0:
                move("tileloadd64", 6 + j, b, k, j * SIDE)
            w.call(f"llvm.x86.{name}", "void", [register(2 * i + j), register(4 + i), register(6 + j)])

    for i, j in itertools.product(rows, columns):
        move("tileloadd64", 2 * i + j, sums, i * SIDE, j * SIDE)
    chunks(w, dot.operands[0].shape[1], SIDE, step, unroll=False)
    for i, j in itertools.product(rows, columns):
        move("tilestored64", 2 * i + j, sums, i * SIDE, j * SIDE)
