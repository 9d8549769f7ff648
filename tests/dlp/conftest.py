import gc
import json

import pytest

from support.commands import fail_here, succeed_here


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `pentad simulate` in a new folder. With `csv` or `s`, it runs a file of that text."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False, **files):
        for ending, text in files.items():
            (tmp_path / f"work.{ending}").write_text(text, encoding="utf-8")
        out = (fail_here if fails else succeed_here)("simulate", *(f"work.{x}" for x in files), *line.split())
        return json.loads(out) if "--json" in line and not fails else out

    thresholds = gc.get_threshold()
    yield run
    gc.set_threshold(*thresholds)
