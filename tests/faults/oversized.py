"""Tries what lies past each limit, under a cap on memory and on the processor's time. `test_limits` runs it."""

import functools
import json
import resource
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx.parser
import safetensors.numpy

import pentad as pt
import pentad.models
import pentad.onnx
from pentad import lang as pl
from pentad import limits

FOLDER = Path(sys.argv[0]).parent
X = pt.asarray([1.0, 2.0])


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), X)


def branches(depth, x):
    return pt.cond(x[0] > 0, functools.partial(branches, depth - 1), lambda x: x, x) if depth else x + 1


def endless(x):
    with mock.patch.object(limits, "OPS", 1000):  # The real limit takes seconds to reach.
        while True:
            x = x + 1


@pl.kernel
def unrolled(x, OUTER: pl.const, INNER: pl.const):
    for _ in pl.static_range(OUTER):
        for _ in pl.static_range(INNER):
            pass


def model(nodes, functions="", **weights):
    text = f'<ir_version: 10, opset_import: ["": 18, "own": 1]> g (float[2] x) => (y) {{ {nodes} }} {functions}'
    parsed = onnx.parser.parse_model(text)
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return parsed


def run(parsed):
    return pt.onnx.load(parsed).run(None, {"x": X})


def doubling(count):
    """Each function calls the one before twice."""
    bodies = ["c = Neg(a)", *(f"b = own.f{i}(a) c = own.f{i}(b)" for i in range(count))]
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    return model(f"y = own.f{count}(x)", " ".join(f"{header} f{i} (a) => (c) {{ {x} }}" for i, x in enumerate(bodies)))


def ifs(depth):
    parsed = model("", yes=True)
    graph, name = parsed.graph, "y"
    for i in range(depth):
        node = graph.node.add(op_type="If", input=["yes"], output=[name])
        other, graph = (node.attribute.add(name=f"{x}_branch", type="GRAPH").g for x in ("else", "then"))
        other.output.add(name="x")
        graph.output.add(name=(name := f"y{i}"))
    graph.node.add(op_type="Identity", input=["x"], output=[name])
    return parsed


def pretrained(config):
    (FOLDER / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    safetensors.numpy.save_file({"any": np.ones(1, np.float32)}, FOLDER / "model.safetensors")
    return pt.models.load(FOLDER)


WITHIN = [
    lambda: pt.reshape(X, (2, *[1] * 63)).numpy(),
    lambda: pt.jit(lambda tree: tree)(nested(98)),
    lambda: pt.jit(pt.grad(lambda x: branches(30, x)[0]))(X),
    lambda: run(ifs(30).SerializeToString()),
    lambda: run(doubling(3)),
]
PAST = [
    ("65 axes", lambda: pt.ones((1,) * 65)),
    ("65 axes", lambda: pt.empty((1,) * 65)),
    ("10,001 axes", lambda: pt.jit(lambda x: x[(None,) * 10_000])(X)),
    ("too many elements", lambda: pt.zeros((1 << 40, 1 << 40))),
    ("no room", lambda: pt.empty(1 << 30)),
    ("no room", lambda: pt.nn.Linear(10**6, 10**6)),
    ("over 100 deep", lambda: pt.jit(lambda tree: 0)(nested(10_000))),
    ("31 deep", lambda: pt.jit(functools.partial(branches, 1000))(X)),
    ("over 1,000 ops", lambda: pt.jit(endless)(X)),
    ("1,000,000,000 tensors", lambda: pt.unstack(pt.broadcast_to(X, (10**9, 2)))),
    ("1,000,000,000 steps", lambda: unrolled[1](X, 10**9, 1)),
    ("over 20,000 steps", lambda: unrolled[1](X, 10**4, 10**4)),
    ("at least 262,144 nodes", lambda: run(doubling(29))),
    ("31 deep", lambda: run(doubling(90))),
    ("31 deep", lambda: run(ifs(1000))),
    ("nested too deeply", lambda: run(ifs(40).SerializeToString())),
    ("1,000 axes", lambda: run(model("y = ConstantOfShape(s)", s=[1] * 1000))),
    ("no room", lambda: run(model("y = Tile(x, s)", s=[10**12]))),
    ("1,000,000,000 elements", lambda: run(model("s = Shape(x) t = Tile(s, n) y = Reshape(x, t)", n=[10**9]))),
    ("1,000,000,000 elements", lambda: run(model("y = Resize(x, , , s)", s=[10**9]))),
    ("1,000,000,000 parts", lambda: run(model("e = Expand(x, s) y = SplitToSequence(e)", s=[10**9, 2]))),
    ("n_layer comes to", lambda: pretrained({"model_type": "gpt2", "n_layer": 10**6})),
    ("depths comes to", lambda: pretrained({"model_type": "resnet", "depths": [900] * 4})),
    ("hidden_size comes to", lambda: pretrained({"model_type": "llama", "hidden_size": 1 << 40})),
    ("cannot be read as JSON", lambda: pretrained("[" * 10**6)),
]

if __name__ == "__main__":
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (1 << 30),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for cause, work in PAST:
        try:
            work()
        except pt.errors.PentadError as error:
            assert cause in str(error), error
        else:
            sys.exit(f"Nothing was refused for {cause}.")
    for work in WITHIN:
        work()
    print("went on")
