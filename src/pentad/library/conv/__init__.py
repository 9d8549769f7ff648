"""Convolution and pooling in any number of dimensions, with their gradients.

Views have PyTorch's axes: (batch, channels, *positions), and weights (outputs, inputs a group, *taps). Any
strides work, and channels last is the fastest.

choice, problem        picks a schedule; a convolution as the schedules take it
windows                the geometry of sliding windows
portable, depthwise    the direct sum on any device, with channels or with groups in the lanes
hopper, unfolded       the direct sum by the matrix product's kernels, on Hopper and on a CPU
winograd, fourier      the transforms
integer, pool          int8; pooling
"""

from pentad.library.conv.choice import conv, conv_input_gradient, conv_weight_gradient
from pentad.library.conv.integer import integer_conv
from pentad.library.conv.pool import max_pool, spread_pool, sum_pool
from pentad.library.conv.windows import Windows, channels_last

__all__ = [
    "Windows",
    "channels_last",
    "conv",
    "conv_input_gradient",
    "conv_weight_gradient",
    "integer_conv",
    "max_pool",
    "spread_pool",
    "sum_pool",
]
