"""The NVIDIA back end: thread kernels become PTX through LLVM, which the driver alone loads and runs.

device, gpu, architectures            finding a GPU; the device; a GPU as a `Target`
driver, queue, plan, faults           calls into the driver; streams; graphs; which kernel failed
codegen, assembly, matrix, hopper     a kernel as PTX, and the instructions that LLVM lacks
occupancy                             assembling again, for two blocks on a multiprocessor
stages, tools                         what `explain` shows, with NVIDIA's assembler if that is there
"""
