"""Chip files and settings."""

from dataclasses import replace

import numpy as np
import pytest

from pentad.errors import ChipError
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.chip_file import PRESETS, load_chip, to_toml

# Every later release must read this.
VERSION_1 = """
version = 1
extends = "dlp-s"
name = "mine"
cores = 2
dram.bytes_per_cycle = 12.5

[matrix]
rows = 16
multiplier_table = "tables/rough.npy"

[energy]
dram_access = 2600
"""


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="chip.toml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return saved


@pytest.mark.parametrize("name", PRESETS)
def test_a_printed_chip_loads_back_equal(name, saved):
    chip = load_chip(name, {"name": 'a "new" chip, 芯片', "energy.add_int8": 1e-5})
    assert load_chip(saved(to_toml(chip))) == chip
    assert "# Of each controller." in to_toml(chip)


def test_version_1_is_read(saved, tmp_path):
    chip = load_chip(saved(VERSION_1))
    assert (chip.name, chip.cores, chip.matrix.rows, chip.dram.bytes_per_cycle) == ("mine", 2, 16, 12.5)
    assert (chip.energy.dram_access, chip.issue) == (2600, load_chip("dlp-s").issue)
    assert chip.matrix.multiplier_table == str(tmp_path / "tables" / "rough.npy")


def test_a_file_extends_its_neighbour_and_is_named_after_itself(saved):
    saved("\ufeffcores = 3", "base.toml")
    assert load_chip(saved('extends = "base.toml"\nclusters = 2')) == Chip(name="chip", clusters=2, cores=3)


def test_settings_may_be_text():
    typed = {"cores": "2", "bus.multicast": "False", "cache.bytes": "1e6", "dram.bytes_per_cycle": ".5", "name": "7"}
    given = {"cores": np.int64(2), "bus.multicast": False, "cache": {"bytes": 10**6}, "dram.bytes_per_cycle": 0.5}
    assert load_chip("dlp", typed) == replace(load_chip("dlp", given), name="7")


def test_only_some_keys_change_what_is_compiled():
    same, other = (load_chip("dlp", {key: 4096}) for key in ("dram.latency", "scratchpads.nram_bytes"))
    assert same.compiled_for == Chip().compiled_for != other.compiled_for


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "version 2.*Upgrade"),
        ("version = '1'", "`version` must be"),
        ("[scratchpads]\nnram_byte = 4", "no key `scratchpads.nram_byte`. Did you mean `scratchpads.nram_bytes`"),
        ("nram_bytes = 4", "Did you mean `scratchpads.nram_bytes`"),
        ("[dram]\ncores = 4", "Did you mean `cores`"),
        ("[drams]", "no key `drams`"),
        ("[dram]\nextends = 'dlp'", "belongs at the top"),
        ("dram = 4", "is a section"),
        ("cores = 2.5", "`cores` must be a whole number, not 2.5"),
        ("cores = true", "`cores` must be a whole number, not true"),
        ("cores = 0", "from 1 to 64, not 0"),
        ("clock_mhz = nan", "`clock_mhz` must be from"),
        ("matrix.kind = 'systolic'", 'one of "dot", "weight-stationary"'),
        ("matrix.word_bits = 8", r"`matrix.narrowest_bits` \(16\) exceeds"),
        ("extends = 'dlp-s'\nmatrix.kind = 'output-stationary'", "cannot skip zeros"),
        ("matrix.overlaps_folds = true", "is for systolic arrays"),
        ("dram.burst_bytes = 48", "`mmu.page_bytes`.*multiple"),
        ("dram.interleave_bytes = 32", "`dram.interleave_bytes`.*multiple"),
        ("extends = 'chip.toml'", "extends itself"),
        ("extends = 'dlp-x'", "neither a file nor a preset: dlp, dlp-m"),
        ("cores = ", "not TOML"),
    ],
)
def test_a_wrong_file_gets_a_message(text, message, saved):
    with pytest.raises(ChipError, match=message):
        load_chip(saved(text))
