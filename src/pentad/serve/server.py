"""The routes and the server's life: it listens, warms up, reports ready, and on a signal finishes what it accepted."""

import asyncio
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import pentad
from pentad.serve import protocol
from pentad.serve.batcher import Batcher
from pentad.serve.metrics import Metrics
from pentad.serve.model import Model, log
from pentad.serve.protocol import Refusal

_UPLOAD_SECONDS = 60  # A request has a place in the queue while its body arrives.


@dataclass(frozen=True)
class Limits:
    delay_seconds: float
    queue: int  # The requests that one model may hold.
    request_bytes: int


@web.middleware
async def _errors_as_json(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> Any:
    try:
        return await handler(request)
    except Refusal as refusal:
        return web.json_response({"error": str(refusal)}, status=refusal.status)
    except web.HTTPClientError as error:
        return web.json_response({"error": f"{error.reason}: {request.method} {request.path}"}, status=error.status)


def _triton_tensors(tensors: list[dict[str, Any]], batched: bool) -> list[dict[str, Any]]:
    return [{"name": x["name"], "data_type": f"TYPE_{x['datatype']}", "dims": x["shape"][batched:]} for x in tensors]


class Server:
    def __init__(self, models: Sequence[Model], limits: Limits) -> None:
        # One thread runs every model, since each run uses the whole device.
        self._limits, self._metrics, self._worker = limits, Metrics(), ThreadPoolExecutor(1)
        self._batchers = {x.name: Batcher(x, limits.delay_seconds, self._worker, self._metrics) for x in models}
        self._held, self._stopping = Counter[str](), asyncio.Event()

    def _application(self) -> web.Application:
        app = web.Application(middlewares=[_errors_as_json], client_max_size=self._limits.request_bytes + 1)
        app.add_routes([web.get("/v2", self._about), web.get("/metrics", self._report)])
        app.add_routes([web.get("/v2/health/live", self._live), web.get("/v2/health/ready", self._ready)])
        app.add_routes([web.post("/v2/repository/index", self._index)])
        for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            app.add_routes([web.get(path, self._metadata), web.get(f"{path}/ready", self._ready)])
            app.add_routes([web.get(f"{path}/config", self._config), web.post(f"{path}/infer", self._infer)])
        return app

    def _batcher(self, request: web.Request) -> Batcher:
        if (name := request.match_info["name"]) not in self._batchers:
            raise Refusal(f"There is no model {name!r}. There are: {', '.join(self._batchers)}.", 404)
        if (version := request.match_info.get("version", "1")) != "1":
            raise Refusal(f"{name} has only the version 1, not {version}.", 404)
        return self._batchers[name]

    def _is_ready(self, batcher: Batcher) -> bool:
        return batcher.model.is_ready and not self._stopping.is_set()

    async def _about(self, request: web.Request) -> web.Response:
        return web.json_response(
            {"name": "pentad", "version": pentad.__version__, "extensions": ["binary_tensor_data"]}
        )

    async def _live(self, request: web.Request) -> web.Response:
        return web.json_response({"live": True})

    async def _ready(self, request: web.Request) -> web.Response:
        ready = all(map(self._is_ready, [self._batcher(request)] if request.match_info else self._batchers.values()))
        return web.json_response({"ready": ready}, status=200 if ready else 400)

    async def _metadata(self, request: web.Request) -> web.Response:
        return web.json_response(self._batcher(request).model.metadata)

    async def _config(self, request: web.Request) -> web.Response:
        """Triton's clients ask for it, to learn the largest batch."""
        model = self._batcher(request).model
        batched = model.max_batch > 1
        tensors = {key: _triton_tensors(model.metadata[f"{key}s"], batched) for key in ("input", "output")}
        return web.json_response({"name": model.name, "max_batch_size": model.max_batch * batched, **tensors})

    async def _index(self, request: web.Request) -> web.Response:
        states = {name: "READY" if self._is_ready(x) else "UNAVAILABLE" for name, x in self._batchers.items()}
        return web.json_response([{"name": name, "version": "1", "state": state} for name, state in states.items()])

    async def _report(self, request: web.Request) -> web.Response:
        for name in self._batchers:
            self._metrics.held.labels(name).set(self._held[name])
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _infer(self, request: web.Request) -> web.Response:
        batcher, status = self._batcher(request), 500
        self._held[name := batcher.model.name] += 1
        try:
            with self._metrics.seconds.labels(name).time():
                response, status = await self._answer(batcher, request), 200
            return response
        except Refusal as refusal:
            status = refusal.status
            raise
        finally:
            self._held[name] -= 1
            self._metrics.requests.labels(name, status).inc()

    async def _answer(self, batcher: Batcher, request: web.Request) -> web.Response:
        model = batcher.model
        if not self._is_ready(batcher):
            raise Refusal("The server is stopping." if model.is_ready else f"{model.name} is warming up.", 503)
        if self._held[model.name] > self._limits.queue:
            raise Refusal(f"{model.name} is overloaded: it holds {self._limits.queue} requests. Try again later.", 503)
        model.check(parsed := protocol.parse(await self._body(request), request.headers.get(protocol.HEADER)))
        body, headers = protocol.reply(model.name, parsed, await batcher.infer(parsed.inputs))
        return web.Response(body=body, headers=headers)

    async def _body(self, request: web.Request) -> bytes:
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise Refusal(f"The request is over the limit of {self._limits.request_bytes:,} bytes.", 413) from None
        except TimeoutError:
            raise Refusal(f"The request's body did not arrive within {_UPLOAD_SECONDS} s.", 408) from None
        except (web.RequestPayloadError, ConnectionError) as error:
            raise Refusal(f"The request's body cannot be read: {error}") from None

    async def run(self, host: str, port: int, announce: Callable[[str], None]) -> None:
        loop, runner = asyncio.get_running_loop(), web.AppRunner(self._application(), access_log=None)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stopping.set)
        await runner.setup()
        await (site := web.TCPSite(runner, host, port)).start()
        url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        log.info("Listening on %s, and warming up.", url)
        tasks = [asyncio.create_task(batcher.run_for_ever()) for batcher in self._batchers.values()]
        for batcher in self._batchers.values():
            if not self._stopping.is_set():
                await loop.run_in_executor(self._worker, batcher.model.warm_up)
        if not self._stopping.is_set():
            announce(url)
        await self._stopping.wait()
        await site.stop()
        while self._held.total():
            await asyncio.sleep(0.01)
        await runner.cleanup()  # It waits for the replies to be sent.
        for task in tasks:
            task.cancel()
