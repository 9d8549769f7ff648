"""The operator library, written in the kernel language. Internal.

An op here launches nothing. It takes a `Target` and views of its operands, and returns launches; scratch
memory is whatever new views those launches mention. So the code above never asks which device it has, and GPU
code compiles without a GPU.
"""
