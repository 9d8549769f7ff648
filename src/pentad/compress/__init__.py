"""`pentad compress`: makes an ONNX model smaller and faster, and writes standard ONNX. Internal.

    editing    a model whose weights are NumPy arrays, and whose nodes can be found by their values
    samples    the calibration data, a batch at a time
    ranges     which range of a tensor int8 should cover
    int8       quantizes, and keeps in float the layers that it would hurt
    pruning    removes channels where `links` allows it, or zeroes weights
    codebook   replaces weights by indices into a small table
    report     what it all did to size, speed and results

docs/compression.md is the guide.
"""
