"""The training examples: each learns, and the larger three follow PyTorch step by step from the same weights."""

import gzip
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from numpy.testing import assert_allclose
from torch.nn.functional import cross_entropy

import pentad as pt
from support.gpt2 import save_gpt2

FOLDER = Path(__file__).parent.parent / "examples"
NO_DROPOUT = dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], 0.0)


def example(name):
    return SimpleNamespace(**runpy.run_path(str(FOLDER / f"{name}.py")))


def test_the_index_lists_every_example():
    index = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert [path.name for path in FOLDER.glob("*.py") if f"]({path.name})" not in index] == []


def assert_same_losses(step, loss_of, peer, factor, batches, tolerance, max_norm=None):
    """`step` is ours, and the rest describe PyTorch's. With -s, it prints the largest difference."""
    scheduler, losses = torch.optim.lr_scheduler.LambdaLR(peer, factor), []
    for batch in batches:
        peer.zero_grad()
        (loss := loss_of(*map(torch.tensor, batch))).backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_([p for group in peer.param_groups for p in group["params"]], max_norm)
        peer.step(), scheduler.step()
        losses.append((float(step(*map(pt.asarray, batch))), loss.item()))
    ours, theirs = np.array(losses).T
    print(f"largest difference {np.abs(ours - theirs).max():.1e} on the way from {theirs[0]:.3f} to {theirs[-1]:.3f}")
    assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    assert theirs[-1] < theirs[0]


# GPT-2


def test_the_gpt_follows_transformers(device, rng):
    gpt, text = example("train_gpt"), np.frombuffer((FOLDER.parent / "LICENSE").read_bytes(), np.uint8).astype(int)
    settings = gpt.TINY | NO_DROPOUT
    torch.manual_seed(0)
    ours, theirs = (
        pt.models.create("gpt2", **settings),
        transformers.GPT2LMHeadModel(transformers.GPT2Config(**settings)),
    )
    ours.load_state_dict(theirs.state_dict())
    groups = [
        {"params": [p for p in theirs.parameters() if p.ndim == n], "weight_decay": 0.1 * (n - 1)} for n in (1, 2)
    ]
    assert_same_losses(
        gpt.make_step(ours, 3e-3)[0],
        lambda windows: cross_entropy(theirs(windows[:, :-1]).logits.mT, windows[:, 1:]),
        torch.optim.AdamW(groups, 3e-3, (0.9, 0.95)),
        lambda step: min((step + 1) / 10, 1),
        [[text[rng.integers(len(text) - 64, size=(8, 1)) + np.arange(65)]] for _ in range(20)],
        tolerance=1e-4,
        max_norm=1,
    )


@pytest.fixture
def train_gpt(device, capsys):
    def run(*arguments):
        example("train_gpt").main([*map(str, arguments), "--device", device])
        lines = [re.fullmatch(r"step (\d+) loss (\S+)", line) for line in capsys.readouterr().out.splitlines()]
        return {int(line[1]): float(line[2]) for line in lines}

    return run


@pytest.mark.parametrize(
    "precision", ["float32", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("float16", "bfloat16"))]
)
def test_the_gpt_learns_and_resumes_to_the_same_bits(train_gpt, tmp_path, precision):
    whole, cut = (
        ["--tiny", "--dropout", 0.1, "--precision", precision, "--checkpoint", tmp_path / name]
        for name in ("whole", "cut")
    )
    losses = train_gpt(*whole, "--steps", 40)
    assert list(losses) == list(range(1, 41)) and losses[40] < 3.3 < 5 < losses[1]
    assert train_gpt(*cut, "--steps", 5) | train_gpt(*cut, "--steps", 40) == losses
    np.testing.assert_equal(*(safetensors.numpy.load_file(tmp_path / name) for name in ("whole", "cut")))
    if precision == "float32":  # A rate that is asked for replaces the checkpoint's.
        train_gpt(*cut, "--steps", 41, "--lr", 0)
        before, after = (safetensors.numpy.load_file(tmp_path / name) for name in ("whole", "cut"))
        assert all(np.array_equal(before[name], after[name]) for name in before if name.startswith("model."))


def test_wrong_options_stop_a_program_before_it_trains(tmp_path, capsys):
    with pytest.raises(SystemExit, match="cannot be written"):
        example("train_gpt").main(["--tiny", "--checkpoint", str(tmp_path / "absent" / "run")])
    with pytest.raises(SystemExit, match="no device 'abacus'"):
        example("fashion_mnist").main(["--device", "abacus"])
    assert not capsys.readouterr().out


def test_the_gpt_fine_tunes_a_saved_model_on_its_tokens(train_gpt, tmp_path):
    save_gpt2(tmp_path, **example("train_gpt").TINY | NO_DROPOUT, bos_token_id=None, eos_token_id=None)
    (text := tmp_path / "text").write_text("Ein Würfel hat sechs Seiten. " * 20, encoding="utf-8-sig")
    losses = train_gpt(text, "--model", tmp_path, "--context", 64, "--lr", 0.01, "--steps", 30)
    assert losses[30] < losses[1] / 3


@pytest.mark.parametrize(
    "content, message", [(None, "No such file"), (b"short", "5 tokens"), (b"\xff\xfe", "not UTF-8")]
)
def test_the_gpt_names_a_text_that_it_cannot_use(tmp_path, content, message):
    save_gpt2(tmp_path, n_layer=1)
    if content:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        example("train_gpt").main([str(tmp_path / "text"), "--model", str(tmp_path)])


# The LSTM


class PeerSorter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(11, 64)
        self.encoder = torch.nn.LSTM(64, 32, batch_first=True, bidirectional=True)
        self.decoder = torch.nn.LSTM(64, 64, batch_first=True)
        self.attention = torch.nn.MultiheadAttention(64, 4, batch_first=True)
        self.head = torch.nn.Linear(128, 10)

    def forward(self, digits):
        answer = digits.sort().values
        memory, _ = self.encoder(self.embedding(digits))
        states, _ = self.decoder(self.embedding(torch.nn.functional.pad(answer[:, :-1], (1, 0), value=10)))
        return cross_entropy(self.head(torch.cat([states, self.attention(states, memory, memory)[0]], -1)).mT, answer)


def test_the_lstm_follows_pytorch(device, rng):
    torch.manual_seed(0)
    lstm = example("lstm_attention")
    ours, theirs = lstm.Sorter(), PeerSorter()
    ours.load_state_dict(theirs.state_dict())
    assert_same_losses(
        lstm.make_step(ours, 250),
        theirs,
        torch.optim.Adam(theirs.parameters(), 0.01),
        lambda step: (1 + np.cos(np.pi * step / 250)) / 2,
        [[rng.integers(10, size=(64, lstm.LENGTH))] for _ in range(20)],
        tolerance=1e-4,
        max_norm=1,
    )


def test_the_lstm_learns_to_sort(device):
    assert example("lstm_attention").main() > 0.95


# The CNN


def stripes(rng, count):
    """Noisy images whose class is the direction of their stripes."""
    labels, (rows, columns) = rng.integers(4, size=count), np.indices((12, 12))
    waves = np.stack([rows, columns, rows + columns, rows - columns])[labels] + rng.uniform(0, 7, (count, 1, 1))
    return np.uint8(128 + 60 * np.sin(waves) + rng.uniform(-60, 60, waves.shape)), labels


def peer_conv(inputs, outputs, size=3, stride=1):
    conv = torch.nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return torch.nn.Sequential(conv, torch.nn.BatchNorm2d(outputs))


class PeerBlock(torch.nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first, self.second = peer_conv(inputs, outputs, 3, stride), peer_conv(outputs, outputs)
        self.shortcut = torch.nn.Identity() if stride == 1 else peer_conv(inputs, outputs, 1, stride)

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


@pytest.mark.parametrize("dtype, steps, tolerance", [("float32", 3, 1e-5), ("float64", 20, 1e-9)])
def test_the_cnn_follows_pytorch(device, rng, dtype, steps, tolerance):
    torch.manual_seed(0)
    cnn, blocks = example("fashion_mnist"), [PeerBlock(4, 4, 1), PeerBlock(4, 8, 2), PeerBlock(8, 16, 2)]
    head = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(16, 10)
    theirs = torch.nn.Sequential(peer_conv(1, 4), torch.nn.ReLU(), *blocks, *head).to(getattr(torch, dtype))
    ours = cnn.resnet(4).to(getattr(pt, dtype))
    ours.load_state_dict(theirs.state_dict())
    assert_same_losses(
        cnn.make_step(ours, 20),
        lambda x, labels: cross_entropy(theirs(x), labels, label_smoothing=0.1),
        torch.optim.SGD(theirs.parameters(), 0.2, 0.9, weight_decay=5e-4, nesterov=True),
        lambda step: min((step + 1) / 4, 1 - (step - 4) / 16),
        [[x[:, None].astype(dtype) / 128 - 1, labels] for x, labels in (stripes(rng, 32) for _ in range(steps))],
        tolerance,
    )


@pytest.fixture
def idx_files(tmp_path, rng):
    for split, count in (("train", 650), ("t10k", 200)):
        for kind, x in zip(("images-idx3", "labels-idx1"), stripes(rng, count), strict=True):
            data = bytes([0, 0, 8, x.ndim]) + np.array(x.shape, ">u4").tobytes() + np.uint8(x).tobytes()
            (tmp_path / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(data))
    return tmp_path


def test_the_cnn_learns_from_idx_files(device, idx_files):
    assert example("fashion_mnist").main([str(idx_files), "--epochs", "3", "--batch", "32", "--width", "4"]) > 0.95


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda data: data[:-9], "cannot be read"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-1]), "not a whole idx file"),
        (lambda data: gzip.compress(bytes([0, 0, 8, 1, 0, 0, 0, 1, 5])), "200 images and 1 labels"),
    ],
)
def test_the_cnn_names_a_bad_file(idx_files, spoil, message):
    path = idx_files / "t10k-labels-idx1-ubyte.gz"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(SystemExit, match=message):
        example("fashion_mnist").main([str(idx_files)])


# Other ways of learning


def test_the_autoencoder_beats_the_best_linear_map(device):
    kept, points = example("unsupervised").main()
    variances = np.linalg.eigvalsh(np.cov(points.numpy().T))
    assert kept > 0.98 > 0.9 > variances[-2:].sum() / variances.sum()


def test_the_policy_learns_to_balance(device):
    lengths = example("reinforcement").main(30)
    assert lengths[0] < 40 and np.mean(lengths[-5:]) > 170


def test_the_weakly_supervised_model_beats_its_rules(device):
    by_rules, by_model = example("weakly_supervised").main()
    assert by_rules < 0.9 < 0.97 < by_model


def test_unlabelled_samples_help(device):
    alone, helped = example("semi_supervised").main()
    assert alone < 0.9 < 0.97 < helped


def test_attention_finds_the_key_instances(device):
    assert min(example("multiple_instance").main()) > 0.97
