"""What the CPU and CUDA back ends share: writing LLVM IR, and turning it into machine code."""
