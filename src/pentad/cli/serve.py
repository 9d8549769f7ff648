"""`pentad serve`."""

import asyncio
import logging
import re
from pathlib import Path
from typing import Annotated

import typer

from pentad.cli.options import DeviceOption, JsonOption, OnnxDTypeOption, print_json
from pentad.errors import ArgumentError
from pentad.extras import install_command


def _named(models: list[str]) -> dict[str, Path]:
    paths = {}
    for text in models:
        found = re.fullmatch(r"([^/=]+)=(.+)", text)
        name, path = (found[1], Path(found[2]).expanduser()) if found else (Path(text).stem, Path(text))
        if name in paths:
            raise ArgumentError(f"Two models are named {name!r}. Name them as NAME=PATH.")
        paths[name] = path
    return paths


def serve(
    models: Annotated[list[str], typer.Argument(help="ONNX files, each named by its stem or as NAME=PATH.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_batch: Annotated[int, typer.Option(min=1, max=4096, help="The most rows in a batch. 1 turns it off.")] = 32,
    max_delay_ms: Annotated[float, typer.Option(min=0, max=60_000, help="How long a request waits for others.")] = 2,
    max_queue: Annotated[int, typer.Option(min=1, help="The most requests that a model holds.")] = 256,
    max_request_mb: Annotated[float, typer.Option(min=0.001, max=1e6, help="The largest request, in MiB.")] = 64,
    dtype: OnnxDTypeOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve ONNX models over HTTP in the KServe v2 protocol, with dynamic batching."""
    try:
        from pentad.serve.server import Limits, Server
    except ModuleNotFoundError as error:
        raise ArgumentError(f"Serving needs {error.name}: {install_command('serve')}") from None
    from pentad import onnx
    from pentad.serve.model import Model, log

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    loaded = [
        Model(name, onnx.load(path, device=device, dtype=dtype), max_batch) for name, path in _named(models).items()
    ]

    def announce(url: str) -> None:
        batches = {model.name: model.max_batch for model in loaded}
        if as_json:
            print_json({"url": url, "max_batch": batches})
        else:
            print(f"Ready on {url}: {', '.join(batches)}")

    limits = Limits(max_delay_ms / 1000, max_queue, int(max_request_mb * 2**20))
    asyncio.run(Server(loaded, limits).run(host, port, announce))
