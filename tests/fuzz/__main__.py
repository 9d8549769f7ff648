"""The long run: `python -m fuzz --graphs 1000 --kernels 100`, with src and tests on the path.

Each case depends on its seed alone, so `--seed S --graphs 1` repeats it.
"""

import argparse
import faulthandler
import functools
import math
import multiprocessing
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

os.environ |= {"PENTAD_VERIFY": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

from fuzz import graphs, writer
from pentad.runtime.device import Device
from support import random_kernels, random_threads

_HANG_SECONDS = 600
_CASES_A_PROCESS = 1500  # After so many it holds a gigabyte of kernels, and a new one takes over.


def _source(seed, options):
    return writer.write(random.Random(seed), large=options.device not in ("emulator", "dlp"))


def _graph(seed, folder, options):
    source = _source(seed, options)
    if error := graphs.failure(source):
        error.add_note(graphs.reproduction(graphs.shrunk(source, options.shrink)))
        raise error


def _tile_kernel(seed, folder, options):
    for device in {options.device, "emulator"}:
        random_kernels.Case(seed, folder).check(device)


def _thread_kernel(seed, folder, options):
    for device in {options.device, "emulator"}:
        random_threads.check(seed, folder, device)


def _input(name, seed, folder, options):
    from fuzz import parsers  # It needs ONNX, which a GPU's machine may lack.

    getattr(parsers, name)(random.Random(seed), folder)


_KERNELS = {"tile kernels": _tile_kernel, "thread kernels": _thread_kernel}
_PARSERS = {
    "IR texts": "ir_text",
    "assembly programs": "assembly",
    "layer tables": "layer_table",
    "requests": "request",
}
_INPUTS = {kind: functools.partial(_input, name) for kind, name in _PARSERS.items()}
_KINDS = {"graphs": _graph, **_KERNELS, **_INPUTS}


def _note(folder, case):
    """A file that exists while the case runs."""
    return folder / f"running {case}"


def _run(options, folder, end, case):
    """The case's kind, whether it passed, and the names of the kernels that it planned."""
    kind, seed = case
    if time.time() > end:
        return None, None, set()
    _note(folder, case).touch()
    faulthandler.enable()
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    passed, names, plan = True, set(), Device.plan

    def noting(device, schedule):
        names.update(launch.kernel.name for launch in schedule.launches)
        return plan(device, schedule)

    try:
        with mock.patch.object(Device, "plan", noting):
            _KINDS[kind](seed, folder, options)
    except Exception:
        print(f"FAILED: {kind}, seed {seed}, on {options.device}\n{traceback.format_exc(-4)}", flush=True)
        passed = False
    faulthandler.cancel_dump_traceback_later()
    _note(folder, case).unlink()
    return kind, passed, names


def _outcomes(options, folder, end, cases, processes):
    """If a process dies, its case fails, and the others go on in new ones."""
    while cases:
        batch, cases = cases[: _CASES_A_PROCESS * processes], cases[_CASES_A_PROCESS * processes :]
        with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
            futures = {case: pool.submit(_run, options, folder, end, case) for case in batch}
        yield from (future.result() for future in futures.values() if not future.exception())
        broken = [case for case, future in futures.items() if future.exception()]
        for case in broken:
            if not _note(folder, case).exists():
                cases.append(case)
            elif processes > 1:  # The pool ends all its processes, so only a run alone shows whose fault it was.
                yield from _outcomes(options, folder, math.inf, [case], 1)
            else:
                script = graphs.reproduction(_source(case[1], options)) if case[0] == "graphs" else ""
                print(f"FAILED: {case[0]}, seed {case[1]}, whose process died or hung.\n{script}", flush=True)
                yield case[0], False, set()


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("--graphs", type=int, default=0)
    parser.add_argument("--kernels", type=int, default=0, help="of each level")
    parser.add_argument("--inputs", type=int, default=0, help="to each parser")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="after which no case starts")
    parser.add_argument("--shrink", type=float, default=3, help="seconds for making a failed graph smaller")
    options = parser.parse_args()
    counts = (
        {"graphs": options.graphs} | dict.fromkeys(_KERNELS, options.kernels) | dict.fromkeys(_INPUTS, options.inputs)
    )
    # The kinds are interleaved, so that a run that is cut short has had its share of each.
    cases = sorted((i / count, kind, options.seed + i) for kind, count in counts.items() for i in range(count))
    tally, reached = Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"PENTAD_DEVICE": options.device, "PENTAD_CACHE": folder}
        end, cases = time.time() + options.seconds, [case[1:] for case in cases]
        for kind, passed, names in _outcomes(options, Path(folder), end, cases, options.processes):
            tally[kind, passed] += 1
            reached.update(names if kind == "graphs" else ())
    if reached:
        print("Graphs that planned each kernel:", ", ".join(f"{name} {n}" for name, n in reached.most_common()))
    for kind in filter(counts.get, _KINDS):
        print(
            f"{tally[kind, True] + tally[kind, False]} {kind} ran on {options.device}, and {tally[kind, False]} failed."
        )
    return any(passed is False for _, passed in tally)


if __name__ == "__main__":
    sys.exit(main())
