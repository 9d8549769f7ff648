import pytest

import pentad as pt
from support.random_graphs import Graph


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph_agrees_with_pytorch(device, seed):
    graph = Graph(seed)
    graph.check(pt.jit, differentiate=seed % 4 == 0)
    if seed % 4 == 1:
        graph.check(lambda function: function, differentiate=seed == 1)
