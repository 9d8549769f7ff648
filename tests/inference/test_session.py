"""Files, functions, shapes that depend on the data, bad input, and `pentad run`."""

import json

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import pentad as pt
from pentad.errors import ArgumentError, DTypeError, IndexingError, ModelError, ShapeError
from pentad.runtime import cache
from support.commands import fail_here, succeed_here
from support.comparing import normal
from support.onnx_models import assert_matches, parse, reference

LOOKUP = (
    "lookup (int64[n] ids) => (float[n, 40] rows, float[n, 40] file) { rows = Gather(table, ids) file = Neg(rows) }"
)
TABLE = np.arange(120, dtype=np.float32).reshape(3, 40)


def save(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    onnx.save(
        parse(LOOKUP, table=TABLE),
        folder / "model.onnx",
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_shape_from_the_data_cuts_the_model_and_one_from_shapes_does_not(device, rng):
    model = parse("""g (float[n] x, int64[m] lengths) => (float[] y, int64[1] half)
    <int64[1] two = {2}, int64[1] zero = {0}> {
        size = Shape(x) half = Div(size, two) shape = Concat <axis = 0> (two, half) pairs = Reshape(x, shape)
        longest = ReduceMax(lengths) one = Sign(two) part = Slice(pairs, zero, longest, one) y = own.Twice(part)
    }
    <domain: "own", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }""")
    session = pt.onnx.load(model)
    assert len(session._runner._pieces) == 2
    for size, lengths in [(8, [1, 3]), (8, [2, 0]), (12, [5])]:
        feed = {"x": normal(rng, size), "lengths": np.array(lengths)}
        assert_matches(session.run(None, feed), reference(model, feed))
    planned = cache.counts["planned"]
    assert session.run(["half"], feed)[0].tolist() == [6] and cache.counts["planned"] == planned


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loops_carry_may_grow_and_its_body_read_outer_values(trips, device, rng):
    model = parse("""g (float[2] x, int64 n) => (float[] all, float[] sums) <bool go = {1}> {
        negative = Neg(x)
        all, sums = Loop(n, go, x) <body = b (int64 i, bool again, float[] so_far)
            => (bool more, float[] longer, float[1] sum) {
            more = Identity(again) longer = Concat <axis = 0> (so_far, negative) sum = ReduceSum(so_far)
        }>
    }""")
    feed = {"x": normal(rng, 2), "n": np.array(trips)}
    assert_matches(pt.onnx.load(model).run(None, feed), reference(model, feed))


def test_external_data_loads_through_a_hubs_links(tmp_path, device):
    save(blobs := tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name, blob in (("model.onnx", "a1"), ("weights.bin", "b2")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    rows, _ = pt.onnx.load(snapshot / "model.onnx").run(None, {"ids": np.array([-1, -3])})
    np.testing.assert_array_equal(rows, TABLE[[2, 0]])


def test_external_data_stays_in_the_models_folder(tmp_path):
    save(tmp_path / "other")
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "link").symlink_to(outside := tmp_path / "other" / "weights.bin")
    for location in ("../other/weights.bin", str(outside), "link"):
        with pytest.raises(ModelError, match="outside the model's folder"):
            pt.onnx.load(save(tmp_path / "own", location))
    with pytest.raises(ModelError, match="is missing"):
        pt.onnx.load(save(tmp_path / "own", "absent"))
    outside.write_bytes(b"short")
    with pytest.raises(ModelError, match="cut short"):
        pt.onnx.load(tmp_path / "other" / "model.onnx")
    with pytest.raises(ModelError, match="from its path"):
        pt.onnx.load((tmp_path / "other" / "model.onnx").read_bytes())


def test_a_file_that_is_cut_or_damaged_is_refused():
    data = parse(LOOKUP, table=TABLE).SerializeToString()
    for length in range(0, len(data) - 20, 7):
        with pytest.raises(ModelError):
            pt.onnx.load(data[:length], device="cpu")
    with pytest.raises(ModelError, match=r"op_type .* is not UTF-8"):
        pt.onnx.load(data.replace(b"Neg", b"N\xffg"), device="cpu")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = own.First(x) b = Second(a) y = Relu(b)", "not supported at its opset 18: Second, own.First"),
        ("y = Add(x, z)", "'z', which nothing gives"),
        ("a = Add(x, y) y = Neg(a)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "same name"),
        ("y = Concat(x, x)", "Concat node 'y' does not fit.*axis"),
        ("a = Cast <to = 7> (x) y = Add(a, x)", "Add node 'y'.*one dtype"),
    ],
)
def test_a_malformed_model_is_named(body, message):
    with pytest.raises(ModelError, match=message):
        pt.onnx.load(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"), device="cpu").run(None, {"x": [1, 2]})


def test_bad_inputs_are_named_and_harm_no_later_run(device):
    session, ids = pt.onnx.load(parse(LOOKUP, table=TABLE)), np.array([1])
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [("ids", "tensor(int64)", ["n"])]
    for error, message, names, feed in [
        (IndexingError, "out of range", None, {"ids": ids + 2}),
        (DTypeError, "takes int64, not int32", None, {"ids": ids.astype(np.int32)}),
        (ShapeError, r"\['n'\], not \[1, 1\]", None, {"ids": ids[None]}),
        (ArgumentError, "no input 'x'", None, {"ids": ids, "x": ids}),
        (ArgumentError, "needs these inputs too: ids", None, {}),
        (ArgumentError, "no output 'y'", ["y"], {"ids": ids}),
    ]:
        with pytest.raises(error, match=message):
            session.run(names, feed)
    np.testing.assert_array_equal(session.run(["file"], {"ids": ids})[0], -TABLE[1:2])


def test_the_command_writes_every_output(tmp_path):
    model, ids, out = str(save(tmp_path)), tmp_path / "ids.npy", tmp_path / "out.npz"
    np.save(ids, [2, 0])
    report = json.loads(succeed_here("run", model, "--input", f"ids={ids}", "--output", out, "--json"))
    assert report["outputs"][0] == {"name": "rows", "dtype": "float32", "shape": [2, 40]}
    assert "would replace the input" in fail_here("run", model, "--input", f"ids={ids}", "--output", model)
    assert "not an .npy file" in fail_here("run", model, "--input", f"ids={model}", "--output", str(out))
    np.testing.assert_array_equal(np.load(out)["file"], -TABLE[[2, 0]])


@pytest.mark.hub
def test_minilm_matches_onnx_runtime_and_new_lengths_compile_nothing(device, rng):
    path, ids = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), rng.integers(30000, size=(2, 19))
    feed = {
        "input_ids": ids,
        "attention_mask": (np.arange(19) < [[19], [7]]).astype(np.int64),
        "token_type_ids": 0 * ids,
    }
    session = pt.onnx.load(path)
    assert_matches(session.run(None, feed), reference(path, feed))
    kernels = cache.counts["compiled"] + cache.counts["loaded"]
    for length in (3, 130) if device == "cpu" else ():
        session.run(None, {name: np.ones((2, length), np.int64) for name in feed})
    assert cache.counts["compiled"] + cache.counts["loaded"] == kernels
