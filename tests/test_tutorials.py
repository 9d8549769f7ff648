"""Each tutorial checks its own results against NumPy or PyTorch. Here it does so on every device."""

import runpy
from pathlib import Path

import pytest

from pentad import lang as pl
from support.processes import output_of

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


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_barriers_and_shuffles_survive_the_drivers_optimiser(device):
    """PoCL's is off in the other tests."""
    script = f"import runpy; runpy.run_path({str(FOLDER / 'reduction.py')!r})['main']({device!r})"
    assert output_of(script, PENTAD_UNOPTIMIZED="", POCL_WORK_GROUP_METHOD="loopvec")


def test_the_index_lists_every_tutorial():
    index = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert [name for name in TUTORIALS if f"]({name})" not in index] == []
