"""Stored records. Each version has a sample here, which every later release must read."""

import json
from pathlib import Path

import pytest

from pentad.errors import ArgumentError
from pentad.profiler import record
from pentad.profiler.replay import timeline
from pentad.profiler.report import summarize

FOLDER = Path(__file__).parent / "records"


@pytest.mark.parametrize("version", range(1, record.VERSION + 1))
def test_every_version_opens_whole(version):
    path = FOLDER / f"version-{version}.json"
    events = [event for event in json.loads(path.read_bytes())["traceEvents"] if event["ph"] == "X"]
    found = record.load(path)
    assert [(span.name, span.start, span.args) for span in found.spans] == [
        (e["name"], e["ts"], e["args"]) for e in events
    ]
    assert len(timeline(found).splitlines()) == 1 + len(events)
    (device,), (product,) = found.devices, [row for row in summarize(found).kernels if "a @ a" in row.code]
    assert (product.flops, product.limit) == (2 * 512**3, "compute")
    assert product.roofline_share == pytest.approx(product.flops_per_second / device.flops_per_second["float32"])


def kernel_of(document):
    return next(event for event in document["traceEvents"] if event.get("cat") == "kernel")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.pop("otherData"), "not a Pentad record"),
        (lambda d: d["otherData"]["pentad"].update(version=99), "format version 99.*Upgrade"),
        (lambda d: d.update(traceEvents=3), "should be a list"),
        (lambda d: kernel_of(d).update(dur=-1), "`dur` of event"),
        (lambda d: kernel_of(d)["args"].update(device=7), "on device 7"),
        (lambda d: kernel_of(d)["args"].pop("flops"), "has no `flops`"),
    ],
)
def test_a_damaged_record_names_the_place(tmp_path, damage, message):
    damage(document := json.loads((FOLDER / "version-1.json").read_bytes()))
    (path := tmp_path / "trace.json").write_text(json.dumps(document))
    with pytest.raises(ArgumentError, match=message):
        record.load(path)
