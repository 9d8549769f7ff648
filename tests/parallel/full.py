"""Every layout, and a job across two hosts. Too long for every change: `pytest -s tests/parallel/full.py`, as root."""

import itertools
import os
import subprocess

import numpy as np
import pytest

from support.jobs import gpt_losses

pytestmark = pytest.mark.optimized
STEPS = "--steps 20"


@pytest.fixture(scope="module")
def alone():
    return gpt_losses(None, STEPS)[0]


def layouts(ranks):
    if ranks == 8:
        return ["--data 2 --tensor 2 --pipeline 2"]
    shapes = (shape for shape in itertools.product((1, 2, 4), repeat=3) if np.prod(shape) == ranks)
    return [*("--data {} --tensor {} --pipeline {}".format(*shape) for shape in shapes), "--shard-optimizer"]


def assert_follows(name, losses, alone):
    print(f"\n{name}: largest difference {np.abs(losses - alone).max():.1e}", end="")
    np.testing.assert_allclose(losses, alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_every_layout_follows_one_process(alone, ranks):
    found = gpt_losses(ranks, *(f"{STEPS} {layout}" for layout in layouts(ranks)), timeout=3000)
    for layout, losses in zip(layouts(ranks), found, strict=True):
        assert_follows(f"{ranks} ranks, {layout}", losses, alone)


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    """Two network namespaces by their addresses, with one cable between them and none to anything else."""
    names = {f"10.77.0.{i}": f"pentad-{os.getpid()}-{i}" for i in (1, 2)}
    try:
        for name in names.values():
            ip(f"netns add {name}")
        ip("link add cable netns {} type veth peer name cable netns {}".format(*names.values()))
        for address, name in names.items():
            for line in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {name} {line}")
        yield names
    finally:
        for name in names.values():
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_a_job_crosses_two_hosts(alone, hosts, tmp_path):
    # It stands in for ssh. Each host has its own name, and its own shared memory.
    (enter := tmp_path / "enter").write_text(
        f'#!/bin/sh\n[ "$1" = -x ] && shift\nhost=$1; shift\nexec ip netns exec pentad-{os.getpid()}-${{host##*.}} '
        'unshare --uts --ipc --mount sh -c "hostname $host; mount -t tmpfs none /dev/shm; $*"\n'
    )
    enter.chmod(0o755)
    first, second = hosts
    launcher = ["-launcher", "ssh", "-launcher-exec", enter, "-iface", "cable", "-hosts", f"{first}:2,{second}:2"]
    (losses,) = gpt_losses(
        4, f"{STEPS} --data 2 --tensor 2", launcher=launcher, within=["ip", "netns", "exec", hosts[first]]
    )
    assert_follows("Two hosts, --data 2 --tensor 2", losses, alone)
    received = int(ip(f"netns exec {hosts[second]} cat /sys/class/net/cable/statistics/rx_bytes"))
    print(f", and {received / 1e6:.1f} MB crossed the cable one way")
    assert received > 20 * 4 * 120_000  # At each step, a float for each weight.
