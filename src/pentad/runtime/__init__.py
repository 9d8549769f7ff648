"""What every device shares: descriptions of launches, pooled buffers, plans and the kernel cache. Internal.

`target`, `view` and `launch` describe work without a live device. `device` is what a back end implements.
"""
