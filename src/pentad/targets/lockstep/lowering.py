"""Lowers a thread kernel to a tile kernel: SIMT as SIMD.

A block's threads run in lockstep, each an element of every tile, so a barrier has nothing left to do. Where they
disagree on a branch, both arms run, each under a mask of its threads. The tile level then fuses each chain of
arithmetic into a loop that takes the threads a native vector at a time.

A pointer becomes its offset from the parameter or allocation that it was derived from.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pentad.ir import Block, Instruction, Kernel, Pointer, Value
from pentad.ir.builder import (
    add_argument,
    as_value,
    broadcast_all,
    broadcast_to,
    const,
    cursor,
    emit,
    emit_all,
    new_program,
    where,
)
from pentad.ir.control import Values, branch, loop, repeat
from pentad.ir.instructions.thread import WARP_MEETINGS
from pentad.ir.passes import finish
from pentad.ir.program import root_of
from pentad.ir.types import DType, Shape, int32, int64, uint64
from pentad.runtime.report import register_failure, stray_index
from pentad.runtime.target import Target
from pentad.targets.lockstep.divergence import stretches, varying_axes
from pentad.targets.lockstep.lanes import Lanes, any_within, extremes
from pentad.targets.refusals import require_features

_AT_ENTRY = ("allocate", "constant", "report", "thread_id")
_APART = "Every lane that a mask names must reach the same call, not one in another branch. The emulator names them."
register_failure(_APART)
_SHORT_ARM = 24  # Instructions. Running so few under an empty mask costs no more than testing the mask.


def to_tiles(kernel: Kernel, target: Target) -> Kernel:
    require_features(kernel, target)
    with new_program() as body:
        _Lockstep(kernel).block(kernel.body)
    return finish(dataclasses.replace(kernel, level="tile", body=body, threads=(1, 1, 1)))


class _Lockstep:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.lanes = Lanes(kernel.threads)
        self.axes = varying_axes(kernel)
        self.roots = {parameter: add_argument(parameter.type) for parameter in kernel.parameters}
        self.values = {old: as_value(0) if isinstance(old.type, Pointer) else new for old, new in self.roots.items()}
        self.active = as_value(True)  # The threads that run the current instruction.
        self.apart: list[Value] = []  # Those in the other arm of each branch whose arms both have warps meet.
        self.alone = False  # Whether there is just one of them, and every value a scalar.
        for instruction in kernel.body.walk():
            if instruction.op in _AT_ENTRY:
                self.values[instruction.result] = self.at_entry(instruction)

    def at_entry(self, instruction: Instruction) -> Value:
        if instruction.op == "thread_id":
            return self.lanes.thread_id(instruction["axis"])
        attributes = instruction.attributes
        if instruction.op == "allocate":
            attributes = attributes | {"space": "local", "size": attributes["size"] * self.pitch(instruction.result)}
        self.roots[instruction.result] = emit(instruction.op, **attributes)
        return self.lanes.number() if self.pitch(instruction.result) > 1 else as_value(0)

    def pitch(self, pointer: Value) -> int:
        """The threads' local arrays are interleaved, so that the same element of each makes one vector."""
        assert isinstance(pointer.type, Pointer)
        return self.lanes.count if pointer.type.space == "local" else 1

    def shape(self, old: Value) -> Shape:
        return () if self.alone else self.lanes.shape(self.axes[old])

    def like(self, olds: Sequence[Value], values: Values) -> list[Value]:
        return [broadcast_to(value, self.shape(old)) for old, value in zip(olds, values, strict=True)]

    @contextmanager
    def only(self, active: Value) -> Iterator[None]:
        outer, self.active = self.active, active
        yield
        self.active = outer

    def block(self, block: Block, arguments: Values = ()) -> list[Value]:
        """Returns what the block yields."""
        self.values.update(zip(block.arguments, arguments, strict=False))
        for instructions, alone in stretches(block):
            if alone and not self.alone:
                self.one_by_one(instructions)
            else:
                self.run(instructions)
        return [] if block is self.kernel.body else [self.values[value] for value in block.yielded]

    def run(self, instructions: Sequence[Instruction]) -> None:
        for instruction in instructions:
            op, cursor.location = instruction.op, instruction.location
            if op in WARP_MEETINGS and self.apart and not self.alone:
                self.check_members(instruction)
            if op in (*_AT_ENTRY, "yield", "sync_threads", "sync_warp", "fence", "prefetch"):
                continue  # Fences too: every atomic on a CPU orders the accesses around it.
            operands = [self.values[operand] for operand in instruction.operands]
            if method := getattr(self, f"run_{op}", None):
                results = method(instruction, *operands)
            else:
                results = emit_all(op, *(broadcast_all(*operands) if operands else ()), **instruction.attributes)
            self.values.update(zip(instruction.results, self.like(instruction.results, results), strict=True))

    # Memory

    def run_multiple_of(self, instruction: Instruction, value: Value) -> Values:
        return [value]

    def run_advance(self, instruction: Instruction, offset: Value, step: Value) -> Values:
        step = step if step.dtype is int32 else step.to(int64)
        return [offset + step * self.pitch(instruction.result)]

    def run_bounds(self, instruction: Instruction, offset: Value, mask: Value, *numbers: Value) -> Values:
        """A stray access would corrupt this process. On a CPU a failed check ends the program, before the access."""
        message = stray_index(self.kernel, instruction)
        for index, size in zip(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :], strict=True):

            def check_each() -> Values:
                holds = ((index >= 0) & (index < size)) | ~(mask & self.active)
                return emit_all("check", holds, message=message, error="KernelError")

            if index.shape and not size.shape and (ends := extremes(index)):
                branch((ends[0] < 0) | (ends[1] < ends[0]) | (ends[1] >= size), check_each)
            else:
                check_each()
        return [mask]

    def run_load(self, instruction: Instruction, offset: Value, mask: Value, fill: Value) -> Values:
        # Threads that read one address share a load, which is needed if any of them is active.
        root = self.roots[root_of(instruction.operands[0])]
        offset, mask = broadcast_all(offset, mask)
        needed = mask & any_within(self.active, offset.shape)
        plain = const(0, fill.dtype) if fill.shape else fill
        places = [offset + i * self.pitch(instruction.operands[0]) for i in range(instruction["count"])]
        if offset.shape:
            loaded = [emit("gather", root, at, needed, plain) for at in places]
        else:
            loaded = [emit("load", emit("advance", root, at), needed, plain, count=1) for at in places]
        return [where(mask, x, fill) for x in loaded] if fill.shape else loaded

    def write(self, instruction: Instruction, tile_op: str, offset: Value, mask: Value, *values: Value) -> Values:
        root = self.roots[root_of(instruction.operands[0])]
        offset, *others = broadcast_all(offset, mask & self.active, *values)
        if offset.shape:
            return emit_all(tile_op, root, offset, *others, **instruction.attributes)
        return emit_all(instruction.op, emit("advance", root, offset), *others, **instruction.attributes)

    def run_store(self, instruction: Instruction, offset: Value, mask: Value, *values: Value) -> Values:
        for i, value in enumerate(values):
            self.write(instruction, "scatter", offset + i * self.pitch(instruction.operands[0]), mask, value)
        return []

    def run_atomic(self, instruction: Instruction, offset: Value, mask: Value, *values: Value) -> Values:
        everyone = broadcast_to(offset, self.shape(instruction.result))
        return self.write(instruction, "scatter_atomic", everyone, mask, *values)

    def run_check(self, instruction: Instruction, holds: Value) -> Values:
        return emit_all("check", holds | ~self.active, **instruction.attributes)

    # Warps

    def check_members(self, instruction: Instruction) -> None:
        """The arms of a branch run one after the other, so their lanes cannot meet."""
        absent = self.lanes.ballot(functools.reduce(operator.or_, self.apart)) & self.values[instruction.operands[-1]]
        emit_all("check", (absent == 0) | ~self.active, message=_APART, error="KernelError")

    def run_shuffle(self, instruction: Instruction, value: Value, lane: Value, members: Value) -> Values:
        return [self.lanes.shuffle(value, lane, instruction["mode"])]

    def run_ballot(self, instruction: Instruction, condition: Value, members: Value) -> Values:
        return [self.lanes.ballot(condition & self.active) & members]

    # Control flow

    def run_if(self, instruction: Instruction, condition: Value) -> Values:
        results = instruction.results
        first, second = instruction.blocks

        def arm(block: Block) -> Callable[[], Values]:
            return lambda: self.like(results, self.block(block))

        def masked(block: Block, mask: Value) -> Values:
            inside = list(block.walk())
            with self.only(self.active & mask):
                # A loop is always guarded: with no thread in it, it might never end.
                if len(inside) <= _SHORT_ARM and not any(each.op in ("for", "while") for each in inside):
                    return arm(block)()
                unused = self.like(results, [const(0, result.dtype) for result in results])
                return branch(any_within(self.active), arm(block), lambda: unused)

        if not condition.shape:
            return branch(condition, arm(first), arm(second))
        both_meet = all(any(each.op in WARP_MEETINGS for each in block.walk()) for block in instruction.blocks)
        outer, arms = self.apart, []
        for block, mask in ((first, condition), (second, ~condition)):
            self.apart = [*outer, self.active & ~mask] if both_meet else outer
            arms.append(masked(block, mask))
        self.apart = outer
        return [where(condition, a, b) for a, b in zip(*arms, strict=True)]

    def masked_round(self, body: Block, running: Value, index: Values, carried: Values) -> list[Value]:
        """A thread that has left the loop keeps its values."""
        with self.only(self.active & running):
            following = self.block(body, [*index, *carried])
        return [where(running, new, old) for new, old in zip(following, carried, strict=True)]

    def run_for(self, instruction: Instruction, start: Value, stop: Value, step: Value, *initial: Value) -> Values:
        (body,), results = instruction.blocks, instruction.results
        first = self.like(results, initial)
        if not (start.shape or stop.shape or step.shape):
            return loop(start, stop, step, first, lambda i, old: self.like(results, self.block(body, [i, *old])))

        def index(rounds: Value, dtype: DType) -> Value:
            return start.to(dtype) + rounds.to(dtype) * step.to(dtype)

        def running(rounds: Value) -> Value:
            now = index(rounds, uint64 if start.dtype is uint64 else int64)  # A narrow index could wrap past `stop`.
            return where(step > 0, now < stop, (step < 0) & (now > stop))

        def one_round(state: Values) -> Values:
            rounds, *carried = state
            indices = self.like(body.arguments[:1], [index(rounds, start.dtype)])
            return [rounds + 1, *self.masked_round(body, running(rounds), indices, carried)]

        return repeat([const(0, int64), *first], lambda now: any_within(self.active & running(now[0])), one_round)[1:]

    def run_while(self, instruction: Instruction, *initial: Value) -> Values:
        (test, body), results = instruction.blocks, instruction.results
        first = self.like(results, initial)
        if not self.shape(test.yielded[0]):
            return repeat(
                first, lambda old: self.block(test, old)[0], lambda old: self.like(results, self.block(body, old))
            )

        def one_round(state: Values) -> Values:
            running, *carried = state
            following = self.masked_round(body, running, [], carried)
            with self.only(self.active & running):
                return [running & self.block(test, following)[0], *following]

        return repeat([*self.block(test, first), *first], lambda now: any_within(self.active & now[0]), one_round)[1:]

    def one_by_one(self, instructions: Sequence[Instruction]) -> None:
        """A loop over the threads. The tiles that go in and come out pass through arrays."""
        inside = dict.fromkeys(Block(instructions=list(instructions)).walk())
        lanes, yes = self.lanes, as_value(True)
        made = {result for each in inside if each.op not in _AT_ENTRY for result in each.results}
        made |= {argument for each in inside for block in each.blocks for argument in block.arguments}
        given = {x: self.values[x] for each in inside for x in each.operands if x not in made and self.values[x].shape}
        later = [x for each in self.kernel.body.walk() if each not in inside for x in each.operands if x in made]
        window = [as_value(number) for number in (0, lanes.count, 1)]

        def array(x: Value) -> Value:
            pointer = emit("allocate", dtype=x.dtype, size=lanes.count, space="local", alignment=64)
            emit_all("store_tile", pointer, lanes.flat(x), *window, ragged=(False,))
            return pointer

        active = array(self.active)
        inputs = {x: array(tile) for x, tile in given.items()}
        outputs = {x: array(const(0, int64 if isinstance(x.type, Pointer) else x.dtype)) for x in dict.fromkeys(later)}

        def thread(number: Value, _: Values) -> Values:
            def own(pointer: Value) -> Value:
                return emit("load", emit("advance", pointer, number), yes, const(0, pointer.dtype), count=1)

            def run() -> Values:
                self.values.update((x, own(pointer)) for x, pointer in inputs.items())
                self.run(instructions)
                for x, pointer in outputs.items():
                    emit_all("store", emit("advance", pointer, number), yes, self.values[x].to(pointer.dtype))
                return []

            return branch(own(active), run)

        self.alone = True
        with self.only(yes):
            loop(0, lanes.count, 1, [], thread)
        self.alone = False
        self.values.update(given)
        for x, pointer in outputs.items():
            tile = emit("load_tile", pointer, const(0, pointer.dtype), *window, shape=(lanes.count,), ragged=(False,))
            self.values[x] = tile.reshape(lanes.whole)
