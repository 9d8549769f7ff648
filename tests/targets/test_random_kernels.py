"""Random programs give Python's numbers, however a back end places and spreads tiles, or masks threads.

PENTAD_TEST_ALL=1 PENTAD_TEST_SEEDS=1000 tries that many.
"""

import os

import pytest

from pentad.runtime.view import Form
from pentad.targets.cuda.architectures import ARCHITECTURES, cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support import random_threads
from support.ptxas import assemble
from support.random_kernels import Case

SEEDS = range(int(os.environ.get("PENTAD_TEST_SEEDS", 16)))


@pytest.mark.optimized
@pytest.mark.sampled(cpu=8, opencl=4)
@pytest.mark.every_device
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_numpys_numbers(device, tmp_path, seed):
    Case(seed, tmp_path).check(device)


@pytest.mark.optimized
@pytest.mark.sampled(cpu=8, opencl=4)
@pytest.mark.every_device
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_thread_program_does_what_python_does(device, tmp_path, seed):
    random_threads.check(seed, tmp_path, device)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(len(SEEDS), 4 * len(SEEDS)))
def test_more_programs_meet_more_layouts(tmp_path, seed):
    Case(seed, tmp_path).check("cuda")


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_random_program_assembles(tmp_path, seed):
    case, architecture = Case(seed, tmp_path), list(ARCHITECTURES)[seed % len(ARCHITECTURES)]
    target = cuda_target(architecture)
    launch = case.launch(target, [Form.of_numpy(memory).view() for memory in case.memories])
    assert "Used" in assemble(to_ptx(launch.kernel, target), architecture)
