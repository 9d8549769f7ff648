"""`pentad bench scaling`."""

import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import asdict
from typing import Annotated, Any

import typer

from pentad.cli.options import DeviceOption, JsonOption, print_json, print_table, summary
from pentad.errors import ArgumentError, ParallelError
from pentad.extras import install_command
from pentad.targets import back_end, get_device


def _relaunch(ranks: int | None, device: str | None) -> None:
    """Hands the same command to mpiexec, with a rank for each GPU or core. It returns if that would be one."""
    chosen = get_device(device)
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    by_core = chosen.shares_host_memory and not chosen.is_simulated  # Otherwise each rank needs a device of its own.
    present = min(chosen.units, 8) if by_core else back_end(chosen.name.partition(":")[0]).count()
    if (ranks := ranks or (present if mpiexec else 1)) == 1:
        return
    if not mpiexec:
        raise ParallelError(f"Several ranks need mpiexec: {install_command('mpi')}")
    command = [mpiexec, *["--bind-to", "core"] * by_core, "-n", str(ranks), sys.executable, "-m", "pentad"]
    environment = os.environ | ({"PENTAD_THREADS": "1"} if by_core else {})
    raise typer.Exit(subprocess.run([*command, *sys.argv[1:]], env=environment, check=False).returncode)


def _table(rows: list[Any]) -> None:
    header = "Source", "Library", "Split", "Ranks", "Data × tensor × pipeline", "Tokens/s", "Speed-up", "Efficiency"
    cells = [
        [x.source, x.library, x.split, str(x.ranks), f"{x.data} × {x.tensor} × {x.pipeline}"]
        + [
            f"{x.tokens_per_second:,.{1 if x.tokens_per_second < 100 else 0}f}",
            f"{x.speedup:,.2f}",
            f"{x.speedup / x.ranks:.0%}",
        ]
        + ([f"{x.state_gib:,.0f}"] if x.state_gib else [])
        for x in rows
    ]
    print_table([*header, "GiB of state a rank"][: len(cells[0])], cells)


def scaling(
    ranks: Annotated[int | None, typer.Option(min=1, help="By default one for each GPU, or each core up to 8.")] = None,
    size: Annotated[str | None, typer.Option(help="tiny, small (the CPU's default) or gpt2 (a GPU's).")] = None,
    batch: Annotated[int, typer.Option(min=1, help="Sequences for each rank.")] = 8,
    split: Annotated[list[str] | None, typer.Option(help="none, data, tensor or pipeline. May be repeated.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Each contender's turns.")] = 9,
    peers: Annotated[bool, typer.Option(help="Also time PyTorch, if it is installed.")] = True,
    tflops: Annotated[float | None, typer.Option(help="Predict from this rate of a GPU, not the measured one.")] = None,
    gpus_a_host: Annotated[int, typer.Option("--host-gpus", min=1, help="For the prediction.")] = 8,
    host_gbytes: Annotated[float, typer.Option(help="GB/s for each GPU and direction, within a host.")] = 450,
    network_gbytes: Annotated[float, typer.Option(help="The same between hosts.")] = 50,
    latency: Annotated[float, typer.Option(help="Microseconds for a message.")] = 5,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Training on the ranks that exist, beside PyTorch's DDP, and a prediction for 8 to 1,024 GPUs."""
    from pentad.bench.prediction import GPT3, SEQUENCES_A_RANK, Network
    from pentad.bench.scaling import SIZES, SPLITS, measure, predict
    from pentad.parallel.job import launched_ranks
    from pentad.parallel.mesh import Mesh

    for what, names, known in (("size", [size] if size else [], SIZES), ("split", split or [], SPLITS)):
        if unknown := [name for name in names if name not in known]:
            raise ArgumentError(f"There is no {what} {unknown[0]!r}. There are {', '.join(known)}.")
    if not all(0 < x < 1e9 for x in (1 if tflops is None else tflops, host_gbytes, network_gbytes, latency)):
        raise ArgumentError("The rates and the latency are positive numbers.")
    if launched_ranks() is None:
        _relaunch(ranks, device)
    mesh = Mesh(ranks, device=device)
    model = SIZES[size or ("small" if mesh.device.shares_host_memory else "gpt2")]
    measured = measure(mesh, model, batch, list(dict.fromkeys(split or SPLITS)), rounds, peers)
    flops = 1e12 * tflops if tflops else measured[0].tokens_per_second * model.flops_a_token
    predicted = list(predict(flops, network := Network(gpus_a_host, host_gbytes, network_gbytes, latency)))
    if mesh.rank:
        return
    if as_json:
        result = {"device": mesh.device.name, "hardware": summary(mesh.device), "transport": mesh.transport}
        assumed = {"model": asdict(GPT3), "tflops": flops / 1e12, "network": asdict(network)}
        rows = list(map(asdict, measured + predicted))
        return print_json(result | {"model": asdict(model), "batch": batch, "prediction": assumed, "rows": rows})
    print(f"Device of each rank {summary(mesh.device)}. Transport: {mesh.transport}.")
    print(f"Measured: a GPT of {model.weights / 1e6:,.1f} million weights, {batch} × {model.context} tokens a rank.")
    _table(measured)
    print(
        f"\nPredicted, not measured: GPT-3, of {GPT3.weights / 1e9:.0f} billion weights, {SEQUENCES_A_RANK} × "
        f"{GPT3.context} tokens a rank.\nEach rank keeps up {flops / 1e12:.3g} TFLOP/s, as "
        f"{'stated' if tflops else 'the one rank above did'}. A host has {gpus_a_host}, joined at "
        f"{host_gbytes:g} GB/s.\nBetween hosts each has {network_gbytes:g} GB/s. A message takes {latency:g} µs more."
    )
    return _table(predicted)
