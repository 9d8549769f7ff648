"""Random graphs, kernels and inputs to parsers. The tests here run a few, and `make fuzz` runs many."""
