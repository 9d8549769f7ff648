"""Runs a block in turns, where only some of its threads reach a shuffle or barrier, or they wait for each other.

OpenCL leaves a barrier undefined unless the whole block reaches it together, and may run one thread up to its
next barrier before it starts another, so that a thread that spins on a lock would spin for ever. Here the kernel
becomes a coroutine. In each turn, every thread that is ready runs until it must wait, and notes where to resume.
Then all meet at the only barriers, and each looks whether those that it waits for have come.
"""

from textwrap import indent

from pentad.ir import Instruction, Kernel, Value
from pentad.ir.instructions.thread import MEETINGS
from pentad.ir.program import root_of
from pentad.ir.types import int64, uint32
from pentad.runtime.report import register_failure
from pentad.runtime.target import Target
from pentad.targets.opencl.arithmetic import bare, from_bits, memory_type
from pentad.targets.opencl.stepping import Coroutine
from pentad.targets.opencl.warps import BARRIER

_DEADLOCK = register_failure(
    "Threads wait for others that never come, at a barrier, shuffle or vote. The emulator can name them."
)

_STATES = """\
// What a thread waits for, unless that is a mask of its warp's lanes.
enum { NOTHING = -1, BLOCK = -2, FINISHED = -3 };"""

_TURNS = """\
enum {{ ARRIVED, ENDED, LAST_TURN }};
if (thread == 0) counts[ARRIVED] = counts[ENDED] = counts[LAST_TURN] = 0;
{barrier}
uint resume = 0, source = thread, released = 0, voted = 0;
{word} offer = 0, taken = 0;
long wait = NOTHING;
bool ready = true, moving = true;
for (uint turn = 1; moving; turn++) {{
    if (ready) switch (resume) {{
    case 0:;
{body}
        wait = FINISHED;
    }}
pause:
    if (ready) {{
        waits[thread] = wait;
        offers[thread] = offer;
        atomic_xchg(&counts[LAST_TURN], turn);
        if (wait == BLOCK) atomic_inc(&counts[ARRIVED]);
        if (wait == FINISHED) atomic_inc(&counts[ENDED]);
    }}
    {barrier}
    bool all_here = counts[ARRIVED] - released + counts[ENDED] == {threads};
    if (all_here) released = counts[ARRIVED];
    ready = wait == BLOCK ? all_here : wait != FINISHED;
    if (wait >= 0) {{
        voted = 0;
        for (uint i = 0, other = thread - lane; i < 32 && other < {threads}; i++, other++) {{
            if ((wait >> i & 1) == 0 || waits[other] == FINISHED) continue;
            ready &= waits[other] == wait;
            voted |= (uint)(offers[other] & 1) << i;
        }}
        taken = offers[source];
    }}
    moving = counts[LAST_TURN] == turn && counts[ENDED] < {threads};
    {barrier}
}}
if (wait != FINISHED) report[0] = {deadlock};"""


class TurnEmitter(Coroutine):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        self._spinning = spinning_loops(kernel)

    def body(self) -> list[str]:
        first = self.kernel.body.instructions[0]
        self.globals["states"] = _STATES
        self.number_threads()
        self.array(first, "shared", self.word, "offers", self.whole_warps)
        self.array(first, "shared", int64, "waits", self.threads)
        self.array(first, "shared", uint32, "counts", 3)
        body = indent("\n".join(super().body()), " " * 8)
        sizes = {"threads": self.threads, "word": memory_type(self.word)}
        return _TURNS.format(body=body, barrier=BARRIER, deadlock=_DEADLOCK, **sizes).splitlines()

    def _pause(self, wait: str) -> None:
        self.line(f"wait = {bare(wait)};")
        self.pause()

    def _meet_members(self, instruction: Instruction) -> None:
        self._pause(self.operands(instruction)[-1].text)

    def end_round(self, loop: Instruction) -> None:
        if self.pauses_at_times(loop) or not self._spinning.isdisjoint([loop, *loop.inside()]):
            self._pause("NOTHING")

    def emit_sync_threads(self, instruction: Instruction) -> None:
        self._pause("BLOCK")

    def emit_sync_warp(self, instruction: Instruction) -> None:
        self._meet_members(instruction)

    def emit_shuffle(self, instruction: Instruction) -> None:
        self.line(f"offer = {bare(self.operands(instruction)[0].bits)}; source = {self.partner(instruction)};")
        self._meet_members(instruction)
        self.define(instruction.result, from_bits("taken", instruction.result.dtype))

    def emit_ballot(self, instruction: Instruction) -> None:
        self.line(f"offer = {bare(self.operands(instruction)[0].text)};")
        self._meet_members(instruction)
        self.define(instruction.result, "voted")


def spinning_loops(kernel: Kernel) -> set[Instruction]:
    """The loops that look at what an atomic returns, and so may be waiting for another thread."""
    used = {operand for each in kernel.body.walk() for operand in each.operands}

    def asks(each: Instruction) -> bool:
        if each.op != "atomic" or each.result not in used:
            return False
        producer = root_of(each.operands[0]).producer
        return producer is None or producer.op != "report"

    return {loop for loop in kernel.body.walk() if loop.op == "while" and any(map(asks, loop.inside()))}


def needs_turns(kernel: Kernel) -> bool:
    varying = _varying(kernel)
    for instruction in kernel.body.walk():
        diverges = instruction.blocks and not varying.isdisjoint(_deciding(instruction))
        if diverges and any(each.op in MEETINGS for each in instruction.inside()):
            return True
    return bool(spinning_loops(kernel))


def _deciding(control: Instruction) -> tuple[Value, ...]:
    return control.blocks[0].yielded if control.op == "while" else control.operands[: 1 if control.op == "if" else 3]


def _varying(kernel: Kernel) -> set[Value]:
    """The values that may differ among a block's threads. It grows until the loops' carried values need no more."""
    changing = {root for i in kernel.written for root in kernel.overlapping(kernel.parameters[i])}
    found: set[Value] = set()

    def follow(sources: list[Value], *values: Value) -> None:
        if not found.isdisjoint(sources):
            found.update(values)

    while True:
        before = len(found)
        for each in kernel.body.walk():
            op, operands, results = each.op, list(each.operands), each.results
            sees_writes = op == "load" and root_of(operands[0]) in changing
            # An allocated array stands for what is in it.
            if sees_writes or op in ("thread_id", "atomic", "shuffle", "ballot", "allocate"):
                found.update(results)
            elif not each.blocks:
                follow(operands[op == "bounds" :], *results)
            else:
                deciding, is_loop = list(_deciding(each)), op != "if"
                follow(deciding, *each.blocks[0].arguments)
                for i, result in enumerate(results, -len(results)):
                    sources = [block.yielded[i] for block in each.blocks[-1 if is_loop else 0 :]]
                    carried = [block.arguments[i] for block in each.blocks if is_loop]
                    follow([*deciding, *sources, *([operands[i]] if is_loop else [])], result, *carried)
        if len(found) == before:
            return found
