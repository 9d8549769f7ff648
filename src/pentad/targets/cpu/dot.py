"""`dot` on a CPU: the register-blocked micro-kernel.

A block of the result stays in vector registers. Each step along the depth loads one row of the right
factor, and multiplies it by one broadcast element of the left factor for each row of the block.
"""

from collections.abc import Callable

from pentad.ir import Instruction, Value
from pentad.runtime.cache import optimizing
from pentad.runtime.target import Target
from pentad.targets.cpu.memory import Region
from pentad.targets.cpu.vectors import Index, Spot, chunks, nest, plus
from pentad.targets.llvm.writer import Reg, Writer

DOTS = ("dot", "dot_words")
_UNROLLED_DEPTH = 4
# By the factors' element, whether the left one is unsigned, and the lanes.
_DOT_WORDS = {
    ("bfloat", False, 16): "llvm.x86.avx512bf16.dpbf16ps.512",
    ("i8", True, 16): "llvm.x86.avx512.vpdpbusd.512",
    ("i8", True, 8): "llvm.x86.avx512.vpdpbusd.256",
    ("i8", False, 4): "llvm.aarch64.neon.sdot.v4i32.v16i8",
}
_PAIRS = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd", 4: "llvm.x86.sse2.pmadd.wd"}  # Of int16.


def _multiply_words(w: Writer, dot: Instruction, lanes: int, x: Reg, y: Reg, sums: Reg) -> Reg:
    """Adds to each lane's sum the inner product of the narrow numbers in that lane of `x` and `y`."""
    element = "bfloat" if dot.result.dtype.is_float else f"i{32 // dot['count']}"
    factors = [w.convert("bitcast", each, element, dot["count"] * lanes) for each in (x, y)]
    if element != "i16":
        return w.call(_DOT_WORDS[element, dot["unsigned"], sums.lanes], sums.element, [sums, *factors], lanes)
    added = w.binary("add", sums, w.call(_PAIRS[lanes], sums.element, factors, lanes))
    # LLVM cannot see through the empty assembly. It would regroup the additions, and run out of registers.
    return w.assign(sums.element, f'call {sums.type} asm sideeffect "", "=v,0"({added})', lanes)


def emit_dot(w: Writer, target: Target, dot: Instruction, read: Callable[[Value, Spot], Reg], out: Region) -> None:
    a, b, total = dot.operands
    (rows, columns), dtype = total.shape, total.dtype
    lanes = target.vector_bytes // dtype.itemsize
    depth = _UNROLLED_DEPTH if optimizing() else 1
    block_rows, block_columns = target.register_block(dtype.itemsize)
    # A thin result is blocked the other way, to keep enough independent sums in flight.
    if rows < block_rows:
        block_columns = max(block_columns, target.vector_registers // 2 // rows * lanes)
    elif columns <= lanes:
        block_rows = 8

    def multiply_add(x: Reg, y: Reg, z: Reg) -> Reg:
        if dot.op == "dot_words":
            return _multiply_words(w, dot, lanes, x, y, z)
        return w.intrinsic("fmuladd", x, y, z) if dtype.is_float else w.binary("add", w.binary("mul", x, y), z)

    def block(corner: tuple[Index, ...], counts: dict[int, int]) -> None:
        row_indices = [plus(w, corner[0], i) for i in range(counts[0])]
        pieces = [(plus(w, corner[1], j), min(lanes, counts[1] - j)) for j in range(0, counts[1], lanes)]
        spots = [[Spot((i, j), 1, count) for j, count in pieces] for i in row_indices]
        sums = [[w.variable(read(total, spot)) for spot in row] for row in spots]

        def steps(start: Index, count: int) -> None:
            for k in (plus(w, start, step) for step in range(count)):
                right = [read(b, Spot((k, j), 1, width)) for j, width in pieces]
                for i, row in zip(row_indices, sums, strict=True):
                    left = read(a, Spot((i, k)))
                    for vector, variable in zip(right, row, strict=True):
                        w.set(variable, multiply_add(w.splat(left, vector.lanes), vector, w.get(variable)))

        chunks(w, a.shape[1], depth, steps, unroll=a.shape[1] <= 2 * depth)
        for spot_row, row in zip(spots, sums, strict=True):
            for spot, variable in zip(spot_row, row, strict=True):
                out.write(spot, w.get(variable))

    nest(w, total.shape, {1: block_columns, 0: block_rows}, block, unroll=False)
