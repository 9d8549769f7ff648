"""The NVIDIA back end: thread kernels become PTX through LLVM, which the driver alone loads and runs."""
