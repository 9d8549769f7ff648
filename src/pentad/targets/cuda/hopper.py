"""Hopper's instructions as inline PTX. Addresses and matrix descriptors are encoded only here."""

from collections.abc import Sequence

from pentad.ir import Instruction, Value
from pentad.ir.instructions.hopper import WGMMA_DEPTH, WGMMA_SWIZZLE
from pentad.targets.cuda.assembly import FACTOR_TYPES, AssemblyEmitter, operand_list
from pentad.targets.llvm.writer import Reg, literal, register_type


def _split_constant(pointer: Value) -> tuple[Value, int]:
    """An earlier pointer, and the constant number of elements from it to this one."""
    if pointer.producer and pointer.producer.op == "advance":
        earlier, offset = pointer.producer.operands
        if offset.constant is not None:
            return earlier, int(offset.constant)
    return pointer, 0


class HopperEmitter(AssemblyEmitter):
    def emit_cluster_rank(self, instruction: Instruction) -> Reg:
        return self.w.call("llvm.nvvm.read.ptx.sreg.cluster.ctarank", "i32")

    def emit_sync_cluster(self, instruction: Instruction) -> None:
        # An arrival that released every store would wait for device memory.
        self._ptx("fence.mbarrier_init.release.cluster;")
        self._ptx("barrier.cluster.arrive.relaxed; barrier.cluster.wait;")

    def emit_elect(self, instruction: Instruction) -> list[Reg]:
        return self._ptx("elect.sync _|$0, 0xffffffff;", results=["i1"])

    def emit_release_registers(self, instruction: Instruction) -> None:
        self._ptx(f"setmaxnreg.dec.sync.aligned.u32 {instruction['count']};")

    def emit_claim_registers(self, instruction: Instruction) -> None:
        self._ptx(f"setmaxnreg.inc.sync.aligned.u32 {instruction['count']};")

    def emit_mbarrier_init(self, instruction: Instruction) -> None:
        barrier = self._address(instruction.operands[0])
        self._ptx(f"mbarrier.init.shared::cta.b64 [$0], {instruction['arrivals']};", barrier)

    def emit_mbarrier_arrive(self, instruction: Instruction) -> None:
        barrier = self._address(instruction.operands[0])
        if expect := instruction["expect"]:
            self._ptx(f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {expect};", barrier)
        else:
            self._ptx("mbarrier.arrive.shared::cta.b64 _, [$0];", barrier)

    def emit_mbarrier_arrive_at(self, instruction: Instruction) -> None:
        barrier, rank = instruction.operands
        (remote,) = self._ptx(
            "mapa.shared::cluster.u32 $0, $1, $2;",
            self._address(barrier),
            self.scalars[rank],
            results=["i32"],
        )
        self._ptx("mbarrier.arrive.shared::cluster.b64 _, [$0];", remote)

    def emit_mbarrier_wait(self, instruction: Instruction) -> None:
        barrier, parity = instruction.operands
        attempt = "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;"  # It sleeps, but may time out.
        self._ptx(
            f"{{ .reg .pred done; again: {attempt} @!done bra again; }}",
            self._address(barrier),
            self.scalars[parity],
        )

    def emit_fence_async(self, instruction: Instruction) -> None:
        self._ptx("fence.proxy.async.shared::cta;")

    def emit_tma_prefetch_map(self, instruction: Instruction) -> None:
        self._ptx("prefetch.tensormap [$0];", *self.operands(instruction))

    def _coordinates(self, corner: Sequence[Value]) -> list[Reg]:
        """The copy engine lists axes from the fastest to the slowest."""
        return [self.scalars[index] for index in reversed(corner)]

    def emit_tma_load(self, instruction: Instruction) -> None:
        tensor, destination, barrier, *corner = instruction.operands
        name = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
        operands = f"[$0], [$1, {operand_list(3, len(corner))}], [$2]"
        if mask := instruction["multicast"]:
            name, operands = f"{name}.multicast::cluster", f"{operands}, {mask}"
        places = self._address(destination), self.scalars[tensor], self._address(barrier)
        self._ptx(f"{name} {operands};", *places, *self._coordinates(corner))

    def emit_tma_load_pixels(self, instruction: Instruction) -> None:
        tensor, destination, barrier, *numbers = instruction.operands
        rank = len(numbers) // 2 + 1
        name = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        operands = f"[$0], [$1, {operand_list(3, rank)}], [$2], {operand_list(3 + rank, rank - 2)}"
        places = self._address(destination), self.scalars[tensor], self._address(barrier)
        offsets = [self.w.convert("trunc", offset, "i16") for offset in self._coordinates(numbers[rank:])]
        self._ptx(f"{name} {operands};", *places, *self._coordinates(numbers[:rank]), *offsets)

    def emit_tma_store(self, instruction: Instruction) -> None:
        tensor, source, *corner = instruction.operands
        name = f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.bulk_group"
        operands = f"[$0, {operand_list(2, len(corner))}], [$1]"
        self._ptx(f"{name} {operands};", self.scalars[tensor], self._address(source), *self._coordinates(corner))

    def emit_tma_commit(self, instruction: Instruction) -> None:
        self._ptx("cp.async.bulk.commit_group;")

    def emit_tma_wait(self, instruction: Instruction) -> None:
        self._ptx(f"cp.async.bulk.wait_group.read {instruction['pending']};")

    def _descriptor(self, factor: Value, k_major: bool, panel: int) -> Reg:
        """Tells the Tensor Cores where a factor lies. Address and distances are in units of 16 bytes."""
        w = self.w
        between_panels = 1 if k_major else panel * factor.dtype.itemsize // 16
        between_patterns = 8 * WGMMA_SWIZZLE // 16
        widest_swizzle = 1
        # The slices of one box then share all the arithmetic but one addition.
        box, offset = _split_constant(factor)
        start = w.binary("and", w.binary("lshr", self._address(box), 4), 0x3FFF)
        low = w.binary("add", start, offset * factor.dtype.itemsize // 16 + (between_panels << 16))
        high = literal(between_patterns | widest_swizzle << 30, "i32")
        return w.convert("bitcast", w.pack([low, high]), "i64", 1)

    def emit_wgmma(self, instruction: Instruction) -> list[Reg]:
        a, b, *sums = instruction.operands
        a_major, b_major = instruction["k_major"]
        return self._wgmma(instruction, [self._descriptor(a, a_major, instruction["panel"])], b, sums, a_major, b_major)

    def emit_wgmma_registers(self, instruction: Instruction) -> list[Reg]:
        b, *rest = instruction.operands
        return self._wgmma(instruction, self._words(rest[:8]), b, rest[8:], instruction["k_major"])

    def _wgmma(self, instruction: Instruction, a: list[Reg], b: Value, sums: list[Value], *k_major: bool) -> list[Reg]:
        count = len(instruction.results)
        kind = FACTOR_TYPES[b.dtype.name]
        total = instruction.results[0].dtype
        shape = f"m64n{instruction['columns']}k{2 * WGMMA_DEPTH // b.dtype.itemsize}"
        name = f"wgmma.mma_async.sync.aligned.{shape}.{'f32' if total.is_float else 's32'}.{kind}.{kind}"
        left = operand_list(count, len(a)) if len(a) > 1 else f"${count}"
        # Whether to add to the sums, the sign of each factor, and whether to transpose each that is in memory.
        flags = [bool(sums), *[1, 1] * total.is_float, *[not major for major in k_major] * b.dtype.is_half]
        options = ", ".join(f"{flag:d}" for flag in flags)
        return self._ptx(
            f"{name} {operand_list(0, count)}, {left}, ${count + len(a)}, {options};",
            *a,
            self._descriptor(b, k_major[-1], instruction["panel"]),
            results=[register_type(total)] * count,
            updated=[self.scalars[value] for value in sums],
        )

    def emit_wgmma_fence(self, instruction: Instruction) -> list[Reg]:
        a = instruction.operands
        words = self._words(a) if a else []
        words = self._ptx("wgmma.fence.sync.aligned;", results=["i32"] * len(words), updated=words)
        return self._elements(words, a[0].dtype) if a else []

    def emit_wgmma_commit(self, instruction: Instruction) -> None:
        self._ptx("wgmma.commit_group.sync.aligned;")

    def emit_wgmma_wait(self, instruction: Instruction) -> list[Reg]:
        # Passing the sums through keeps LLVM from moving their uses above the wait.
        sums = self.operands(instruction)
        text = f"wgmma.wait_group.sync.aligned {instruction['pending']};"
        return self._ptx(text, results=[register_type(x.dtype) for x in instruction.results], updated=sums)

    def emit_store_matrices(self, instruction: Instruction) -> None:
        pairs = self._words(instruction.operands[1:])
        self._ptx(
            f"stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {operand_list(1, len(pairs))};",
            self._address(instruction.operands[0]),
            *pairs,
        )
