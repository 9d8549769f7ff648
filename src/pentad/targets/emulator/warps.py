"""Barriers, shuffles and votes: the gates at which threads wait for each other, and what happens then."""

from typing import Any

import numpy as np

from pentad.ir import Instruction
from pentad.ir.instructions.hopper import WARPGROUP
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.targets.emulator.accesses import fences_of
from pentad.targets.emulator.ordering import Array
from pentad.targets.emulator.wave import Strand, Wave, action, at, error, gate


def all_arrived(wave: Wave, strand: Strand, size: int) -> Any:
    """For each thread, whether the strand holds the whole group of `size` around it."""
    missing = wave.exists & ~strand.mask
    return ~missing.reshape(-1, size).any(axis=1).repeat(size) if missing.any() else np.True_


def _bits(mask: Array) -> Array:
    """For each thread, its warp's part of `mask`."""
    return np.packbits(mask, bitorder="little").view("<u4").repeat(WARP)


def _lanes(wave: Wave) -> Array:
    return wave.thread_of.astype(np.uint32) % WARP


@gate("sync_threads")
def whole_block(wave: Wave, strand: Strand, instruction: Instruction) -> Array:
    return all_arrived(wave, strand, wave.width)


@gate("sync_cluster")
def whole_cluster(wave: Wave, strand: Strand, instruction: Instruction) -> Array:
    return all_arrived(wave, strand, wave.width * wave.run.kernel.cluster)


@gate("mma load_matrices store_matrices elect wgmma_fence wgmma_commit wgmma_wait")
def whole_warp(wave: Wave, strand: Strand, instruction: Instruction, *_: Any) -> Array:
    if (strand.mask & _bits(~wave.exists).astype(bool)).any():
        raise error(f"{instruction.op} needs whole warps, but the block's last has fewer than 32 threads.", instruction)
    return all_arrived(wave, strand, WARP)


@gate("wgmma wgmma_registers release_registers")
def whole_warpgroup(wave: Wave, strand: Strand, instruction: Instruction, *_: Any) -> Array:
    if wave.width % WARPGROUP == 0:
        return all_arrived(wave, strand, WARPGROUP)
    whole = wave.width // WARPGROUP * WARPGROUP
    groups = strand.mask.reshape(-1, wave.width)[:, :whole].reshape(len(wave.blocks), -1, WARPGROUP).all(axis=2)
    return np.pad(groups.repeat(WARPGROUP, axis=1), ((0, 0), (0, wave.width - whole))).ravel()


@gate("sync_warp shuffle ballot")
def all_members(wave: Wave, strand: Strand, instruction: Instruction, *operands: Any) -> Any:
    members, absent = operands[-1], wave.running & ~strand.mask
    if not members.ndim and members == ALL_LANES:
        return _bits(absent) == 0 if absent.any() else np.True_
    members = np.broadcast_to(members, wave.size)
    if (left_out := strand.where(members >> wave.part(_lanes) & 1 == 0)).size:
        thread = left_out[0]
        problem = f"{wave.name(thread)} is lane {thread % WARP}, which its mask {members[thread]:#010x} leaves out"
        raise error(f"bad mask of lanes: {problem}.", instruction)
    by_warp = members.reshape(-1, WARP)
    agreeing = (by_warp[:, :, None] == by_warp[:, None, :]) & strand.mask.reshape(-1, 1, WARP)
    return members & _bits(wave.running) & ~np.packbits(agreeing, bitorder="little").view("<u4") == 0


@action("sync_threads")
def sync_threads(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    if fences := wave.part_if_made(fences_of):
        fences.barrier(strand.threads)
    wave.knowledge.meet_in_blocks(strand.threads, wave.time)


@action("sync_warp")
def sync_warp(wave: Wave, strand: Strand, instruction: Instruction, members: Any) -> None:
    for mask in np.unique(at(members, strand.threads) if members.ndim else members):
        wave.knowledge.meet_in_warps(strand.where(members == mask), wave.time)


@action("shuffle")
def shuffle(wave: Wave, strand: Strand, instruction: Instruction, value: Any, lane: Any, members: Any) -> list[Any]:
    """From a lane that takes no part comes a value with all bits set: NaN, or -1."""
    own, step = wave.part(_lanes).view(np.int32), lane & (WARP - 1)
    mode = instruction["mode"]
    other = step if mode == "index" else own ^ step if mode == "xor" else own - step if mode == "up" else own + step
    other = np.where((other >= 0) & (other < WARP), other, own)
    source = np.arange(wave.size) - own + other
    result = np.broadcast_to(value, wave.size)[source]
    named = members >> other.view(np.uint32) & 1 == 1
    if (lost := strand.where(~(named & strand.mask[source]))).size:
        if (misled := lost[named[lost] & wave.exists[source[lost]]]).size:
            problem = f"{wave.name(misled[0])} reads lane {other[misled[0]]}, which its mask names"
            advice = "Let every lane reach the shuffle, or make the mask with pl.ballot_sync."
            raise error(f"bad mask of lanes: {problem}, but which has finished.", instruction, advice=advice)
        result.view(f"i{result.itemsize}")[lost] = 1 if result.dtype == bool else -1
    return [result]


@action("ballot")
def ballot(wave: Wave, strand: Strand, instruction: Instruction, condition: Any, members: Any) -> list[Any]:
    return [_bits(strand.mask & condition) & members]


@action("elect")
def elect(wave: Wave, strand: Strand, instruction: Instruction) -> list[Any]:
    return [wave.part(_lanes) == 0]
