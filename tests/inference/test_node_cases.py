"""A sample of onnx's own node tests. `python tests/support/onnx_cases.py` runs them all."""

from support import onnx_cases


def test_shape_arithmetic_and_control_flow_pass(device):
    for name in ("if", "loop11", "scan9_sum", "scan_sum", "slice_neg_steps", "reshape_zero_dim", "mod_mixed_sign_int8"):
        onnx_cases.check(onnx_cases.cases()[f"test_{name}"], device)
