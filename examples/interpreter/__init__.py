"""A whole back end: it interprets tile programs in NumPy. docs/new-device.md explains it.

device   what the runtime needs: a target, memory, a queue, and plans
machine  the meaning of each instruction
stages   what `explain` shows
"""
