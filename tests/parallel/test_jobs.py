"""Jobs of several ranks. Starting one is dear, so each runs many checks. full.py has the other layouts."""

import numpy as np
import pytest

import pentad as pt
from pentad import parallel
from support import processes
from support.jobs import PROGRAMS, gpt_losses, launch, run_tests

WEIGHTED = {"weight": np.float32([1, 1, 3])}


def test_collectives_layers_and_training_on_three_ranks():
    print(run_tests(3, *(PROGRAMS / f"{name}.py" for name in ("collectives", "layers", "training"))))


def test_the_gpt_follows_one_process_from_mesh_to_mesh(tmp_path):
    saved = f"--checkpoint {tmp_path / 'run'}"
    first = f"{saved} --steps 8 --data 2 --tensor 2 --shard-optimizer"
    pieces = gpt_losses(4, first, f"{saved} --steps 16 --tensor 2 --pipeline 2 --micro-batches 2")
    rest, alone = gpt_losses(None, f"{saved} --steps 20", "--steps 20")
    np.testing.assert_allclose(np.concatenate([*pieces, rest]), alone, rtol=0, atol=1e-4)
    assert alone[-1] < alone[0] - 1


def test_a_process_alone_needs_no_mpi(device):
    mesh, x = parallel.Mesh(), pt.asarray([[1.0, 2.0]])
    assert (mesh.rank, mesh.size, mesh.transport, mesh.device) == (0, 1, "none", device)
    for collective in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"):
        assert getattr(mesh.data, collective)(x).numpy().tolist() == [[1, 2]]
    with pytest.raises(pt.errors.ArgumentError, match="Start it with mpiexec -n 4"):
        parallel.Mesh(2, 2)


@pytest.mark.parametrize("run, options", [(pt.jit, {"ignore_index": 2}), (pt.jit, WEIGHTED), (lambda f: f, WEIGHTED)])
def test_micro_batches_that_count_different_labels_are_refused(device, run, options):
    def loss(scores, labels):
        return pt.nn.functional.cross_entropy(scores, labels, **options)

    model, x = pt.nn.Linear(2, 3), pt.ones((4, 2))
    pipeline = parallel.Pipeline(model, mesh := parallel.Mesh(), 2)
    step = run(lambda y: pipeline.value_and_grad(loss, x, y)[0])
    even = np.array([0, 2, 2, 1])
    np.testing.assert_allclose(float(step(even)), float(loss(model(x), even)), rtol=1e-5)
    with pytest.raises(pt.errors.ParallelError, match="micro-batches count different numbers of labels"):
        step(np.array([0, 1, 2, 1]))
        mesh.device.synchronize()


def test_mpi_is_imported_only_by_a_job():
    script = "import sys, pentad; pentad.parallel.Mesh(); print('mpi4py' in sys.modules, 'nccl' in sys.modules)"
    assert processes.output_of(script, SLURM_STEP_NUM_TASKS="1").split() == ["False", "False"]


def test_ranks_that_mpi_sees_alone_do_not_each_train_for_themselves():
    done = launch(None, "-c", "import pentad; pentad.parallel.Mesh()", SLURM_STEP_NUM_TASKS="4")
    assert done.returncode and "started 4 ranks, but MPI sees each alone" in done.stderr
