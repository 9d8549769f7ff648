"""The text form parses back to the same kernel, and a mistake gives an IRError."""

import re

import pytest

from pentad.errors import IRError
from pentad.ir import Location
from pentad.ir.text import parse, to_text
from pentad.targets.cuda.codegen import to_ptx
from support.ir_samples import H100, KERNELS


@pytest.mark.parametrize("name", KERNELS)
def test_parsing_gives_back_the_kernel_with_its_source_lines(name):
    kernel = KERNELS[name]()
    copy = parse(to_text(kernel))
    assert to_text(copy) == to_text(kernel)
    for field in ("name", "level", "threads", "cluster", "overlaps", "written"):
        assert getattr(copy, field) == getattr(kernel, field)
    lines = [instruction.location for instruction in kernel.body.walk()]
    assert [instruction.location for instruction in copy.body.walk()] == lines
    assert len(set(lines)) > 3
    assert to_ptx(copy, H100) == to_ptx(kernel, H100)


def test_an_instruction_has_the_line_of_its_statement():
    (exp,) = [instruction for instruction in KERNELS["tiles"]().body.walk() if instruction.op == "exp"]
    assert re.fullmatch(r"samples\.py:\d+   e = pl\.exp\(.*", str(exp.location))


@pytest.mark.parametrize("file", ["C:\\my (old) files\\k.py", "it's.py", "<cell 3>", "é @ 1.py"])
def test_any_file_name_is_kept(file):
    kernel = KERNELS["tiles"]()
    kernel.body.instructions[-1].location = Location(file, 7)
    assert parse(to_text(kernel)).body.instructions[-1].location == (file, 7)


def test_comments_blank_lines_and_windows_line_ends_change_nothing():
    text = to_text(KERNELS["control flow"]())
    assert to_text(parse("# A note\r\n" + text.replace("\n", " \r\n\r\n\t"))) == text


START = "tile kernel k\nblock(%0: int32) {\n"


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("ends before", ""),
        ("ends before", START),
        ("line 1: expected `tile kernel", "kernel k"),
        ("line 1: a kernel has no option speed", "tile kernel k (speed=9)"),
        ("line 3: %9 is not defined", START + "%1: int32 = neg %9"),
        ("line 3: %0 is defined twice", START + "%0: int32 = neg %0"),
        ("line 3: 'int33' is not a type", START + "%1: int33 = neg %0"),
        ("line 2: expected `%name: type`", "tile kernel k\nblock(x: int32) {\n}"),
        ("line 3: an attribute is given twice", START + "%1: int32 = program_id (axis=0, axis=1)"),
        ("line 3: .* is not an attribute's value", START + "%1: int32 = program_id (axis=len(''))"),
        ("line 3: a nested block must follow", START + "block() {"),
        ("line 4: expected the kernel's one block", START + "}\n}"),
        ("line 3", START + f"%1: int32 = program_id (axis={'-' * 5000}1)"),
        ("nested more than", START + "while\nblock() {\n" * 2000),
    ],
    ids=lambda text: text[:30],
)
def test_the_error_names_the_line_and_the_cause(cause, text):
    with pytest.raises(IRError, match=cause):
        parse(text)
