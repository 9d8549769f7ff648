"""A GPU in NumPy. It runs the thread-level IR that a real one gets, and checks and counts what the threads do.

device.py       the device
launch.py       a launch as a series of waves
wave.py         the blocks that run together, and the strands into which their threads diverge
decode.py       a kernel as segments of steps on registers
scheduler.py    which strand runs next, and deadlocks
arithmetic.py   elementwise instructions
accesses.py     loads, stores, atomics and checks
warps.py        barriers, shuffles and votes
matrix.py       the Tensor Cores
hopper.py       clusters, mbarriers and the copy engine
memory.py       arrays, and the errors about them
shadow.py       who last touched each part of an array
ordering.py     which accesses come before which
idioms.py       conflicts that are no races
counters.py     divergence, sectors and bank conflicts
"""
