"""The `pentad` command, as a user sees it. None of this reaches the network."""

import http.server
import json
import os
import re
import signal
import threading

import pytest
from tokenizers import Tokenizer

from pentad.targets import get_device, list_devices
from support.commands import fail, fail_here, finish, start, succeed, succeed_here
from support.gpt2 import edit_config, greedy, save_gpt2

PROMPT = "Größe 東京"
# Runs the command, and ends it at any attempt to use the network.
WITHOUT_NETWORK = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(99))
from pentad.cli import main
main()
"""
# A job in the background inherits that Ctrl-C is ignored.
AS_IN_A_TERMINAL = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from pentad.cli import main
main()
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A folder, its tokenizer, and the 24 tokens that follow the prompt."""
    folder = tmp_path_factory.mktemp("a model")
    model, tokenizer = save_gpt2(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    return folder, tokenizer, greedy(model, tokenizer.encode(PROMPT).ids, 24)


@pytest.mark.optimized
def test_the_demo_learns_without_the_network_and_the_same_each_time(device):
    out, progress = succeed("demo", "--device", device, entry=("-c", WITHOUT_NETWORK), PENTAD_DEVICE="")
    instruction_set = get_device(device).target.instruction_set
    assert out.startswith(f"Device {device}: ") and instruction_set in out and "900/900" in progress
    correct = int(re.search(r"Held-out accuracy: [\d.]+% \((\d+) of 357", out)[1])
    assert correct / 357 >= 0.97

    report = json.loads(succeed("demo", "--json")[0])
    assert report.pop("seconds") > 0
    assert report == {"device": device, "instruction_set": instruction_set, "accuracy": correct / 357}


def test_devices_lists_each_device_and_marks_the_default(device):
    rows = json.loads(succeed("devices", "--json", PENTAD_THREADS="1")[0])
    assert [(row["name"], row["default"]) for row in rows] == [(d.name, d == device) for d in list_devices()]
    assert rows[0]["units"] == 1
    table = succeed_here("devices")
    assert f"{device} (default)" in table and all(row["instruction_set"] in table for row in rows)


def test_generate_prints_the_prompt_the_text_and_its_speed(device, small):
    folder, tokenizer, tokens = small
    out, errors = succeed("generate", folder, PROMPT, "--max-tokens", "24", entry=("-c", WITHOUT_NETWORK))
    assert out == PROMPT + tokenizer.decode(tokens) + "\n"
    assert re.fullmatch(rf"24 tokens, [\d.]+ tokens/s on {device}\n", errors)


@pytest.mark.parametrize("count", [1, 24])
def test_generate_as_json_is_one_object(device, small, count):
    folder, tokenizer, tokens = small
    report = json.loads(succeed_here("generate", folder, PROMPT, "--max-tokens", count, "--json"))
    speed = report.pop("tokens_per_second")
    assert report == {"text": tokenizer.decode(tokens[:count]), "tokens": tokens[:count]}
    assert speed is None if count == 1 else speed > 0


def test_generate_starts_an_empty_prompt_and_stops_at_the_end_of_a_text(tmp_path):
    tokens = greedy(save_gpt2(tmp_path), [256], 24)
    edit_config(tmp_path, eos_token_id=[tokens[3]])
    report = json.loads(succeed_here("generate", tmp_path, "", "--max-tokens", "24", "--json"))
    assert report["tokens"] == tokens[: tokens.index(tokens[3]) + 1]


def test_a_seed_repeats_drawn_tokens(small):
    command = ("generate", small[0], PROMPT, "--max-tokens", "24", "--json", "--temperature", "2", "--seed")
    outputs = succeed(*command, "1")[0], succeed_here(*command, "1"), succeed_here(*command, "2")
    first, again, other = (json.loads(out)["tokens"] for out in outputs)
    assert first == again != other


def test_a_terminal_that_lacks_a_character_gets_a_question_mark(small):
    assert succeed("generate", small[0], PROMPT, "--max-tokens", "0", PYTHONIOENCODING="ascii")[0] == "Gr??e ??\n"


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """Arguments that generate for minutes."""
    folder = tmp_path_factory.mktemp("long")
    save_gpt2(folder, n_positions=100_000, eos_token_id=None)
    return "generate", folder, "a", "--max-tokens", "99000"


def test_text_streams_and_ctrl_c_ends_it_quietly(endless):
    with start(*endless, entry=("-c", AS_IN_A_TERMINAL)) as process:
        assert len(os.read(process.stdout.fileno(), 1) + os.read(process.stdout.fileno(), 1)) == 2
        process.send_signal(signal.SIGINT)
        status, rest, _ = finish(process)
    assert status == 130 and len(rest) < 4096  # Less than a buffer's worth, so it was not held back.


def test_a_closed_pipe_ends_a_command_quietly(endless):
    for arguments in (endless, ("devices", "--json")):
        reader, writer = os.pipe()
        os.close(reader)
        process = start(*arguments, stdout=writer)
        os.close(writer)
        assert finish(process) == (1, "", "")


def test_output_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "out").touch()
    with open(tmp_path / "out") as read_only:
        assert "Bad file descriptor" in fail("devices", "--json", stdout=read_only)


def test_bench_gemm_reports_speed_and_error_beside_its_peers(device):
    rows = json.loads(succeed_here("bench", "gemm", "--size", "33", "--dtype", "float32", "--json"))["rows"]
    assert (rows[0]["library"], rows[0]["ratio"]) == ("Pentad", 1) and "PyTorch" in rows[-1]["library"]
    for row in rows:
        assert (row["n"], row["dtype"]) == (33, "float32") and 0 < row["error"] < 1e-6
        assert row["ratio"] == pytest.approx(rows[0]["gflops"] / row["gflops"])


def test_bench_generate_reports_that_the_tokens_agree(device, small):
    out = succeed_here("bench", "generate", small[0], "--max-tokens", "4")
    assert re.search(r"Pentad +[\d.]+ +True +1.00", out) and re.search(r"transformers.* True", out)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("demo --device tpu", "no device 'tpu'"),
        ("demo --device cuda:99", "cuda"),
        ("demo --epochs 3", "--epochs"),
        ("train", "train"),
        ("generate MODEL", "Missing argument"),
        ("generate ./missing text", "./missing is not a folder"),
        ("generate MODEL text --max-tokens -1", "--max-tokens"),
        ("generate MODEL text --max-tokens 93", "4 tokens.*limit of 96"),
        ("generate MODEL text --temperature nan", "temperature"),
        ("generate MODEL text --seed 99999999999999999999", "seed"),
        ("generate MODEL \udcff", "UTF-8"),
        ("bench gemm --dtype float12", "float12"),
        ("bench gemm --dtype int8", "floats, not int8"),
        ("bench gemm --size 0", "size.*not 0"),
        ("bench generate ./missing", "./missing"),
    ],
)
def test_a_wrong_argument_is_named(small, arguments, message):
    assert re.search(message, fail_here(*(small[0] if word == "MODEL" else word for word in arguments.split())))


def test_a_model_that_cannot_be_fetched_is_named():
    assert re.search("someone/uncached.*could not be fetched", fail("generate", "someone/uncached", "text"))


@pytest.mark.parametrize("variable, value", [("PENTAD_DEVICE", "tpu"), ("PENTAD_THREADS", "many")])
def test_a_wrong_variable_is_named(variable, value):
    assert value in fail("devices", **{variable: value})


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "cannot be read as a tokenizer"),
        (lambda folder: edit_config(folder, eos_token_id="256"), "eos_token_id"),
        (lambda folder: save_gpt2(folder, vocab_size=9, bos_token_id=0, eos_token_id=0), "that the model lacks"),
    ],
)
def test_a_wrong_folder_is_named(tmp_path, spoil, message):
    save_gpt2(tmp_path)
    spoil(tmp_path)
    assert message in fail_here("generate", tmp_path, "text")


def test_a_model_that_the_hub_lacks_is_named(tmp_path):
    class EmptyHub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        errors = fail("generate", "someone/gtp2", "text", HF_HOME=str(tmp_path), HF_TOKEN="", **hub)
        server.shutdown()
    assert re.fullmatch(r"ModelError: .*someone/gtp2.*404.*\n", errors)
