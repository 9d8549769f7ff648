"""`pentad serve`, as NVIDIA's client and plain HTTP see it. Each server is the test's own, on a free loopback port."""

import contextlib
import gzip
import http.client
import json
import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from fuzz.parsers import damaged_request
from support.commands import fail, finish, start
from support.onnx_models import parse

triton = pytest.importorskip("tritonclient.http")

TABLE = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
MODELS = {
    "lookup": parse(
        "g (int64[n, m] ids) => (float[n, m, 3] rows, int64[n, m] same)"
        "{ rows = Gather(table, ids) same = Identity(ids) }",
        table=TABLE,
    ),
    "mixing": parse("g (float[n, 2] x) => (float[n, 2] y) { y = Softmax <axis = 0> (x) }"),
    "log": parse("g (float[3] x) => (float[3] y) { y = Log(x) }"),
}


@contextlib.contextmanager
def serving(folder, names, *options):
    for name in names:
        onnx.save(MODELS[name], folder / f"{name}.onnx")
    process = start(
        "serve", *(str(folder / f"{name}.onnx") for name in names), "--port", "0", "--json", "--device", "cpu", *options
    )
    try:
        yield process, json.loads(process.stdout.readline() or process.stderr.read())["url"].removeprefix("http://")
    finally:
        process.terminate()
        assert finish(process)[0] == 0


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    options = "--max-batch", "4", "--max-delay-ms", "200", "--max-request-mb", "0.01"
    with serving(tmp_path_factory.mktemp("models"), MODELS, *options) as (_, address):
        yield address


def call(address, path, body=None, headers=()):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, dict(headers))
        response = connection.getresponse()
        data = response.read().decode()
    return response.status, data if path == "/metrics" else json.loads(data, parse_constant=pytest.fail)


def lookup(address, ids):
    ids = np.asarray(ids)
    tensor = {"name": "ids", "datatype": "INT64", "shape": ids.shape, "data": ids.tolist()}
    return call(address, "/v2/models/lookup/infer", {"inputs": [tensor]})


def metric(address, name):
    return float(re.search(rf'{name}{{model="lookup"}} (\S+)', call(address, "/metrics")[1])[1])


@pytest.mark.parametrize("binary", [True, False])
def test_nvidias_client_works_unchanged(address, binary):
    client, ids = triton.InferenceServerClient(address), np.array([[3, 1, 4], [1, 5, -9]])
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("lookup", "1")
    assert not client.is_model_ready("absent") and "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("lookup")["inputs"] == [{"name": "ids", "datatype": "INT64", "shape": [-1, -1]}]
    assert [client.get_model_config(name)["max_batch_size"] for name in MODELS] == [4, 0, 0]
    given = [triton.InferInput("ids", ids.shape, "INT64").set_data_from_numpy(ids, binary)]
    result = client.infer("lookup", given, outputs=[triton.InferRequestedOutput("rows", binary)], request_id="mine")
    np.testing.assert_array_equal(result.as_numpy("rows"), TABLE[ids])
    assert result.as_numpy("same") is None and result.get_response()["id"] == "mine"
    np.testing.assert_array_equal(
        client.infer("lookup", given, request_compression_algorithm="gzip").as_numpy("same"), ids
    )
    given = [triton.InferInput("x", [3], "FP32").set_data_from_numpy(np.float32([-1, 0, 1]), binary)]
    logs = client.infer("log", given, outputs=[triton.InferRequestedOutput("y", binary)]).as_numpy("y")
    np.testing.assert_array_equal(logs, [np.nan, -np.inf, 0])


def test_a_reply_with_nan_is_strict_json(address):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3], "data": [-1, 0, "Infinity"]}]}
    assert call(address, "/v2/models/log/infer", body)[1]["outputs"][0]["data"] == ["NaN", "-Infinity", "Infinity"]


def test_requests_share_batches_and_a_bad_one_fails_alone(address, rng):
    lookup(address, [[0]])
    before, requests = metric(address, "pentad_batch_requests_count"), []
    for i in range(24):
        requests.append(rng.integers(50, size=(1 + (i % 5 == 0), 2 + i % 2)) + 100 * (i == 7))
    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(lambda ids: lookup(address, ids), requests))
    assert metric(address, "pentad_batch_requests_count") - before < 24
    assert replies[7][0] == 400 and "out of range" in replies.pop(7)[1]["error"]
    for ids, (status, reply) in zip(requests[:7] + requests[8:], replies, strict=True):
        assert status == 200 and reply["outputs"][0]["shape"] == [*ids.shape, 3]
        assert reply["outputs"][0]["data"] == TABLE[ids].ravel().tolist()


def test_bad_requests_get_their_cause(address):
    def changed(**fields):
        return {"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [1, 2]} | fields]}

    as_bytes = json.dumps(changed(parameters={"binary_data_size": 16})).encode()
    length = [("Inference-Header-Content-Length", str(len(as_bytes)))]
    for status, message, *request in [
        (400, "not valid JSON", b"{\xff"),
        (400, "not valid JSON", b"[" * 5000),
        (400, "must be a JSON object", b"[]"),
        (400, "'inputs' as a list", {}),
        (400, "takes the inputs", changed(name="x")),
        (400, "takes INT64, not INT32", changed(datatype="INT32")),
        (400, "datatype 'BYTES'", changed(datatype="BYTES")),
        (400, r"takes the shape \[-1, -1\], not \[2\]", changed(shape=[2])),
        (400, "not negative", changed(shape=[-1, 2])),
        (400, "2 elements", changed(shape=[1, 3])),
        (400, "do not make the shape", changed(shape=[0, *[2**30] * 4], data=[])),
        (400, "no INT64: a float", changed(data=[1, 2.5])),
        (400, "no INT64: a list", changed(data=[1, [2]])),
        (400, "no INT64", changed(data=[1, 2**70])),
        (400, "given twice", {"inputs": changed()["inputs"] * 2}),
        (400, "no output 'y'", changed() | {"outputs": [{"name": "y"}]}),
        (400, "needs 16 bytes", as_bytes + bytes(15), length),
        (400, "belong to no input", as_bytes + bytes(17), length),
        (400, "within the body", b"{}", length),
        (413, "over the limit of 10,485 bytes", bytes(20_000)),
        (413, "over the limit", gzip.compress(bytes(1 << 20)), [("Content-Encoding", "gzip")]),
    ]:
        found, reply = call(address, "/v2/models/lookup/infer", *request)
        assert found == status and re.search(message, reply["error"]), reply
    assert call(address, "/v2/models/absent/infer", changed())[0] == call(address, "/elsewhere")[0] == 404
    assert call(address, "/v2/models/lookup/infer", as_bytes + bytes(16), length)[0] == 200


def test_a_damaged_request_is_answered_or_refused_with_its_cause(address):
    statuses = set()
    for seed in range(int(os.environ.get("PENTAD_TEST_SEEDS", 200))):
        model, name, x = [("log", "x", np.float32([1, 2, 3])), ("lookup", "ids", np.arange(8).reshape(4, 2))][seed % 2]
        body, headers = damaged_request(random.Random(seed), name, x)
        with contextlib.closing(http.client.HTTPConnection(address, timeout=120)) as connection:
            connection.request("POST", f"/v2/models/{model}/infer", body, headers)
            statuses.add(status := (response := connection.getresponse()).status)
            assert status == 200 or (status in (400, 413) and json.load(response)["error"]), body
    assert statuses >= {200, 400} and lookup(address, [[7]] * 4)[1]["outputs"][1]["data"] == [7] * 4


def test_overload_gets_503_and_sigterm_finishes_what_was_accepted(tmp_path):
    options = "--max-batch", "3", "--max-queue", "2", "--max-delay-ms", "4000"
    with serving(tmp_path, ["lookup"], *options) as (process, address), ThreadPoolExecutor(2) as pool:
        accepted = [pool.submit(lookup, address, [[i]]) for i in range(2)]
        while metric(address, "pentad_requests_held") < 2:
            assert not accepted[0].done()
            time.sleep(0.01)
        status, reply = lookup(address, [[0]])
        assert status == 503 and "overloaded" in reply["error"]
        process.send_signal(signal.SIGTERM)
        assert [each.result()[1]["outputs"][1]["data"] for each in accepted] == [[0], [1]]
        process.wait(60)


def test_two_models_cannot_have_one_name():
    assert "Two models are named 'a'" in fail("serve", "a.onnx", "a=b.onnx")
