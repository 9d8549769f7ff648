"""The instruction set. docs/dlp-isa.md is its manual.

It is Cambricon's (Liu et al., ISCA 2016): a load-store machine with scalar registers and no vector registers. A
vector or a matrix lies in a scratchpad, and registers give its address and its length. The extensions cover whole
tiles, so that a layer takes hundreds of instructions and not millions.
"""

from typing import Any, NamedTuple

from pentad.ir.program import Location
from pentad.ir.types import DTYPES, DType

REGISTERS = 64
WORDS = 4096  # Of a core's scalar memory. A launch puts its arguments at the start.
SPACES = ("nram", "wram", "sram", "dram")
PLACES: tuple[str, ...] = ("program_x", "program_y", "program_z", "grid_x", "grid_y", "grid_z")
PLACES += ("core", "cluster", "cores", "clusters", "turn", "spill")
int4 = DType("int4", "int", 1)  # Only the matrix unit knows it: a byte holds two neighbours along the depth.
TYPES = DTYPES | {"int4": int4}

# What each letter of a format takes. The name of a space stands for an address there, held by a register.
KINDS = {
    "d": ("register",),  # One that is written.
    "r": ("register",),
    "x": ("register", "number"),
    "i": ("number",),
    "l": ("label",),
    "p": ("place",),
    "n": ("nram",),
    "w": ("wram",),
    "s": ("sram",),
    "v": ("nram", "register"),  # A vector, or one scalar for all its elements.
    "m": SPACES,
}


class Operand(NamedTuple):
    kind: str
    value: Any  # A register's number, or the number itself. Until registers are allocated, a virtual one.


class Instruction(NamedTuple):
    mnemonic: str
    types: tuple[DType, ...]
    operands: tuple[Operand, ...]
    location: Location | None = None


class Definition(NamedTuple):
    group: str
    types: tuple[str, ...]  # For each type that follows the mnemonic, the kinds that it may be of.
    letters: str
    names: tuple[str, ...]
    meaning: str
    op: str | None = None  # For an elementwise instruction, its function.


DEFINITIONS: dict[str, Definition] = {}
_ANY, _NUMBER, _INTEGER, _FLOAT = "bool int uint float", "int uint float", "int uint", "float"
_BITS, _FACTOR = "bool int uint", "int4 int uint float"
# Those of Cambricon's paper. The rest are extensions.
ORIGINAL = frozenset(
    """JUMP CB MLOAD MSTORE MMOVE VLOAD VSTORE VMOVE SLOAD SSTORE SMOVE MMV VMM MMS OP MAM MSM VAV VSV VMV VDV VAS VEXP
    VLOG IP RV VMAX VMIN VGT VE VAND VOR VNOT VGTM SADD SSUB SMUL SDIV SEXP SLOG SGT SE SAND SOR SNOT""".split()  # noqa: SIM905
)


def _define(group: str, mnemonic: str, types: list[str], operands: str, meaning: str, op: str | None = None) -> None:
    """An operand is written letter:name. The order of these calls gives the opcodes."""
    letters, names = zip(*(operand.split(":") for operand in operands.split()), strict=True)
    DEFINITIONS[mnemonic] = Definition(group, tuple(types), "".join(letters), names, meaning, op)


_define("control", "JUMP", [], "l:label", "Goes on at the label.")
_define("control", "CB", [], "r:condition l:label", "Jumps if the condition is not 0.")
_define("control", "CBZ", [], "r:condition l:label", "Jumps if the condition is 0.")
_define("control", "BARRIER", [], "r:id r:count", "Finishes its work, and waits until count cores are at barrier id.")
_define("control", "TRAP", [], "i:code", "Ends the program, and has the host raise the failure with that code.")

_define("movement", "SMOVE", [], "d:out x:value", "out = value")
_define("movement", "SHIGH", [], "d:out r:low i:high", "A 64-bit number from its two halves.")
_define("movement", "SID", [], "d:out p:place", "Reads one of the numbers that say where the program runs.")
_define("movement", "SGET", [], "d:out i:word", "Reads a word of the core's scalar memory, such as an argument.")
_define("movement", "SPUT", [], "r:value i:word", "Writes such a word.")
_define("movement", "SLOAD", [_ANY], "d:out m:source", "Reads one element. The core waits for it.")
_define("movement", "SSTORE", [_ANY], "m:out r:value", "Writes one element.")
_define("movement", "VLOAD", [_ANY], "n:out r:count m:source", "Copies into NRAM.")
_define("movement", "VSTORE", [_ANY], "m:out r:count n:source", "Copies out of NRAM.")
_define("movement", "VMOVE", [_ANY], "n:out r:count v:source", "Copies within NRAM, or fills it with a scalar.")
_define("movement", "MLOAD", [_ANY], "w:out r:count m:source", "Copies into WRAM.")
_define("movement", "MSTORE", [_ANY], "m:out r:count w:source", "Copies out of WRAM.")
_define("movement", "MMOVE", [_ANY], "w:out r:count w:source", "Copies within WRAM.")
_define("movement", "AXIS", [], "r:count r:stride r:start r:extent", "Adds an axis to the next instruction's window.")
_define("movement", "TLOAD", [_ANY], "m:out m:array r:fill", "Copies the window to dense memory. Outside, it is fill.")
_define("movement", "TMULTICAST", [_ANY], "m:out m:array r:fill", "One TLOAD for all the cluster's cores together.")
_define("movement", "TSTORE", [_ANY], "m:array m:source", "Copies dense memory to the part of the window inside.")
_define("movement", "CDMA", [_ANY], "s:out r:count s:source r:cluster", "Copies into another cluster's SRAM.")
_define("movement", "GATHER", [_ANY, _INTEGER], "n:out r:count m:array n:offsets v:mask r:fill", "Reads by offsets.")
_define("movement", "SCATTER", [_ANY, _INTEGER], "m:array r:count n:offsets v:mask v:source", "Writes by offsets.")
_define("movement", "SWAP", [_NUMBER], "d:old m:place r:expected r:new", "Atomic: writes new if it finds expected.")

_define("matrix", "MMV", [_NUMBER], "n:out r:rows w:matrix n:vector r:columns", "out = matrix @ vector")
_define("matrix", "VMM", [_NUMBER], "n:out r:columns w:matrix n:vector r:rows", "out = vector @ matrix")
_define("matrix", "MMS", [_NUMBER], "w:out r:count w:a r:b", "out = a × b")
_define("matrix", "MAM", [_NUMBER], "w:out r:count w:a w:b", "out = a + b")
_define("matrix", "MSM", [_NUMBER], "w:out r:count w:a w:b", "out = a − b")
_define("matrix", "OP", [_NUMBER], "w:out n:a r:rows n:b r:columns", "The outer product of a and b.")
_define("matrix", "MMM", [_FACTOR], "n:out n:a w:b r:m r:n r:k r:add", "out = a @ b, or out += a @ b if add is not 0.")
_define("matrix", "CONV", [_FACTOR], "n:out n:a w:b r:n r:axes r:add", "MMM on a window, whose first axes are rows.")

_define("vector", "VAS", [_NUMBER], "n:out r:count n:a r:b", "a + b", "add")
_define("vector", "IP", [_NUMBER], "d:out r:count n:a n:b", "The inner product. The core waits for it.")
_define("vector", "VMAX", [_ANY], "d:out r:count n:a", "The greatest element. The core waits for it.")
_define("vector", "VMIN", [_ANY], "d:out r:count n:a", "The least element. The core waits for it.")
_define("vector", "RV", [_FLOAT], "n:out r:count", "Random numbers from 0 to 1, the same in every run.")
_define("vector", "TIOTA", [_INTEGER], "n:out r:outer r:length r:inner", "Each element's index along the middle axis.")
_define("vector", "TTAKE", [_ANY], "n:out r:outer r:length r:inner n:a n:indices r:picks", "Picks along that axis.")
REDUCTIONS = {"add": "TSUM", "mul": "TPRODUCT", "min": "TMIN", "max": "TMAX"}
SCANS = {"add": "TSUMS", "mul": "TPRODUCTS"}
for _table, _meaning in ((REDUCTIONS, "The {} along the middle axis."), (SCANS, "The running {} along that axis.")):
    for _mnemonic in _table.values():
        _words = _meaning.format(_mnemonic[1:].lower())
        _define("vector", _mnemonic, [_NUMBER], "n:out r:outer r:length r:inner n:a", _words)

_FUNCTIONS = ("sqrt", "floor", "ceil", "trunc", "round", "exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos")
# Elementwise functions, each with a scalar and a vector instruction: their names, kinds, operands and meaning.
_ELEMENTWISE = {
    "add": ("SADD VAV", _NUMBER, "ab", "a + b"),
    "sub": ("SSUB VSV", _NUMBER, "ab", "a − b"),
    "mul": ("SMUL VMV", _NUMBER, "ab", "a × b"),
    "div": ("SDIV VDV", _FLOAT, "ab", "a / b"),
    "quot": ("SQUOT VQUOT", _INTEGER, "ab", "a / b, rounded towards 0"),
    "rem": ("SREM VREM", _INTEGER, "ab", "The remainder of that division."),
    "fma": ("SFMA VFMA", _FLOAT, "abc", "a × b + c, rounded once"),
    "neg": ("SNEG VNEG", _NUMBER, "a", "−a"),
    "abs": ("SABS VABS", _NUMBER, "a", "The magnitude of a."),
    "copysign": ("SSIGN VSIGN", _FLOAT, "ab", "a with the sign of b"),
    "pow": ("SPOW VPOW", _FLOAT, "ab", "a to the power b"),
    **{op: (f"S{op.upper()} V{op.upper()}", _FLOAT, "a", f"{op}(a)") for op in _FUNCTIONS},
    "cast": ("SCAST VCAST", _ANY, "a", "a, of the first type, as the second"),
}
_LOGIC = {
    "gt": ("SGT VGT", _ANY, "ab", "a > b"),
    "lt": ("SLT VLT", _ANY, "ab", "a < b"),
    "le": ("SLE VLE", _ANY, "ab", "a ≤ b"),
    "eq": ("SE VE", _ANY, "ab", "a = b"),
    "ne": ("SNE VNE", _ANY, "ab", "a ≠ b"),
    "max": ("SGTM VGTM", _ANY, "ab", "The greater of a and b."),
    "min": ("SLTM VLTM", _ANY, "ab", "The lesser of a and b."),
    "and": ("SAND VAND", _BITS, "ab", "a and b, bit by bit"),
    "or": ("SOR VOR", _BITS, "ab", "a or b"),
    "xor": ("SXOR VXOR", _BITS, "ab", "a or b, but not both"),
    "not": ("SNOT VNOT", _BITS, "a", "not a"),
    "shl": ("SSHL VSHL", _INTEGER, "ab", "a shifted left by b"),
    "shr": ("SSHR VSHR", _INTEGER, "ab", "a shifted right by b"),
    "select": ("SSEL VSEL", _ANY, "abc", "b where the bool a holds, else c"),
}
SCALAR, VECTOR = dict[str, str](), dict[str, str]()  # The mnemonics by function.
COMPARISONS = ("gt", "lt", "le", "eq", "ne")
for _op, (_names, _kinds, _operands, _meaning) in (_ELEMENTWISE | _LOGIC).items():
    SCALAR[_op], VECTOR[_op] = _names.split()
    _types = [_kinds] * (2 if _op == "cast" else 1)
    _scalars = "r:a x:b" if _operands == "ab" else " ".join(f"r:{name}" for name in _operands)
    _vectors = "n:out r:count " + " ".join(f"v:{name}" for name in _operands)
    _define("scalar", SCALAR[_op], _types, f"d:out {_scalars}", _meaning, _op)
    _define("logic" if _op in _LOGIC else "vector", VECTOR[_op], _types, _vectors, _meaning, _op)
