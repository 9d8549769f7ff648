"""Runs work on the simulated processor, and writes the manual's table of its instructions.

`python tests/support/dlp.py` prints that table.
"""

from contextlib import contextmanager

from pentad.targets import get_device
from pentad.targets.dlp.chip_file import load_chip
from pentad.targets.dlp.isa import DEFINITIONS, ORIGINAL, SCALAR, VECTOR
from pentad.targets.dlp.timing import time_traces

_SHOWN = {"d": "${}", "r": "${}", "x": "{}", "n": "[${}]", "w": "wram[${}]", "s": "sram[${}]", "m": "any[${}]"}


@contextmanager
def timed(chip, tilings=None, **settings):
    """Yields a list that holds each launch's figures afterwards. `matrix__rows=4` sets `matrix.rows`."""
    chip, figures = load_chip(chip, {key.replace("__", "."): value for key, value in settings.items()}), []
    with get_device("dlp").running(chip, tilings=tilings) as traces:
        yield figures
    figures += time_traces(chip, traces, spans=True)


def _name(mnemonic):
    return f"`{mnemonic}{'.T' * len(DEFINITIONS[mnemonic].types)}`" + "†" * (mnemonic not in ORIGINAL)


def instruction_tables():
    lines, paired = [], {*SCALAR.values(), *VECTOR.values()}
    for group in ("control", "movement", "matrix", "vector"):
        lines += [f"| {group.capitalize()} | Operands | Meaning |", "| --- | --- | --- |"]
        for mnemonic, each in DEFINITIONS.items():
            if each.group == group and mnemonic not in paired:
                shown = (
                    _SHOWN.get(letter, "{}").format(name) for letter, name in zip(each.letters, each.names, strict=True)
                )
                lines.append(f"| {_name(mnemonic)} | `{', '.join(shown)}` | {each.meaning} |")
        lines.append("")
    for group in ("vector", "logic"):
        lines += [f"| {group.capitalize()} | Scalar | Meaning |", "| --- | --- | --- |"]
        for op, mnemonic in VECTOR.items():
            if DEFINITIONS[mnemonic].group == group:
                lines.append(f"| {_name(mnemonic)} | {_name(SCALAR[op])} | {DEFINITIONS[mnemonic].meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(instruction_tables(), end="")
