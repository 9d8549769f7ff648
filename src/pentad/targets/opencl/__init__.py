"""Any OpenCL 1.2 device: OpenCL C from the thread level, built and launched through pyopencl.

device, processor, target             finding a device, and describing it
memory, queue, plan                   its buffers, and launches on them
codegen, emitter, arithmetic, stages  a kernel as OpenCL C
warps, turns, stepping                barriers and shuffles: reached by all threads, by only some, and on PoCL
"""
