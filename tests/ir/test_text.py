"""The text form parses back to the same kernel, and damaged text gives an IRError."""

import math
import random
import re

import numpy as np
import pytest

from pentad import lang as pl
from pentad.errors import IRError
from pentad.ir import Location
from pentad.ir.expand import expand
from pentad.ir.text import parse, to_text
from pentad.library.gemm import hopper
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.runtime.view import View
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from pentad.targets.simt import to_threads
from support.kernels import traced
from support.samples import reverse, softmax

H100 = cuda_target("sm_90a")
X = np.zeros((4, 16), np.float32)


@pl.kernel
def assorted(x, n):
    total = pl.full((4, 4), -0.0, pl.float32)
    for i in range(n):
        tile = pl.load(x, (0, i), (4, 4), fill=math.nan)
        if i % 2:
            total = pl.dot(tile, tile.T, total)
    while n > 0:
        n -= 1
    assert n == 0, "quotes ' and \", a (bracket) @ 'x':1, a\nnew line, and ü"
    pl.scatter(x, (pl.arange(0, 4)[:, None], pl.arange(0, 4)), total * -math.inf)


def hopper_product():
    a, b, out = (View.empty((4096, 4096), pl.float16) for _ in range(3))
    return hopper.schedule(H100, Product(a, b, Fused.store(out)))[0].kernel


KERNELS = {
    "tiles": lambda: traced(softmax, H100, X, X, WIDTH=16),
    "control flow": lambda: traced(assorted, H100, X, 3),
    "threads": lambda: traced(reverse, H100, X[0], threads=256),
    "lowered": lambda: to_threads(expand(traced(assorted, H100, X, 3), H100.features), H100),
    "hopper": hopper_product,
}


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


def damage(text, chance):
    pieces = re.findall(r"[%\w.]+|.", text, re.DOTALL)
    values = [i + 1 for i, piece in enumerate(pieces) if piece == "=" and pieces[i + 1] != " "]
    at = chance.choice(values) if chance.random() < 0.5 else chance.randrange(len(pieces))
    strangers = ["", "'a'", "-1", "0", "1.5", "()", "(1,)", "nan", "bool", "None", "\0", "\n", "}", "9" * 30]
    pieces[at] = chance.choice(chance.choice([pieces, strangers]))
    return "".join(pieces)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("name", ["tiles", "control flow", "threads"])
def test_damaged_text_is_refused_or_is_still_a_kernel(name):
    text, chance, refused = to_text(KERNELS[name](), locations=False), random.Random(0), 0
    for _ in range(200):
        try:
            printed = to_text(parse(damage(text, chance)))
        except IRError:
            refused += 1
        else:
            assert to_text(parse(printed)) == printed
    assert refused > 100
