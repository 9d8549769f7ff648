"""Damages good inputs to each parser that Pentad has of its own. It must refuse them by name, or read something sound.

Each check returns whether the input was accepted.
"""

import functools
import json
import math
import re
import warnings
from importlib import resources

import numpy as np

from pentad.dlp.topology import read_topology
from pentad.errors import IRError, KernelError, ModelError
from pentad.ir.text import parse, to_text
from pentad.serve import protocol
from pentad.targets.dlp.assembly import assemble, disassemble
from pentad.targets.dlp.encoding import decode, encode
from support.ir_samples import KERNELS

_STRANGERS = ["", "0", "-1", "1.5", "1e999", "nan", "NaN", "true", "null", "None", "bool", "'a'", '"a"', "()", "(1,)"]
_STRANGERS += ["[]", "[[1], 2]", "{}", str(2**31), str(2**63), "9" * 30, "9" * 5000, "0x10", "1_0", "²", "٣", "ß"]
_STRANGERS += [*"\0\n\r\t \"'\\#%$,;:.()[]{}<>@", "\ufeff", "\u2028", "\\ud800"]
TABLES = [
    "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
    "Conv1, 224, 224, 7, 7, 3, 64, 2,\nDP2, 56, 56, 3, 3, 64, 1, 1, 2:4, # Pruned\n",
    'A title\n\nLayer;M;N;K;Batch;Sparsity\n"QKV, fused";1,024;2304;768;2;1:4\nTotal;1;2304;1\n',
    "fc1\t128\t10\t784\nfc2\t1.024E+03\t10.0\t10\n",
]


def damaged(text, random):
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        words, lines = re.findall(r"[%$\w]+|.", text, re.DOTALL) or [""], text.splitlines(keepends=True) or [""]
        pieces = random.choice([words, words, words, lines])
        numbers = [i for i, piece in enumerate(pieces) if piece[-1:].isdigit()]
        i, j = random.choice(random.choice([numbers, None]) or range(len(pieces))), random.randrange(len(pieces))
        match random.choice(["stranger"] * 4 + ["neighbour"] * 3 + ["insert", "swap", "repeat", "cut"]):
            case "stranger":
                pieces[i] = random.choice(_STRANGERS)
            case "neighbour":  # One that starts alike is more likely to get past the syntax.
                pieces[i] = random.choice([x for x in pieces if x[:1] == pieces[i][:1]] + [pieces[j]])
            case "insert":
                pieces.insert(i, random.choice(_STRANGERS))
            case "swap":
                pieces[i], pieces[j] = pieces[j], pieces[i]
            case "repeat":
                run = "".join(pieces[i : i + random.randint(1, 3)])
                pieces.insert(i, run * random.choice([1, 1, 70, 30_000 // (len(run) + 1)]))
            case "cut":
                del pieces[i : random.choice([i + 1, j, None])]
        text = "".join(pieces)
    return text


def _noting(check):
    """`check` yields its input first, so that a failure can show it."""

    @functools.wraps(check)
    def run(random, folder):
        given = next(steps := check(random, folder))
        try:
            return next(steps, False)
        except Exception as error:
            error.add_note(f"The input was {given!r:.20000}")
            raise

    return run


@functools.cache
def _kernel_text(name):
    return to_text(KERNELS[name]())


@_noting
def ir_text(random, folder):
    yield (text := damaged(_kernel_text(random.choice([*list(KERNELS)[:3] * 8, *KERNELS])), random))
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's own parser reads the attributes.
            printed = to_text(parse(text))
    except IRError as error:
        assert re.match(r"line \d+: |\w+: |The text ends", str(error))
    else:
        assert to_text(parse(printed)) == printed
        yield True


@_noting
def assembly(random, folder):
    program = resources.files("pentad.dlp") / "programs" / random.choice(["scalar.s", "vector.s", "matrix.s"])
    yield (text := damaged(program.read_text(encoding="utf-8"), random))
    try:
        words = list(map(encode, assemble(text).instructions))
    except KernelError as error:
        assert re.match(r"<assembly>(, line \d+: | holds no)", str(error))
    else:
        assert list(map(encode, assemble(disassemble(map(decode, words))).instructions)) == words
        yield True


@_noting
def layer_table(random, folder):
    yield (text := damaged(random.choice(TABLES), random))
    (path := folder / f"{random.random()}.csv").write_bytes(text.encode())
    try:
        rows = read_topology(path)
    except ModelError as error:
        assert str(error).startswith(str(path))
    else:
        assert all(row.name and row.macs > 0 and min(*row.output, *row.stride) > 0 for row in rows)
        yield True
    finally:
        path.unlink()


def damaged_request(random, name, array):
    """The body and the headers of what was a good request with this one input."""
    tensor, tail = {"name": name, "datatype": protocol.NAMES[array.dtype], "shape": array.shape}, b""
    if random.random() < 0.6:
        tensor["data"] = random.choice([array, array.ravel()]).tolist()
    else:
        tensor["parameters"], tail = {"binary_data_size": array.nbytes}, array.tobytes()
    outputs = [{"name": name, "parameters": {"binary_data": False}} for name in random.choice([(), ("y",), ("rows",)])]
    message = {"id": "a", "inputs": [tensor], "outputs": outputs, "parameters": {"binary_data_output": False}}
    text = json.dumps(message)
    if random.random() < 0.5:
        text = damaged(text, random)
    else:  # It stays JSON.
        holder = random.choice([message, tensor, tensor, tensor.get("parameters", tensor), *outputs])
        others = [*protocol.NAMES.values(), None, True, -1, 2**70, 1e308, "", "\ud800", [], {}, [[]], [0, 2**31 - 1]]
        others += [[value] * array.size for value in (2**70, 10**400, math.nan, "x", "1", None, -51, {})]
        holder[random.choice(list(holder))] = random.choice(others)
        text = json.dumps(message)
    length = random.choice([str(len(text.encode()))] * 9 + ["0", "-1", "x", "9" * 30])
    return text.encode() + tail[: random.choice([None] * 9 + [3])], {protocol.HEADER: length} if tail else {}


@_noting
def request(random, folder):
    array = np.ones((2, 3), random.choice(list(protocol.NAMES)))
    body, headers = damaged_request(random, "x", array)
    yield body, headers
    try:
        with np.errstate(all="ignore"):
            parsed = protocol.parse(body, headers.get(protocol.HEADER))
    except protocol.Refusal as refusal:
        assert refusal.status == 400 and str(refusal).endswith(".")
    else:
        parsed.outputs = {}
        echo, _ = protocol.reply("echo", parsed, parsed.inputs)
        assert parsed.binary or len(json.loads(echo)["outputs"]) == len(parsed.inputs)
        yield True
