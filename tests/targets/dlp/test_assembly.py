"""Instructions as words and as text, and programs that are written by hand."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pentad as pt
from pentad.errors import ArgumentError, KernelError
from pentad.targets.dlp import isa, programs
from pentad.targets.dlp.assembly import assemble, disassemble
from pentad.targets.dlp.encoding import decode, encode
from pentad.targets.dlp.isa import DEFINITIONS, KINDS, PLACES, TYPES, Instruction, Operand
from pentad.targets.dlp.programs import run_program
from support.comparing import normal
from support.dlp import instruction_tables, timed

MANUAL = (Path(__file__).parents[3] / "docs" / "dlp-isa.md").read_text(encoding="utf-8")
LAYER = re.search(r"```asm\n(.*?)```", MANUAL, re.S)[1]


def random_instruction(rng, mnemonic, labels):
    definition = DEFINITIONS[mnemonic]
    allowed = [
        [t for name, t in TYPES.items() if (name if name == "int4" else t.kind) in k.split()] for k in definition.types
    ]
    types, operands = tuple(each[rng.integers(len(each))] for each in allowed), []
    for letter, name in zip(definition.letters, definition.names, strict=True):
        kind = "register" if letter == "x" and types and types[0].is_float else str(rng.choice(KINDS[letter]))
        ranges = {
            "number": (0, 4096) if name == "word" else (-(2**31), 2**31),
            "label": (labels,),
            "place": (len(PLACES),),
        }
        operands.append(Operand(kind, int(rng.integers(*ranges.get(kind, (64,))))))
    return Instruction(mnemonic, types, tuple(operands))


def test_every_instruction_survives_its_word_and_its_text(rng):
    program = [random_instruction(rng, mnemonic, len(DEFINITIONS) + 1) for mnemonic in [*DEFINITIONS] * 4]
    words = list(map(encode, program))
    assert max(words) < 1 << 64 and list(map(decode, words)) == program
    assert list(map(encode, assemble(disassemble(program)).instructions)) == words


def test_what_explain_shows_assembles():
    shown = pt.explain(lambda a: pt.tanh(a @ a), pt.ones((8, 8), device="dlp"), layers="assembly").layers["assembly"]
    mnemonics = {each.mnemonic for each in assemble(shown.split("\n", 1)[1]).instructions}
    assert mnemonics >= {"TLOAD", "CONV", "VTANH", "TSTORE"}


def test_the_manual_lists_the_instructions():
    assert MANUAL.endswith(instruction_tables()), "Run `python tests/support/dlp.py` for the new tables."


def test_the_manuals_program_is_a_layer(rng):
    w, x, b = normal(rng, (16, 64)), normal(rng, 64), normal(rng, 16)
    with timed("dlp") as figures:
        y = run_program(LAYER, {"w": w, "x": x, "b": b})["y"]
    np.testing.assert_allclose(y, np.maximum(w.astype(float) @ x + b, 0), atol=1e-5)
    assert figures[0].instructions == {"movement": 12, "scalar": 1, "matrix": 1, "vector": 1, "logic": 1}
    assert figures[0].macs == {"float32": 16 * 64}


# The vector a lies at [$0] and b at [$2], and the matrix at wram[$0]. $4 is 4, $16 is 16, and $3 is 3.
SETUP = """
.array a int32 4
.array b int32 4
.array w int32 4 4
.array out int32 16
SMOVE $2, 64\nSMOVE $3, 3\nSMOVE $4, 4\nSMOVE $5, 128\nSMOVE $16, 16
SGET $9, a\nVLOAD.int32 [$0], $4, dram[$9]\nSGET $9, b\nVLOAD.int32 [$2], $4, dram[$9]
SGET $9, w\nMLOAD.int32 wram[$0], $16, dram[$9]\nSGET $9, out
"""
VECTOR, MATRIX = "VSTORE.int32 dram[$9], $4, [$5]", "MSTORE.int32 dram[$9], $16, wram[$5]"
SCALAR = "SSTORE.int32 dram[$9], $8"


@pytest.mark.parametrize(
    ("code", "store", "expected"),
    [
        ("MMV.int32 [$5], $4, wram[$0], [$0], $4", VECTOR, lambda a, b, w: w @ a),
        ("VMM.int32 [$5], $4, wram[$0], [$0], $4", VECTOR, lambda a, b, w: a @ w),
        ("OP.int32 wram[$5], [$0], $4, [$2], $4", MATRIX, lambda a, b, w: np.outer(a, b)),
        ("MMS.int32 wram[$5], $16, wram[$0], $3", MATRIX, lambda a, b, w: 3 * w),
        ("MMOVE.int32 wram[$5], $16, wram[$0]\nMAM.int32 wram[$5], $16, wram[$5], wram[$0]", MATRIX,
         lambda a, b, w: 2 * w),
        ("MMS.int32 wram[$5], $16, wram[$0], $3\nMSM.int32 wram[$5], $16, wram[$0], wram[$5]", MATRIX,
         lambda a, b, w: -2 * w),
        ("VAS.int32 [$5], $4, [$0], $3", VECTOR, lambda a, b, w: a + 3),
        ("VNOT.int32 [$5], $4, [$0]", VECTOR, lambda a, b, w: ~a),
        ("VGT.int32 [$0], $4, [$0], [$2]\nVCAST.bool.int32 [$5], $4, [$0]", VECTOR, lambda a, b, w: a > b),
        ("IP.int32 $8, $4, [$0], [$2]", SCALAR, lambda a, b, w: a @ b),
        ("VMAX.int32 $8, $4, [$0]", SCALAR, lambda a, b, w: a.max()),
        ("VMIN.int32 $7, $4, [$0]\nSNOT.int32 $8, $7", SCALAR, lambda a, b, w: ~a.min()),
        ("next: SLOAD.int32 $7, [$1]\nSADD.int32 $8, $8, $7\nSADD.int32 $1, $1, 4\nSGT.int32 $7, $16, $1\nCB $7, next",
         SCALAR, lambda a, b, w: a.sum()),
    ],
)  # fmt: skip
def test_cambricons_instructions_do_what_numpy_does(rng, code, store, expected):
    given = {name: rng.integers(-99, 99, shape, np.int32) for name, shape in {"a": 4, "b": 4, "w": (4, 4)}.items()}
    wanted = np.ravel(expected(*given.values()))
    np.testing.assert_array_equal(run_program(f"{SETUP}{code}\n{store}", given)["out"][: wanted.size], wanted)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_scalar_and_vector_instructions_read_a_register_as_their_type(dtype):
    pairs = [(a, b) for a in (-5, 200, 70000) for b in (0, -1, 3, 70)]
    a, b = np.array(pairs).astype(dtype).T
    quotients = [x and y and abs(x) // abs(y) * (1 if x * y > 0 else -1) for x, y in np.stack([a, b], 1).tolist()]
    for op, expected in {"quot": quotients, "shl": a << b, "shr": a >> b, "max": np.maximum(a, b)}.items():
        lines = [f".array out {dtype} 12 2", "SGET $7, out", "SMOVE $9, 1"]
        advance = f"SADD.int64 $7, $7, {a.itemsize}"
        for x, y in pairs:
            lines += [f"SMOVE $1, {x}", f"SMOVE $2, {y}", f"{isa.SCALAR[op]}.{dtype} $3, $1, $2"]
            lines += [f"SSTORE.{dtype} dram[$7], $3", advance, f"{isa.VECTOR[op]}.{dtype} [$0], $9, $1, $2"]
            lines += [f"VSTORE.{dtype} dram[$7], $9, [$0]", advance]
        assert run_program("\n".join(lines), {})["out"].T.tolist() == [list(expected)] * 2, op


def test_random_numbers_are_uniform_and_repeat():
    text = ".array r float32 4000\nSMOVE $1, 4000\nRV.float32 [$0], $1\nSGET $2, r\nVSTORE.float32 dram[$2], $1, [$0]"
    first, second = (run_program(text, {})["r"] for _ in range(2))
    assert (first == second).all() and np.abs(np.sort(first) - np.linspace(0, 1, 4000)).max() < 0.04


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SMOVE $1, 1\nVAVV.float32 [$0], $1, [$0], [$0]", "line 2: there is no instruction VAVV. The nearest is VAV"),
        ("VAV [$0], $1, [$0], [$0]", r"VAV is written VAV\.TYPE"),
        ("VEXP.int8 [$0], $1, [$0]", "VEXP takes float16, bfloat16, float32, float64, and not 'int8'"),
        ("SMOVE $64, 1", r"the registers are \$0 to \$63"),
        ("SMOVE $1", "SMOVE takes the operands out, value"),
        ("SMOVE $1, 0x100000000", "is not between"),
        ("SADD.float32 $1, $1, 2", "a float must be in a register"),
        ("MLOAD.int8 [$0], $1, dram[$2]", r"`out` of MLOAD must be an address like wram\[\$1\]"),
        ("JUMP nowhere", "there is no label 'nowhere'"),
        ("a:\na: JUMP a", "line 2: the label a is defined a second time"),
        ("SGET $1, x", "no .array declares x"),
        (".array x float 3", "a directive is like"),
        ("// nothing", "holds no instruction"),
        (
            "SMOVE $1, 131073\nVMOVE.float32 [$0], $1, $0",
            r"up to 524,292 of NRAM, which overruns its 524,288(.|\n)*p.s:2",
        ),
        ("SMOVE $1, -1\nVMOVE.float32 [$0], $1, $0", "its count of elements is -1"),
        ("SLOAD.int8 $1, sram[$0]", "of SRAM, which overruns its 0"),
        ("SLOAD.int8 $1, dram[$0]", "no array lies at the address 0x0"),
        (".array x int8 3\nSGET $1, x\nSLOAD.int32 $1, dram[$1]", "reaches byte 4 of a buffer in DRAM that has 3"),
        ("TLOAD.int8 [$0], [$0], $0", "0 AXIS instructions came before it"),
        ("SMOVE $1, 2\nBARRIER $0, $1", "Deadlock(.|\n)*Barrier 0 needs 2 cores, and only these have reached it: 0"),
        ("again: JUMP again", "has not ended after 1,000 instructions"),
        ("TRAP 7", "p.s ran TRAP 7"),
    ],
)
def test_a_mistake_is_named(text, message, monkeypatch):
    monkeypatch.setattr(programs, "MOST_INSTRUCTIONS", 1000)
    with pytest.raises(KernelError, match=message):
        run_program(text, {}, "p.s")


def test_inputs_must_be_as_declared():
    with pytest.raises(ArgumentError, match=r"declares 'x' as float32 \(64,\), not float64 \(64,\)"):
        run_program(LAYER, {"x": np.zeros(64)})
    with pytest.raises(ArgumentError, match=r"declares no array 'z'\. It has: w, x, b, y"):
        run_program(LAYER, {"z": np.zeros(64)})


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(0, len(LAYER)), st.integers(0, 9), st.text("$[]019-,.:\n xV²", max_size=4))
def test_a_damaged_program_runs_or_is_refused(start, length, text):
    try:
        assert run_program(LAYER[:start] + text + LAYER[start + length :], {}).keys()
    except KernelError as error:
        assert "<assembly>" in str(error)


@pytest.mark.parametrize("seed", range(3))
def test_random_instructions_run_or_are_refused(seed, monkeypatch):
    monkeypatch.setattr(programs, "MOST_INSTRUCTIONS", 300)
    rng, refused = np.random.default_rng(seed), 0
    with timed("dlp-m", scratchpads__sram_bytes=256):
        for mnemonic in DEFINITIONS:
            numbers = rng.choice(
                [0, 1, 2, 3, 8, 8, 16, -1, 2**31 - 1], 64, p=[0.1, 0.2, 0.2, 0.2, 0.1, 0.1, 0.06, 0.02, 0.02]
            )
            code = [random_instruction(rng, name, 4) for name in ("AXIS", "AXIS", mnemonic)]
            try:
                run_program("".join(f"SMOVE ${i}, {n}\n" for i, n in enumerate(numbers)) + disassemble(code), {})
            except KernelError:
                refused += 1
    assert 0 < refused < len(DEFINITIONS) // 2
