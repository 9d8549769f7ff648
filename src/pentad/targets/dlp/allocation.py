"""Gives virtual registers their numbers. Those that are used the most for their lifetime choose first.

One that gets none is made again from its recipe at each use, or else lives in a word of the scalar memory.
"""

from collections import Counter
from collections.abc import Sequence

from pentad.errors import KernelError
from pentad.targets.dlp.isa import DEFINITIONS, WORDS, Instruction, Operand
from pentad.targets.dlp.virtual import BASES, LABEL, Register, lifetimes

_GENERAL = min(BASES.values()) - max(len(each.letters) for each in DEFINITIONS.values())  # The rest carry operands.
_TURNS = 8  # That a loop is expected to take.


def _choose(code: Sequence[Instruction], places: range) -> tuple[dict[Register, int], dict[Register, int]]:
    """The numbers of those that get one, and the words, among `places`, of those that need one."""
    spans, depths = lifetimes(code, Register)
    uses = Counter[Register]()
    for instruction, depth in zip(code, depths, strict=True):
        for _, x in instruction.operands:
            uses[x] += _TURNS**depth
    taken = [0] * _GENERAL
    numbers: dict[Register, int] = {}
    words: dict[Register, int] = {}
    for x in sorted(spans, key=lambda x: (spans[x][1] - spans[x][0] + 1) / uses[x]):
        if x.recipe and uses[x] == 1:
            continue
        # Each is a set of instructions, as bits. One may write the register that it reads for the last time.
        first, last = spans[x]
        needed = (1 << max(last, first + 1) + 1) - (1 << first + 1)
        i = next(
            (i for i, busy in enumerate(taken) if not busy & needed and (i < _GENERAL or not x.recipe)), len(taken)
        )
        if i >= _GENERAL and x.recipe:
            continue
        if i == len(taken):
            taken.append(0)
        if i - _GENERAL >= len(places):
            raise KernelError(f"A kernel for this chip has at most {WORDS:,} arguments and scalars at once.")
        taken[i] |= needed
        if i < _GENERAL:
            numbers[x] = i
        else:
            words[x] = places[i - _GENERAL]
    return numbers, words


def _made(x: Register, number: int) -> list[Instruction]:
    own = Operand("register", number)
    return [each._replace(operands=(own, *(own if y.value is x else y for y in each.operands))) for each in x.recipe]


def allocate_registers(entry: Sequence[Instruction], code: Sequence[Instruction], arguments: int) -> list[Instruction]:
    """The final program: `entry`, which has its registers already, and then `code`."""
    numbers, words = _choose(code, range(arguments, WORDS))
    done = [*entry, *(each for x, number in numbers.items() for each in _made(x, number))]
    labels = {}
    for instruction in code:
        if instruction.mnemonic == LABEL:
            labels[instruction.operands[0].value] = len(done)
            continue
        operands, after, letters = [], [], DEFINITIONS[instruction.mnemonic].letters
        for carrier, (letter, (kind, x)) in enumerate(zip(letters, instruction.operands, strict=True), _GENERAL):
            if x in words:
                move = Instruction("SGET", (), (Operand("register", carrier), Operand("number", words[x])))
                if letter == "d":
                    after.append(move._replace(mnemonic="SPUT"))
                else:
                    done.append(move)
            elif isinstance(x, Register) and x not in numbers:
                done += _made(x, carrier)
            operands.append(Operand(kind, numbers.get(x, carrier) if isinstance(x, Register) else x))
        done += [instruction._replace(operands=tuple(operands)), *after]
    return [
        each._replace(operands=(*each.operands[:-1], Operand("label", labels[each.operands[-1].value])))
        if each.operands[-1].kind == "label"
        else each
        for each in done
    ]
