"""What every device shares: descriptions of launches, pooled buffers, plans and the kernel cache. Internal.

target, view, launch, arena        describe work, and lay out its memory, without a live device
device, queue, host, stages        what a back end implements; the parts of that for the host's memory
array, memory, room, dlpack        elements in pooled buffers; what the host has left; other libraries' arrays
order, locks, waiting              several queues; forks; Ctrl-C
report, callers                    what kernels print and raise, and which thread hears of it
cache, progress                    machine code on disk; long compilations
origin, observer                   where a launch came from, and who is told of it
"""
