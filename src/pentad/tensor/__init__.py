"""Tensors, the functions on them, and `jit` and `grad`. The public names are exported by `pentad` itself.

handle, subscripts, printing                         `Tensor`, and `apply`, through which every op passes
eager, trace                                         an op runs at once, or joins a graph
jit, watch                                           compiling a function, and noticing when to do so again
grad, marks, custom, check                           differentiation
control, transforms, staging, numbers                what traces a body: branches, loops, `vmap` and `checkpoint`
kernels, tokens, mixed                               users' kernels; the order of effects; `autocast`
creation, host, functions/, fft, linalg, inspection  the array API
random, streams, devices                             random numbers and their state; queues
arguments, tree                                      checking arguments, and taking nested ones apart
"""
