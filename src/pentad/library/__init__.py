"""The operator library, written in the kernel language. Internal.

An op here launches nothing. It takes a `Target` and views of its operands, and returns launches; scratch
memory is whatever new views those launches mention. So the code above never asks which device it has, and GPU
code compiles without a GPU.

fused/                    any elementwise function, alone or around reductions
gemm/, conv/, attention/  products; convolution and pooling; attention
fft/, scan, sort          Fourier transforms; running sums; sorting and searching
indexing                  gathers and scatters
scratchpads/              an accelerator's own schedules for products, convolutions and pooling
operands, sizes           epilogues and what they read; the classes of tile sizes
precision                 float32 as narrow pieces, for Tensor Cores
peaks                     kernels that only move or only multiply, by which the profiler finds a device's ceilings
"""
