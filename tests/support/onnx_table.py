"""The table of docs/onnx-ops.md. Run as a script, it writes that part of the page again."""

import re
from collections import defaultdict
from pathlib import Path

from onnx import defs

from pentad.onnx.ops import OPS
from pentad.onnx.reading import has_definition

PAGE = Path(__file__).parents[2] / "docs" / "onnx-ops.md"


def table():
    newest, rows = defs.onnx_opset_version(), defaultdict(list)
    for name in sorted({schema.name for schema in defs.get_all_schemas() if not schema.domain} - {"Constant"}):
        if name in OPS:
            rows[0, f"`{OPS[name].function.__module__.rpartition('.')[2]}.py`"].append(name)
        else:
            rows[(1, "By ONNX's definition") if has_definition(name, newest) else (2, "Refused")].append(name)
    lines = (f"| {where} | {', '.join(names)} |\n" for (_, where), names in sorted(rows.items()))
    return "| Where | Ops |\n| --- | --- |\n" + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"\| Where \| Ops \|\n(\|.*\n)*", table(), PAGE.read_text()))
