"""Runs a block as a loop around one barrier, for a driver that cannot be trusted with more.

PoCL turns the stretches between barriers into loops over the threads. Where a barrier lies under a condition, even
one on which all threads agree, version 3.1 lets the first thread decide later branches for all. Its build time also
grows steeply with the number of barriers. So each barrier becomes a pause of a coroutine, as in `turns`.
"""

import re
from collections import Counter
from textwrap import indent

from pentad.ir import Instruction
from pentad.ir.instructions.thread import MEETINGS
from pentad.targets.opencl.warps import BARRIER, WarpEmitter

_STEPS = """\
for (uint resume = 0; resume != {end};) {{
    {barrier}
    switch (resume) {{
    case 0:;
{body}
        resume = {end};
    }}
pause:
    {barrier}
}}"""


class Coroutine(WarpEmitter):
    pauses = 0

    def declare(self, type_: str, name: str) -> str:
        """Variables outlive a pause."""
        self.declarations.append(f"{type_} {name} = 0;")
        return name

    def pause(self) -> None:
        self.pauses += 1
        self.line(f"resume = {self.pauses}; goto pause; case {self.pauses}:;")

    @staticmethod
    def pauses_at_times(loop: Instruction) -> bool:
        """Then every round must. A jump into the middle of a real loop is more than OpenCL promises."""
        always = any(each.op in MEETINGS for block in loop.blocks for each in block.instructions)
        return not always and any(each.op in MEETINGS for each in loop.inside())


class StepEmitter(Coroutine):
    """For a kernel whose threads all reach each barrier, shuffle and vote together."""

    def body(self) -> list[str]:
        body = indent("\n".join(super().body()), " " * 8)
        # In registers, each variable that outlives a pause is copied at every other, which is slow to build and run.
        stretches = Counter(name for stretch in body.split("goto pause") for name in set(re.findall(r"\w+", stretch)))
        for i, declaration in enumerate(self.declarations):
            if (found := re.fullmatch(r"\w+ ([vi]\d+) = 0;", declaration)) and stretches[found[1]] > 1:
                self.declarations[i] = f"volatile {declaration}"
        return _STEPS.format(body=body, barrier=BARRIER, end=self.pauses + 1).splitlines()

    def barrier(self, text: str) -> None:
        self.pause()

    def end_round(self, loop: Instruction) -> None:
        if self.pauses_at_times(loop):
            self.pause()
