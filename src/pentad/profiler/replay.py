"""A record's events in the order in which they started, one a line."""

from pentad.profiler.record import Record, Span
from pentad.profiler.units import aligned, place, scaled


def _work(span: Span) -> str:
    args = span.args
    if span.category == "kernel":
        return (
            f"{scaled(args['flops'], 'FLOP', args['flops_bound'])}, {scaled(args['bytes'], 'B', args['bytes_bound'])}"
        )
    return scaled(args["bytes"], "B") if span.category == "copy" else ""


def _cells(span: Span) -> list[str]:
    times = f"{span.start / 1e3:.3f}", scaled(span.length / 1e6, "s")
    source = place(span.args["file"], span.args["line"]) if "file" in span.args else ""
    return [*times, str(span.process), span.track, span.category, span.name, _work(span), source]


def timeline(record: Record) -> str:
    header = ["Start, ms", "Length", "Process", "Track", "Kind", "Name", "Work", "Source"]
    rows = map(_cells, record.spans)
    return aligned([header, *rows], right=range(3)) + "\nThe record filled up here." * record.truncated
