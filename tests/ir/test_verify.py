"""The verifier refuses each kind of malformed program, and says which."""

import pytest

from pentad.errors import IRError
from pentad.ir import Kernel, Location, Tile
from pentad.ir.builder import add_argument, cursor, emit, new_program
from pentad.ir.text import parse
from pentad.ir.types import float32, int32
from pentad.ir.verify import verify

PARAMETERS = "%p: global<float32>, %n: int32, %x: float32, %c: bool"
TILE = "%t: float32[2,3] = broadcast %x (shape=(2, 3))"


def program(*lines, header="tile kernel k", parameters=PARAMETERS):
    return "\n".join([header, f"block({parameters}) {{", *lines, "}"])


def block(arguments, *lines):
    return "\n".join([f"block({arguments}) {{", *lines, "}"])


MALFORMED = [
    ("no instruction frobnicate", ["frobnicate %x"]),
    ("not an instruction of the tile level", ["sync_threads"]),
    ("operands of one type", ["%y: float32 = add %x, %n"]),
    ("add cannot take", ["%y: float32 = add %x"]),
    ("kind float", ["%y: int32 = sqrt %n"]),
    ("kind int or uint", ["%y: float32 = shl %x, %x"]),
    ("add cannot take", ["%y: float32 = add %p, %p"]),
    (r"gives \(float32\), not \(int32\)", ["%y: int32 = add %x, %x"]),
    (r"gives \(float32\), not \(\)", ["add %x, %x"]),
    ("numbers of one size", ["%y: int64 = bitcast %x (dtype=int64)"]),
    ("takes the attributes", ["%y: int32 = cast %x"]),
    ("takes the attributes", ["%y: float32 = neg %x (fast=True)"]),
    ("attribute dtype of bitcast", ["%y: int32 = bitcast %x (dtype=4)"]),
    ("attribute shape of broadcast", ["%y: float32[2] = broadcast %x (shape=(2.0,))"]),
    ("attribute message of check", ["check %c (message=1, error='KernelError')"]),
    ("a number that int32 holds", ["%y: int32 = const (value=1.5, dtype=int32)"]),
    ("a number that int8 holds", ["%y: int8 = const (value=128, dtype=int8)"]),
    ("positive factor", ["%y: int32 = multiple_of %n (factor=0)"]),
    ("alignment", ["%y: local<int32> = allocate (dtype=int32, size=4, space='local', alignment=0)"]),
    ("axis 0, 1 or 2", ["%y: int32 = program_id (axis=3)"]),
    ("a pointer", ["store %n, %c, %x"]),
    ("a scalar bool", ["store %p, %n, %x"]),
    ("operands of one type", ["store %p, %c, %n"]),
    ("power of two", ["store %p, %c, %x, %x, %x"]),
    ("positive integers", ["%y: float32[0] = broadcast %x (shape=(0,))"]),
    ("sizes to match", [TILE, "%y: float32[4,3] = broadcast %t (shape=(4, 3))"]),
    ("as many elements", [TILE, "%y: float32[5] = reshape %t (shape=(5,))"]),
    ("each axis once", [TILE, "%y: float32[2,2] = permute %t (order=(0, 0))"]),
    ("an axis of the tile", [TILE, "%y: float32[2,3] = reduce %t (axis=2, combine='add')"]),
    (r"\(m, k\) by \(k, n\)", [TILE, "%y: float32[2,3] = dot %t, %t, %t"]),
    ("a start, an extent and a stride", [TILE, "store_tile %p, %t, %n, %n, %n (ragged=(True, True))"]),
    ("yield can only end", ["yield"]),
    ("yield can only end", ["if %c", block("", "yield", "yield"), block("", "yield")]),
    ("if takes 2 blocks", ["if %c", block("", "yield")]),
    ("neg takes 0 blocks", ["%y: float32 = neg %x", block("", "yield")]),
    ("does not end in yield", ["if %c", block(""), block("", "yield")]),
    ("a scalar bool", ["if %n", block("", "yield"), block("", "yield")]),
    (r"yield \(float32\)", ["%y: float32 = if %c", block("", "yield %x"), block("", "yield %n")]),
    (r"must take \(int32\)", ["for %n, %n, %n", block("", "yield")]),
    ("for gives", ["%y: int32 = for %n, %n, %n, %x", block("%i: int32, %s: int32", "yield %s")]),
    (r"yield \(bool\)", ["while", block("", "yield %n"), block("", "yield")]),
    ("not defined before it", ["for %n, %n, %n", block("%i: int32", "yield"), "%y: int32 = neg %i"]),
    (
        "not defined before it",
        ["if %c", block("", "%y: int32 = neg %n", "yield"), block("", "%z: int32 = neg %y", "yield")],
    ),
    ("not defined before it", ["%y: int32 = if %c", block("", "yield %y"), block("", "yield %n")]),
]


@pytest.mark.parametrize(("cause", "lines"), MALFORMED, ids=[cause for cause, _ in MALFORMED])
def test_a_malformed_instruction_is_refused(cause, lines):
    with pytest.raises(IRError, match=cause):
        parse(program(*lines))


@pytest.mark.parametrize(
    ("cause", "line"),
    [
        ("not an instruction of the thread level", TILE),
        ("an mbarrier", "mbarrier_init %p (arrivals=1)"),
        ("a tensor map", "tma_prefetch_map %p"),
        ("multiple of 8", "claim_registers (count=30)"),
        ("mode index", "%y: float32 = shuffle %x, %n, %n (mode='left')"),
    ],
)
def test_a_malformed_thread_instruction_is_refused(cause, line):
    with pytest.raises(IRError, match=cause):
        parse(program(line, header="thread kernel k"))


@pytest.mark.parametrize(
    "option", ["threads=3", "threads=(0, 1, 1)", "threads=(1, 1)", "cluster=0", "overlaps=3", "overlaps=((0, 9),)"]
)
def test_a_malformed_option_is_refused(option):
    with pytest.raises(IRError, match=option.partition("=")[0]):
        parse(program(header=f"tile kernel k ({option})"))


@pytest.mark.parametrize("type_", ["float32[4]", "shared<float32>"])
def test_a_parameter_is_a_scalar_or_global_memory(type_):
    with pytest.raises(IRError, match="a parameter cannot have the type"):
        parse(program(parameters=f"%a: {type_}"))


def test_two_arms_cannot_define_one_value():
    kernel = parse(program("if %c", block("", "%y: int32 = neg %n", "yield"), block("", "yield")))
    then, otherwise = kernel.body.instructions[0].blocks
    otherwise.instructions.insert(0, then.instructions[0])
    with pytest.raises(IRError, match="a second time"):
        verify(kernel)


def test_the_error_shows_the_line_that_the_instruction_came_from():
    with new_program() as body:
        cursor.location = Location(__file__, 1)
        negated = emit("neg", add_argument(Tile(int32)))
    verify(kernel := Kernel("k", "tile", body))
    negated.type = Tile(float32)
    with pytest.raises(IRError, match=r'test_verify\.py:1   """The verifier'):
        verify(kernel)
