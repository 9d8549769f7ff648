"""Each tutorial checks its own results against NumPy or PyTorch. Here it does so on every device."""

import runpy
from pathlib import Path

import pytest

from pentad import lang as pl

FOLDER = Path(__file__).parent.parent / "examples" / "kernels"
TUTORIALS = sorted(path.name for path in FOLDER.glob("*.py"))
LACKING = {("fragments.py", "cpu"): "mma", ("fragments.py", "opencl"): "mma"}


@pytest.mark.every_device(but="dlp")  # Their arrays are too large for that simulator's scalar cores.
@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_runs_or_names_the_feature_that_it_lacks(device, name, capsys):
    main = runpy.run_path(str(FOLDER / name))["main"]
    if feature := LACKING.get((name, device)):
        with pytest.raises(pl.KernelError, match=f"feature {feature}"):
            main(device)
    else:
        main(device)
        assert capsys.readouterr().out


def test_the_index_lists_every_tutorial():
    index = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert [name for name in TUTORIALS if f"]({name})" not in index] == []
