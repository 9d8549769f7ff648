"""Brings the factors of `dot` to the Tensor Cores, each by the first of these ways that is open to it.

registers   a left factor that an earlier product left in the right layout stays there
hoisted     one that a loop does not change goes to shared memory before the loop
ring        one that a loop loads from a window is copied there some rounds ahead: see `pipeline`
on demand   any other goes there just before its product
"""

from typing import Protocol

from pentad.ir import Instruction, Kernel, Value
from pentad.ir.builder import as_value, emit_all
from pentad.runtime.target import Target
from pentad.targets.simt.layout import Layout, Spread
from pentad.targets.simt.memory import Block
from pentad.targets.simt.pipeline import Pipeline, Source, publish
from pentad.targets.simt.swizzled import Swizzled
from pentad.targets.simt.tensor_cores import Product, Staged

Side = tuple[Instruction, int]  # A `dot`, and 0 for its left factor or 1 for its right.
_USUAL_STAGES = 3


class Tiles(Protocol):
    """What this module asks of the lowering."""

    kernel: Kernel
    target: Target
    threads: Block
    scalars: dict[Value, Value]
    widths: dict[Instruction, int]

    def spread(self, value: Value, layout: Layout | None = None) -> Spread: ...
    def suitable(self, value: Value) -> tuple[Layout, bool] | None: ...
    def may_change(self, load: Instruction) -> bool: ...


class Factors:
    def __init__(self, tiles: Tiles) -> None:
        self.tiles = tiles
        kernel, derived, whole_rows = tiles.kernel, set[Value](), False
        for each in kernel.body.walk():
            # A product whose result is reduced, or is the left factor of another, wants its rows within warps.
            whole_rows |= each.op in ("dot", "reduce") and each.operands[0] in derived
            if each.op == "dot" or not derived.isdisjoint(each.operands):
                derived.update(each.results)
        # `expand` has widened the factors that the target's Tensor Cores cannot take.
        self.products = {
            each: Product.of(each, tiles.target, tiles.threads.size, whole_rows)
            for each in kernel.body.walk()
            if each.op == "dot" and each.operands[0].dtype is not each.result.dtype
        }
        self.staged: dict[Side, Staged] = {}
        self.overlapped: set[Instruction] = set()  # The products that run on into their loop's next round.

    def multiply(self, dot: Instruction) -> Spread:
        tiles = self.tiles
        product = self.products[dot]
        a, _, total = dot.operands
        self._stage([(dot, side) for side in (0, 1)])
        left = self.staged.get((dot, 0)) or tiles.spread(a, product.left_layout).registers
        old = tiles.spread(total, product.layout).registers
        sums = product.multiply(tiles.threads, left, self.staged[dot, 1], old, total.constant == 0)
        return Spread(product.layout, sums if dot in self.overlapped else product.finish(sums))

    def before(self, loop: Instruction) -> Pipeline[Side] | None:
        """Stages what the loop does not change, and starts the ring for what it loads."""
        inside = set(loop.inside())
        blocks = {block for each in (loop, *inside) for block in each.blocks}
        sides = [(dot, side) for dot in self.products if dot in inside for side in (0, 1)]
        sources = {side: self._source(side) for side in sides}
        origins = {(dot, i): source.load.result if source else dot.operands[i] for (dot, i), source in sources.items()}
        self._stage([side for side in sides if origins[side].block not in blocks])
        feeds = {
            (dot, side): (source, self._form((dot, side), source.along))
            for dot, side in sides
            if loop.op == "for" and dot.result.block is loop.blocks[0] and (dot, side) not in self.staged
            if (source := sources[dot, side]) and source.is_known_ahead(loop)
        }
        if not feeds or (stages := self._stages([form for _, form in feeds.values()])) < 2:
            return None
        dot = sides[0][0]
        if len(sides) == 2 and self.products[dot].by_wgmma and _only_accumulates(dot, loop):
            self.overlapped.update([dot] if all(side in feeds or side in self.staged for side in sides) else [])
        for_wgmma = any(self.products[dot].by_wgmma for dot, _ in feeds)
        return Pipeline(self.tiles.threads, self.tiles.scalars, loop, feeds, stages, for_wgmma, dot in self.overlapped)

    def _stages(self, forms: list[Swizzled]) -> int:
        """Left to choose, a ring takes at most two thirds of shared memory."""
        stage = sum(form.size * form.dtype.itemsize for form in forms)
        return self.tiles.kernel.stages or min(_USUAL_STAGES, self.tiles.target.near_bytes * 2 // 3 // stage)

    def _form(self, side: Side, along: int) -> Swizzled:
        return self.products[side[0]].form(side[1], along)

    def _source(self, side: Side) -> Source | None:
        """The window from which a factor can be copied without passing through registers."""
        tiles, (dot, number) = self.tiles, side
        source = Source.of(dot.operands[number], bool(number), tiles.widths) if tiles.target.has("copy_async") else None
        fits = source and not tiles.may_change(source.load) and self._form(side, source.along).along == source.along
        return source if fits else None

    def _stays_in_registers(self, dot: Instruction, side: int) -> bool:
        return side == 0 and self.tiles.suitable(dot.operands[0]) == (self.products[dot].left_layout, True)

    def _stage(self, sides: list[Side]) -> None:
        tiles, block = self.tiles, self.tiles.threads
        sides = [side for side in sides if side not in self.staged and not self._stays_in_registers(*side)]
        if not sides:
            return
        origins = {side: self._source(side) or self._spread(*side) for side in sides}
        for side, origin in origins.items():
            form = self._form(side, origin.along if isinstance(origin, Source) else int(origin.layout.fastest != 0))
            self.staged[side] = Staged(form, form.allocate())
        emit_all("sync_threads")
        for side, origin in origins.items():
            form, pointer = self.staged[side]
            if isinstance(origin, Source):
                origin.copy(block, form, pointer, tiles.scalars.__getitem__, as_value(True))
            else:
                form.store(block, pointer, origin)
        if any(isinstance(origin, Source) for origin in origins.values()):
            emit_all("copy_commit")
            emit_all("copy_wait", pending=0)
        publish(any(self.products[dot].by_wgmma for dot, _ in sides))

    def _spread(self, dot: Instruction, side: int) -> Spread:
        layout, registers = self.tiles.spread(dot.operands[side])
        if side == 0:
            return Spread(layout, registers)
        return Spread(layout.follow(layout.shape[::-1], (1, 0)), {o[::-1]: x for o, x in registers.items()})


def _only_accumulates(dot: Instruction, loop: Instruction) -> bool:
    """Whether the loop does nothing with the product's sums but hand them to the same product in the next round."""
    (body,), total = loop.blocks, dot.operands[2]
    uses = [operand for each in body.walk() for operand in each.operands if operand is total or operand is dot.result]
    carried = zip(body.arguments[1:], body.yielded, strict=True)
    return len(uses) == 2 and any(old is total and new is dot.result for old, new in carried)
