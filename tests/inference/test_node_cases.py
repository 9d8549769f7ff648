"""A sample of onnx's own node tests. `python tests/support/onnx_cases.py` runs them all."""

import pytest
from onnx import defs

from pentad.errors import ModelError
from pentad.onnx.ops import OPS
from pentad.onnx.reading import has_definition
from support import onnx_cases, onnx_table
from support.onnx_models import needs_opset_29

# No node test has them outside a body. test_ops.py does.
ELSEWHERE = """ConcatFromSequence MaxRoiPool Multinomial Optional RandomNormal RandomNormalLike RandomUniform
SequenceEmpty SequenceErase SequenceLength SequenceAt SequenceConstruct"""
# Each of these needs more than a plain reading of its op would give.
DELICATE = """if loop11 loop16_seq_none scan9_sum scan_sum slice_neg_steps reshape_zero_dim mod_mixed_sign_int8
dft_axis dynamicquantizelinear_zero_input
gemm_linear_vector_bias logsoftmax_small_log_probability_float32_axis_1_expanded reduce_max_empty_set"""


def sample():
    """For each op that runs, the first test with the fewest nodes."""
    chosen = {}
    for name, case in sorted(onnx_cases.cases().items(), key=lambda item: (len(item[1].model.graph.node), item[0])):
        if onnx_cases.has_usual_numbers(case):
            for node in case.model.graph.node:
                if not node.domain and (node.op_type in OPS or has_definition(node.op_type, defs.onnx_opset_version())):
                    chosen.setdefault(node.op_type, name)
    return chosen


@needs_opset_29
def test_every_op_passes_a_node_test(device):
    chosen = sample()
    assert {name for name in OPS if "." not in name} <= {*chosen, *ELSEWHERE.split()}
    for name in sorted({*chosen.values(), *(f"test_{name}" for name in DELICATE.split())}):
        try:
            onnx_cases.check(onnx_cases.cases()[name], device)
        except Exception as error:
            error.add_note(f"In {name}.")
            raise


def test_float16_attention_passes_on_the_cpu():
    """Tensor Cores need the softmax's weights in float16, which can cost a last place more than these allow."""
    for name in ("test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded"):
        onnx_cases.check(onnx_cases.cases()[name], "cpu")


def test_the_rest_are_refused_by_name():
    causes = {
        "image_decoder_decode_png_rgb": "ImageDecoder",
        "string_concat": "StringConcat",
        "cast_FLOAT_to_FLOAT8E5M2": "float8e5m2",
        "dequantizelinear_int4": "int4",
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "count_include_pad",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match="not supported") as caught:
            onnx_cases.check(onnx_cases.cases()[f"test_{name}"], "cpu")
        assert cause in str(caught.value)


def test_the_table_of_ops_is_current():
    assert onnx_table.table() in onnx_table.PAGE.read_text(), "Run python tests/support/onnx_table.py."
