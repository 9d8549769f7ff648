"""A deep-learning processor in the line of DianNao and Cambricon, with its compiler and its simulator."""
