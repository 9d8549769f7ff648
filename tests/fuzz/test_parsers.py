import random

import pytest

from fuzz import parsers
from pentad.dlp.topology import read_topology


@pytest.mark.parametrize("check", [parsers.ir_text, parsers.assembly, parsers.layer_table, parsers.request])
def test_damaged_input_is_refused_with_its_cause_or_is_still_sound(check, tmp_path):
    accepted = [check(random.Random(seed), tmp_path) for seed in range(250)]
    assert 10 < sum(accepted) < 240


@pytest.mark.parametrize("cell", ["(" * 99_000, f"a{' ' * 99_000}b", '"a\n1' + "\t" * 99_000 + 'b"'], ids=range(3))
def test_a_very_long_title_is_passed_over(cell, tmp_path):
    """A pattern that backtracks would take minutes over these."""
    (path := tmp_path / "layers.csv").write_text(f"Layer,M,N,K\n{cell}\nfc,1,2,3\n")
    assert [(row.name, row.macs) for row in read_topology(path)] == [("fc", 6)]
