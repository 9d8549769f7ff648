"""docs/walk-through.md as it is written, with the real model. Only the server's port differs."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import pentad as pt
from support.commands import finish, start, succeed_here
from support.onnx_models import assert_matches, reference

PAGE = Path(__file__).parent.parent / "docs" / "walk-through.md"


def run_python(source, capsys):
    exec(source, variables := {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*\)  # (.*)", source, re.M)
    return variables


@pytest.mark.hub
def test_a_pretrained_model_is_tuned_exported_compressed_served_and_queried(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    monkeypatch.chdir(tmp_path)
    *training, compress, serve, query = re.findall(
        r"^```(?:python|sh)\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S
    )

    made = run_python("\n".join(training), capsys)
    feed = {name: made[name][3:8, :7] for name in ("ids", "mask")}  # Neither size is that of the export.
    expected = np.asarray(pt.jit(made["model"])(*feed.values()))
    assert_matches(reference("router.onnx", feed), [expected])

    report = succeed_here(*shlex.split(compress)[1:])
    assert re.search(r"Accuracy +100.00% +100.00%", report)
    assert Path("router-int8.onnx").stat().st_size < 0.4 * Path("router.onnx").stat().st_size
    assert_matches(reference("router-int8.onnx", feed), [expected], 0.1)

    server = start(*shlex.split(serve.replace("8000", "0"))[1:])
    try:
        (address,) = re.findall(r"Ready on http://(\S+): router", server.stdout.readline().decode())
        run_python(query.replace("127.0.0.1:8000", address), capsys)
    finally:
        server.terminate()
        status, _, log = finish(server)
    assert status == 0 and "not batched" not in log, log
