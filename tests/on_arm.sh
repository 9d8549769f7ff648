#!/bin/sh
# Python for 64-bit Arm under QEMU, with Pentad on its path: tests/on_arm.sh -m fuzz --graphs 100
# It needs Debian's qemu-user, and at first micromamba and pip, to fetch that Python and its packages.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
home=${PENTAD_TEST_ARM:-$root/.venv/arm}
system=$home/env/aarch64-conda-linux-gnu/sysroot
if [ ! -e "$system/proc/cpuinfo" ]; then
    micromamba create -q -y -p "$home/env" --platform linux-aarch64 -c conda-forge \
        python=3.12 sysroot_linux-aarch64=2.28 libstdcxx
    pip install -q --no-compile --target "$home/site" --python-version 3.12 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        "llvmlite>=0.50,<0.51" ml_dtypes numpy pytest rich safetensors threadpoolctl
    # LLVM reads the features here, and QEMU would show it the host's. These are a Neoverse N1's.
    mkdir -p "$system/proc"
    printf 'Features\t: fp asimd atomics fphp asimddp\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n' >"$system/proc/cpuinfo"
fi
export PYTHONPATH="$root/src:$root/tests:$home/site"
exec qemu-aarch64 -cpu neoverse-n1 -L "$system" -E LD_LIBRARY_PATH="$home/env/lib" "$home/env/bin/python3.12" "$@"
