"""onnx's own node tests. Run as a script, it tries those whose names match a pattern, or all, and counts outcomes."""

import functools
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from pentad.errors import ModelError
from pentad.onnx import backend

_NOT_PLAIN = re.compile(r"U?INT[24]|FLOAT[468]E\w+|STRING")
_RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero)|random|multinomial")


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def has_usual_numbers(case):
    """Whether none of its inputs and outputs holds strings, float8 or fewer than 8 bits."""
    types = (value.type.tensor_type.elem_type for value in (*case.model.graph.input, *case.model.graph.output))
    return not any(_NOT_PLAIN.fullmatch(onnx.TensorProto.DataType.Name(code)) for code in types)


def counts(case):
    """Whether it is in the default domain, and its inputs and outputs are plain tensors of the usual numbers."""
    graph = case.model.graph
    is_default = all(node.domain in ("", "ai.onnx") for node in graph.node)
    are_tensors = all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))
    return is_default and are_tensors and has_usual_numbers(case)


def _plain(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def _flat(values):
    return [item for x in values for item in ([np.asarray(len(x)), *x] if isinstance(x, list) else [x])]


def check(case, device):
    """Raises ModelError if the case is refused, and AssertionError if a result is wrong."""
    prepared = backend.prepare(case.model, device)
    for inputs, outputs in case.data_sets:
        found, expected = prepared.run(list(map(_plain, inputs))), list(map(_plain, outputs))
        if any(isinstance(x, list) for x in expected):  # onnx's comparison fails on a sequence with a scalar in it.
            found, expected = _flat(found), _flat(expected)
        if _RANDOM.search(case.name):
            assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
        else:
            expected = [np.asarray(x) if isinstance(x, np.generic) else x for x in expected]
            onnx.backend.test.runner.Runner.assert_similar_outputs(expected, found, case.rtol, case.atol)


if __name__ == "__main__":
    outcomes = Counter()
    for name, case in cases().items():
        if re.search(sys.argv[1] if sys.argv[1:] else "", name):
            try:
                check(case, sys.argv[2] if sys.argv[2:] else "cpu")
                outcome = "passed"
            except Exception as error:
                outcome = "refused" if isinstance(error, ModelError) and "not supported" in str(error) else "FAILED"
                print(outcome, name, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
            outcomes[outcome, "counted" if counts(case) else "other"] += 1
    print(dict(outcomes))
