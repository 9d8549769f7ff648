"""The CPU back end: tiles become loops over native vectors, and a pool of workers runs the programs.

device, host                          the device, and the processor as a `Target`
workers, interrupts                   the pool, and Ctrl-C; each has a native half in LLVM's text
codegen, tiles, placement             a kernel as an LLVM module; its loops; which tiles get a buffer
vectors, memory, scattered, helpers   loops and shuffles; windows; gathers; code that is written once
dot, amx, reductions                  products, reductions and scans
stages                                what `explain` shows
"""
