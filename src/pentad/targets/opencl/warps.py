"""Barriers, shuffles and votes where a block's threads all reach each of them together.

OpenCL 1.2 has no warps. A thread offers its value in shared memory, and takes another's after a barrier.
"""

from pentad.ir import Instruction, Kernel
from pentad.ir.instructions.thread import WARP
from pentad.ir.lazy import lazy
from pentad.ir.types import DType, uint32, uint64
from pentad.runtime.target import Target
from pentad.targets.opencl.arithmetic import bare, from_bits
from pentad.targets.opencl.emitter import Emitter

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
_MOST_OFFERS = 1024  # Before one barrier.

_PARTNER = """\
// The thread that is `lane` in this one's warp, or this one if there is no such lane.
uint partner(uint thread, uint lane) {
    return lane < 32 ? thread - thread % 32 + lane : thread;
}"""

_VOTES = """\
uint votes({word} __local *offers, uint thread) {{
    uint first = thread - thread % 32, bits = 0;
    for (uint lane = 0; lane < min(32u, {threads}u - first); lane++) bits |= (uint)(offers[first + lane] & 1) << lane;
    return bits;
}}"""


class WarpEmitter(Emitter):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        self.whole_warps = -(-self.threads // WARP) * WARP
        self._has_offers = False

    @lazy
    def word(self) -> DType:
        """Holds any value that the kernel shuffles."""
        wide = any(each.op == "shuffle" and each.result.dtype.itemsize == 8 for each in self.kernel.body.walk())
        return uint64 if wide else uint32

    def number_threads(self) -> None:
        x, y, z = self.kernel.threads
        rest = f" + {x} * (get_local_id(1) + {y} * get_local_id(2))" * (y * z > 1)
        self.declarations.append(f"const uint thread = get_local_id(0){rest}, lane = thread % {WARP};")

    def partner(self, shuffle: Instruction) -> str:
        """The number of the thread whose value this one gets."""
        self.globals["partner"] = _PARTNER
        given = self.operands(shuffle)[1]
        step = f"{given} % {WARP}" if given.constant is None else str(int(given.constant) % WARP)
        relation = {"index": "", "xor": "lane ^ ", "up": "lane - ", "down": "lane + "}[shuffle["mode"]]
        return f"partner(thread, {relation}{step})"

    def votes(self, offers: str) -> str:
        self.globals["votes"] = _VOTES.format(word="ulong" if self.word is uint64 else "uint", threads=self.threads)
        return f"votes({offers}, thread)"

    @lazy
    def _batches(self) -> dict[Instruction, list[Instruction]]:
        """For each shuffle and vote, the run of independent ones that share its barrier."""
        batches, most = {}, max(1, _MOST_OFFERS // self.whole_warps)
        for block in (self.kernel.body, *(block for each in self.kernel.body.walk() for block in each.blocks)):
            batch: list[Instruction] = []
            for each in (each for each in block.instructions if each.op != "const"):
                if each.op not in ("shuffle", "ballot"):
                    batch = []
                    continue
                offered = each.operands[0]
                if len(batch) == most or offered.producer in batch or offered.constant is not None:
                    batch = []
                batch.append(each)
                batches[each] = batch
        return batches

    def _offer(self, instruction: Instruction) -> str:
        """Where its offers start. Two halves take turns: one is free once all have passed the other's barrier."""
        batch = self._batches[instruction]
        half = self.whole_warps * max(map(len, self._batches.values()))
        if not self._has_offers:
            self._has_offers = True
            self.number_threads()
            self.array(instruction, "shared", self.word, "offers", 2 * half)
            self.declarations.append("uint row = 0;")
        starts = [f"row + {i * self.whole_warps}" if i else "row" for i in range(len(batch))]
        if instruction is batch[0]:
            self.line(f"row ^= {half};")
            for start, each in zip(starts, batch, strict=True):
                self.line(f"offers[{start} + thread] = {bare(self.operand(each.operands[0]).bits)};")
            self.barrier("barrier(CLK_LOCAL_MEM_FENCE);")
        return starts[batch.index(instruction)]

    def barrier(self, text: str) -> None:
        self.line(text)

    def emit_sync_threads(self, instruction: Instruction) -> None:
        self.barrier(BARRIER)

    def emit_sync_warp(self, instruction: Instruction) -> None:
        self.barrier(BARRIER)

    def emit_shuffle(self, instruction: Instruction) -> None:
        start, result = self._offer(instruction), instruction.result
        self.define(result, from_bits(f"offers[{start} + {self.partner(instruction)}]", result.dtype))

    def emit_ballot(self, instruction: Instruction) -> None:
        votes = self.votes(f"offers + {self._offer(instruction)}")
        self.define(instruction.result, f"{votes} & {self.operands(instruction)[1]}")
