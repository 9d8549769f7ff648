"""A wrong shape, dtype, axis or argument raises one of Pentad's errors, which names the op and the cause."""

import math

import numpy as np
import pytest

import pentad as pt
from pentad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from pentad.nn import functional as F

attend = F.scaled_dot_product_attention


def floats(*shape):
    return pt.zeros(shape)


def ints(*shape):
    return pt.zeros(shape, dtype=pt.int32)


def assign(x, key, value):
    x[key] = value


SHAPES = [
    (lambda: floats(2, 3) + floats(4), r"add.*\(2, 3\) and \(4,\): 3 and 4"),
    (lambda: pt.where(floats(2) > 0, floats(3), 0), "where.*2 and 3"),
    (lambda: floats(2, 3) @ floats(4, 5), "matmul.*3 and 4"),
    (lambda: floats(2, 1, 1) @ floats(3, 1, 1), "matmul.*2 and 3"),
    (lambda: floats(2) @ 2, "matmul.*at least one axis"),
    *[
        (lambda name=name: getattr(pt, name)(floats(2, 3), axis=2), rf"^{name}: .*\(2, 3\) has no axis 2")
        for name in [*pt.tensor.functions.statistics.__all__, "squeeze", "flip", "unstack", "diff"]
    ],
    (lambda: pt.sum(floats(2, 3), axis=(1, -1)), "sum.*twice"),
    (lambda: pt.max(floats(0)), "max of no elements"),
    (lambda: pt.argmin(floats(2, 0), axis=1), "argmin of no elements"),
    (lambda: pt.reshape(floats(6), (4, -1)), r"reshape.*6 elements.*\(4, -1\)"),
    (lambda: pt.reshape(floats(6), (-1, -1)), "reshape"),
    (lambda: pt.permute_dims(floats(2, 3), (0,)), "permute_dims needs each axis"),
    (lambda: pt.broadcast_to(floats(2, 3), (3,)), r"broadcast_to.*\(2, 3\).*\(3,\)"),
    (lambda: pt.expand_dims(floats(2), 2), "expand_dims.*no axis 2"),
    (lambda: pt.squeeze(floats(2), 0), "squeeze.*size 1"),
    (lambda: pt.concat([floats(2, 3), floats(2, 4)]), r"concat.*\(2, 3\), \(2, 4\)"),
    (lambda: pt.stack([floats(2), floats(3)]), r"stack.*\(2,\) and \(3,\)"),
    (lambda: pt.stack([floats(2)], axis=2), "stack.*no axis 2"),
    (lambda: pt.moveaxis(floats(2, 3), (0, 1), 0), "moveaxis needs one destination"),
    (lambda: pt.roll(floats(2, 3), (1, 2, 3), axis=(0, 1)), "roll needs one shift"),
    (lambda: pt.einsum("ij", floats(2)), "einsum: 'ij' does not fit"),
    (lambda: pt.einsum("ii", floats(2, 3)), "einsum.*called i must match"),
    (lambda: pt.einsum("i,i", floats(2), floats(3)), r"einsum.*\(2,\) and \(3,\)"),
    (lambda: pt.tensordot(floats(2, 3), floats(2, 3), axes=1), "tensordot.*must match"),
    (lambda: pt.tensordot(floats(2), floats(2)), "tensordot cannot sum over 2"),
    (lambda: pt.vecdot(floats(1), floats(3)), "vecdot.*1 and 3"),
    (lambda: pt.linalg.cross(floats(2), floats(2)), "cross.*3 elements"),
    (lambda: pt.linalg.outer(floats(2, 2), floats(2)), "outer.*two vectors"),
    (lambda: pt.linalg.trace(floats(2)), "trace needs at least two axes"),
    (lambda: pt.linalg.matrix_norm(floats(2), ord=2), "matrix_norm needs at least two axes"),
    (lambda: pt.linalg.matrix_power(floats(2, 3), 2), "matrix_power needs square"),
    (lambda: pt.nonzero(floats()), "nonzero needs"),
    (lambda: pt.repeat(floats(2), [1, 2, 3]), "repeat needs 1 or 2"),
    (lambda: pt.searchsorted(floats(2, 2), 1), "searchsorted needs one axis"),
    (lambda: pt.tril(floats(2)), "tril needs at least two axes"),
    (lambda: pt.pad(floats(2), [(1, 1), (1, 1)]), "pad needs a pair"),
    (lambda: pt.pad(floats(0), 1, "edge"), "pad cannot extend the empty axis"),
    (lambda: pt.broadcast_arrays(floats(2), floats(3)), "broadcast_arrays.*2 and 3"),
    (lambda: pt.take(floats(2, 3), ints(1)), "take needs an axis"),
    (lambda: pt.take_along_axis(floats(2, 3), ints(1)), "take_along_axis.*as many axes"),
    (lambda: assign(floats(2, 3), 0, floats(2)), r"\(2,\) cannot be assigned.*\(3,\)"),
    (lambda: pt.zeros((2, -1)), "zeros.*not negative"),
    (lambda: pt.random.normal(-1), "normal.*not negative"),
    (lambda: F.linear(floats(2, 3), floats(3, 4)), r"linear.*\(3, 4\) to \(2, 3\)"),
    (lambda: F.linear(floats(3), floats(4, 3), 1.0), r"linear needs a bias of shape \(4,\)"),
    (lambda: F.conv2d(floats(1, 3, 5, 5), floats(4, 2, 3, 3)), "conv2d.*2 channels"),
    (lambda: F.conv2d(floats(1, 3, 2, 5), floats(4, 3, 3, 3)), "conv2d.*does not fit"),
    (lambda: F.max_pool2d(floats(5, 5), 2), r"max_pool2d.*\(5, 5\)"),
    (lambda: F.softmax(floats(2), 1), "softmax.*no axis 1"),
    (lambda: F.layer_norm(floats(2, 3), 2), r"layer_norm over \(2,\)"),
    (lambda: F.layer_norm(floats(2, 3), 3, floats(1, 3)), "layer_norm needs a weight"),
    (lambda: F.batch_norm(floats(1, 3), None, None, training=True), "batch_norm.*more than one value"),
    (lambda: F.batch_norm(floats(2, 3), floats(2), floats(3)), "batch_norm needs running statistics"),
    (lambda: F.embedding(ints(2), floats(3)), "embedding.*two axes"),
    (lambda: F.cross_entropy(floats(2, 3), 1), r"cross_entropy.*\(2, 3\) and \(\)"),
    (lambda: F.mse_loss(floats(2, 1), floats(2)), "mse_loss.*one shape"),
    (lambda: attend(floats(2, 3), floats(2, 4), floats(2, 4)), "attention takes queries"),
    (lambda: attend(floats(2, 1, 3), floats(2, 1, 3), floats(5, 1, 3)), "attention.*2 and 5"),
    (lambda: attend(floats(1, 3), floats(2, 3), floats(2, 3), floats(5, 2)), r"attention needs a mask.*\(1, 2\)"),
]
DTYPES = [
    (lambda: floats(2) & 1, "bitwise_and.*float32"),
    (lambda: pt.clip(floats(2) * 1j, 0), "clip.*complex"),
    (lambda: pt.prod(floats(2), dtype=pt.bool), "prod.*bool"),
    (lambda: pt.finfo(pt.int8), "finfo.*int8"),
    (lambda: pt.iinfo(floats(2)), "iinfo.*float32"),
    (lambda: -(floats(2) > 0), "negative.*bool"),
    (lambda: ints(2) ** -1, "power of int32"),
    (lambda: floats(2) + None, "None"),
    (lambda: pt.where(floats(2) > 0, None, 1), "None"),
    (lambda: pt.exp("1"), "exp takes tensors, not str"),
    (lambda: pt.astype(None, pt.int8), "astype takes tensors, not None"),
    (lambda: pt.astype(floats(2), np.bytes_), "bytes"),
    (lambda: pt.sum(floats(2), dtype=pt.bool), "sum.*bool"),
    (lambda: pt.take(floats(2), None), "take takes tensors"),
    (lambda: pt.take(floats(2), floats(2)), "take.*integers, not float32"),
    (lambda: pt.take(floats(2), floats(2) > 0), r"not bool.*x\[mask\]"),
    (lambda: pt.repeat(floats(2), floats(2)), "repeat.*integers"),
    (lambda: pt.random.uniform(2, dtype=pt.int32), "uniform.*int32"),
    (lambda: F.linear(ints(3), floats(4, 3)), "linear.*int32 and weights of float32"),
    (lambda: F.linear(ints(3), ints(4, 3), floats(4)), "linear.*a bias of float32"),
    (lambda: F.conv2d(ints(1, 3, 3), ints(1, 1, 3, 3)), "conv2d.*int32"),
    (lambda: F.gelu(ints(2)), "gelu.*int32"),
    (lambda: F.dropout(ints(2)), "dropout.*int32"),
    (lambda: F.embedding(floats(2), floats(3, 3)), "embedding.*integers"),
    (lambda: F.cross_entropy(floats(2, 3), floats(2)), "cross_entropy.*integers"),
    (lambda: attend(floats(2, 3), floats(2, 3), floats(2, 3), ints(2, 2)), "attention.*mask.*int32"),
]
ARGUMENTS = [
    (lambda: ints(2) + 2**31, "2147483648 does not fit in int32"),
    (lambda: (pt.sum(floats(2, 3), axis=1), pt.sum(floats(2, 3), axis=1.0)), "sum: axis.*1.0"),
    (lambda: pt.max(floats(2, 3), axis=True), "max: axis.*True"),
    (lambda: pt.argmax(floats(2, 3), axis=(0, 1)), "argmax: axis"),
    (lambda: pt.var(floats(2), correction=floats()), "var: correction.*Tensor"),
    (lambda: pt.permute_dims(floats(2, 3), None), "permute_dims: axes.*None"),
    (lambda: pt.reshape(floats(6), (2.0, 3)), "reshape: shape.*2.0"),
    (lambda: pt.pad(floats(2), -1), "pad.*negative"),
    (lambda: pt.pad(floats(2), 1, "mean"), "pad: mode.*'mean'"),
    (lambda: pt.einsum("i->j", floats(2)), "einsum: the result"),
    (lambda: pt.einsum("i..", floats(2)), "einsum: subscripts are letters"),
    (lambda: pt.einsum("i,j", floats(2)), "einsum.*2 tensors"),
    (lambda: pt.linalg.matrix_norm(floats(2, 2), ord=3), "matrix_norm: ord"),
    (lambda: pt.repeat(floats(2), [1, -1]), "repeat.*negative"),
    (lambda: pt.searchsorted(floats(2), 1, side="up"), "searchsorted: side"),
    (lambda: floats(2).__array_namespace__(api_version="1999.12"), "1999.12"),
    (lambda: pt.tile(floats(2), -1), "tile.*negative"),
    (lambda: pt.diff(floats(2), n=-1), "diff: n"),
    (lambda: pt.linspace(0, 1, -1), "linspace.*-1"),
    (lambda: pt.meshgrid(floats(2), indexing="yx"), "meshgrid: indexing"),
    (lambda: pt.isdtype(pt.int8, "integer"), "isdtype.*'integer'"),
    (lambda: pt.result_type(1, 2.0), "result_type.*at least one"),
    (lambda: pt.asarray([1], copy=False), "asarray.*list without a copy"),
    (lambda: pt.asarray(floats(2), dtype=pt.int8, copy=False), "asarray needs a copy"),
    (lambda: pt.concat([]), "concat.*at least one"),
    (lambda: pt.stack(x for x in [floats(2)]), "stack takes a list"),
    (lambda: pt.full(2, [1, 2]), "full.*list"),
    (lambda: pt.arange(0, 5, 0), "arange.*steps of 0"),
    (lambda: pt.arange(math.inf), "arange.*inf"),
    (lambda: pt.arange(math.nan), "arange.*nan"),
    (lambda: pt.arange("5"), "arange: stop"),
    (lambda: pt.arange(300, dtype=pt.uint8), "arange.*uint8"),
    (lambda: pt.arange(2**63, 2**63 + 2), "arange.*int64"),
    (lambda: pt.from_dlpack([1]), "from_dlpack.*list"),
    (lambda: pt.random.seed(-1), "seed.*-1"),
    (lambda: F.conv2d(floats(1, 3, 3), floats(1, 1, 3, 3), stride=0), "conv2d: stride"),
    (lambda: F.conv2d(floats(1, 3, 3), floats(1, 1, 3, 3), padding="full"), "conv2d: padding.*full"),
    (lambda: F.avg_pool2d(floats(1, 3, 3), 2, padding=2), "avg_pool2d.*half"),
    (lambda: F.gelu(floats(2), "fast"), "gelu.*'fast'"),
    (lambda: F.layer_norm(floats(2), 2, eps=None), "layer_norm: eps"),
    (lambda: F.batch_norm(floats(2, 3), None, None), "batch_norm needs running_mean"),
    (lambda: F.dropout(floats(2), 1.5), r"dropout.*1\.5"),
    (lambda: F.mse_loss(floats(2), floats(2), reduction="max"), "mse_loss: reduction.*'max'"),
]
INDICES = [
    (lambda: floats(2, 3)[0, -4], r"-4 is out of range for axis 1 of \(2, 3\)"),
    (lambda: floats(2)[0, 0], "Too many indices"),
    (lambda: floats(2)[..., ...], "only once"),
    (lambda: floats(2, 2)[[0, 1], [0, 1, 0]], r"\(2,\) and \(3,\)"),
    (lambda: floats(2, 2)[floats(3) > 0], r"mask of shape \(3,\)"),
    (lambda: assign(floats(2), floats(2, 2) > 0, 1), "Too many indices"),
    (lambda: floats(2)[floats(2)], "array of float32 cannot index"),
    (lambda: floats(2)[[[0], [0, 1]]], "differ in length"),
    (lambda: floats(2)[::0], "step of 0"),
]
GROUPS = {ShapeError: SHAPES, DTypeError: DTYPES, ArgumentError: ARGUMENTS, IndexingError: INDICES}


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [pytest.param(error, *case, id=case[1]) for error, cases in GROUPS.items() for case in cases],
)
def test_the_error_names_the_op_and_the_cause(monkeypatch, error, call, message):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    for function in (call, pt.jit(call)):
        with pytest.raises(error, match=message):
            function()
