import sys

import pytest

import pentad as pt
from pentad.runtime import progress


@pytest.mark.parametrize(("patience", "is_terminal", "shown"), [(0, True, True), (0, False, False), (99, True, False)])
def test_a_long_compile_is_counted_on_a_terminal(monkeypatch, capsys, patience, is_terminal, shown):
    x = pt.ones((4, 4), device="cpu")
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    pt.jit(lambda x: pt.exp(x) @ x)(x)
    assert capsys.readouterr().err == "\rCompiling kernel 1 of 2\rCompiling kernel 2 of 2\r\x1b[K" * shown
