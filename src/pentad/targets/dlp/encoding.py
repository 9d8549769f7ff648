"""Instructions as 64-bit words.

From the lowest bit: 8 bits of opcode, 4 for each of two types, and then the operands. An operand is as many bits as
tell its kinds apart, and then a register's 6 bits, or 32 where it may be a number.
"""

from pentad.errors import KernelError
from pentad.targets.dlp.isa import DEFINITIONS, KINDS, TYPES, Instruction, Operand

_MNEMONICS, _TYPES = list(DEFINITIONS), list(TYPES.values())
_OPCODES = {mnemonic: opcode for opcode, mnemonic in enumerate(_MNEMONICS)}
_FIRST_OPERAND = 16
# For each letter, the bits of its kind and of its value.
_WIDTHS = {letter: ((len(kinds) - 1).bit_length(), 32 if letter in "xil" else 6) for letter, kinds in KINDS.items()}


def encode(instruction: Instruction) -> int:
    word, place = _OPCODES[instruction.mnemonic], _FIRST_OPERAND
    for i, dtype in enumerate(instruction.types):
        word |= _TYPES.index(dtype) << 8 + 4 * i
    for letter, (kind, value) in zip(DEFINITIONS[instruction.mnemonic].letters, instruction.operands, strict=True):
        tag, width = _WIDTHS[letter]
        word |= (KINDS[letter].index(kind) | value % (1 << width) << tag) << place
        place += tag + width
    return word


def decode(word: int) -> Instruction:
    try:
        mnemonic = _MNEMONICS[word & 255]
        types = tuple(_TYPES[word >> 8 + 4 * i & 15] for i in range(len(DEFINITIONS[mnemonic].types)))
    except IndexError:
        raise KernelError(f"The word {word:#018x} is no instruction.") from None
    operands, rest = [], word >> _FIRST_OPERAND
    for letter in DEFINITIONS[mnemonic].letters:
        tag, width = _WIDTHS[letter]
        kind, value = KINDS[letter][rest % (1 << tag)], (rest >> tag) % (1 << width)
        operands.append(Operand(kind, value - (value >> 31 << 32) if kind == "number" else value))
        rest >>= tag + width
    return Instruction(mnemonic, types, tuple(operands))
