"""What one GPU can show: NCCL with one rank, and two ranks that share the card through host memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.jobs import PROGRAMS, gpt_losses, run_tests

pytestmark = pytest.mark.gpu
ON_THE_CARD = {"PENTAD_DEVICE": "cuda"}
FOR_ONE_RANK = "values or derivatives or loops or dtypes or large or under_way or ignores"


@pytest.mark.parametrize("ranks, transport, chosen", [(1, "nccl", FOR_ONE_RANK), (2, "mpi", "not nccl")], ids="12")
def test_collectives(ranks, transport, chosen):
    print(run_tests(ranks, PROGRAMS / "collectives.py", "-k", chosen, PENTAD_TEST_TRANSPORT=transport, **ON_THE_CARD))


@pytest.mark.parametrize(
    "program, chosen",
    [
        ("layers", "linear or convolutions or attention or entropy"),
        ("training", "steps or norm or any_batch or meshes"),
    ],
    ids=["layers", "training"],
)
def test_two_ranks_on_one_card(program, chosen):
    print(run_tests(2, PROGRAMS / f"{program}.py", "-k", chosen, PENTAD_TEST_TRANSPORT="mpi", **ON_THE_CARD))


@pytest.mark.parametrize(
    "ranks, transport, layout",
    [(1, "nccl", ""), (2, "mpi", "--shard-optimizer"), (2, "mpi", "--tensor 2"), (2, "mpi", "--pipeline 2")],
)
def test_the_gpt_follows_one_process(ranks, transport, layout):
    with ThreadPoolExecutor() as pool:
        alone = pool.submit(gpt_losses, None, "--steps 20", **ON_THE_CARD)
        (losses,) = gpt_losses(ranks, f"--steps 20 {layout}", PENTAD_TEST_TRANSPORT=transport, **ON_THE_CARD)
    print(f"{ranks} on {transport} {layout}: largest difference {np.abs(losses - alone.result()[0]).max():.1e}")
    np.testing.assert_allclose(losses, alone.result()[0], rtol=0, atol=1e-4)
