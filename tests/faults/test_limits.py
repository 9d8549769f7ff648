"""Past a limit comes a quick refusal, and the manual states the limits that the code has."""

from pathlib import Path

from pentad import limits
from support.processes import output_of_file


def test_what_is_too_large_is_refused_within_a_gigabyte_and_the_rest_runs(tmp_path):
    source = Path(__file__).with_name("oversized.py").read_text()
    variables = {"PENTAD_DEVICE": "cpu", "PENTAD_THREADS": "1", "MALLOC_ARENA_MAX": "1"}  # Threads map much memory.
    assert output_of_file(tmp_path, source, **variables) == "went on\n"


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    for name, value in vars(limits).items():
        assert not name.isupper() or f"| {value:,} |" in page, name
