"""What the CPU and CUDA back ends share: writing LLVM IR, and turning it into machine code.

writer, arithmetic, emitter   one function as text; elementwise instructions; scalars, memory and control flow
toolchain, generate           every call into LLVM
"""
